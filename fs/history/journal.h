/*
 * A step's journal: records in the order of their changes, each written before its change is made. A record
 * is a head, two paths from the view's root, padding, and data. Numbers have the machine's byte order.
 *
 * Not thread-safe. Errors are negative errnos.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/cleanup.h"

#define RECORD_DATA_MAX ((size_t)1 << 20) /* unless it is cloned */

/* Unless noted, the head describes the file as it is before the change. */
enum record_type {
	RECORD_LABEL = 1, /* the first: JSON, with the members of history.h's STEP that never change */
	RECORD_END,
	RECORD_INTENT, /* something is about to be made at path */
	RECORD_ADD,    /* the file gets the name path. For a folder, offset may be the time of its removal. */
	RECORD_REMOVE, /* it loses that name. Any data is where that is on the volume. */
	RECORD_MOVE,   /* from path to "to", which is free. Any data is where it was on the volume. */
	RECORD_EXCHANGE, /* of path and "to", with the same data */
	RECORD_SEEN,     /* it is at path: a folder whose entries change, or the other end of a change */
	RECORD_BEFORE,   /* it is about to be changed in place. path is empty if it has no known name. */
	RECORD_BYTES,    /* the data is what it had at offset */
	RECORD_HOLE,     /* it had size zeros there */
	RECORD_XATTRS,   /* the data is all its extended attributes, as xattrs.h packs them */
	RECORD_AFTER,    /* as it is after changes in place */
	RECORD_TYPE_END,
};

enum {
	RECORD_IS_NEW = 1 << 0,      /* ADD: the file was made just now */
	RECORD_IS_RESTORED = 1 << 1, /* ADD: it comes out of history/files */
	RECORD_IS_KEPT = 1 << 2,     /* REMOVE: it goes there */
	RECORD_IS_REFRESH = 1 << 3,  /* REMOVE: git's index, for one that differs only in its cached times */
	RECORD_IS_CLONED = 1 << 4,   /* BYTES: a reflink, which has no checksum */
	RECORD_FOLLOWS_OTHERS = 1 << 5, /* BEFORE, REMOVE: someone has changed it since the step last did */
};

struct record_head {
	uint32_t sum;    /* of the rest of the head from type on, and the paths */
	uint8_t is_void; /* the change failed, or has yet to be made; so it is set and cleared in place */
	uint8_t type;
	uint16_t flags;
	uint16_t path_size, to_size;
	uint32_t padding_size, data_size, data_sum;
	uint32_t mode, links, birth, mtime_ns;
	int64_t time_us; /* no two of a view server's are equal */
	uint64_t ino;
	int64_t size, mtime_s, offset;
};

struct record {
	struct record_head head;
	char path[PATH_MAX], to[PATH_MAX];
	off_t data_at;
};

/* Zeroed, but for the descriptor, which is borrowed. */
struct journal {
	int fd;
	off_t written;
	struct buffer unwritten;
};

static inline off_t journal_size(const struct journal *journal)
{
	return journal->written + (off_t)buffer_size(&journal->unwritten);
}

/* Only buffers it. Fills in the sums, and the sizes of the paths, which may be NULL. */
int journal_add(struct journal *journal, struct record_head *head, const char *path, const char *to,
		const void *data);

/* May be repeated after a failure. */
int journal_write(struct journal *journal);

/* Adds a RECORD_BYTES as a reflink of from_fd, whole blocks only. After a failure nothing was added. */
int journal_clone(struct journal *journal, struct record_head *head, int from_fd);

/* at is what journal_size gave before the record was added. */
int journal_void(struct journal *journal, off_t at, bool is_void);

static inline void auto_fclose(FILE **file)
{
	if (*file)
		fclose(*file);
}

/* 1 with the next record that is not void, or 0 at the end, and at a record that is torn or damaged. */
int journal_next(FILE *file, struct record *ret);

/* Reads data, and unless sum is NULL checks it: -EBADMSG. */
int journal_read(int fd, off_t at, size_t size, const uint32_t *sum, void *ret);
