/*
 * The quota store's file of usage: one page, rewritten in place so that it needs no room on a full volume. It
 * is never flushed, and a damaged one is started afresh, because all of it can be counted again.
 *
 * Record locks on its first bytes guard the page, ask views to pause, and show which slots' views are alive.
 * A usage file is not thread-safe. Errors are negative errnos.
 */
#pragma once

#include "fs/context/usage-scan.h"

#define USAGE_FILE "usage"
#define USAGE_VERSION 1
#define USAGE_FILE_SIZE 8192
#define USAGE_SLOTS 168

enum slot_state {
	SLOT_FREE,
	SLOT_HOLDING,  /* the view has files open */
	SLOT_CHANGING, /* and may change any file without asking again */
};

struct slot {
	uint64_t state;
	uint64_t round;        /* the last one that the view has answered */
	struct amount slice;   /* what it may have added to used, and not yet reported */
	struct amount orphans; /* the deleted files that it had open when it answered */
};

struct usage_head {
	char magic[8];
	uint64_t version;
	uint64_t checksum; /* of the rest of the head */
	uint64_t boot;     /* on a local disk: the start of the machine whose cache holds the page */
	struct amount used;
	uint64_t is_counted;
	uint64_t is_stale; /* used may be too high */
	uint64_t joins;    /* rises when a view takes a slot */
	uint64_t activity; /* rises when a view starts changing files, or reports a change */
	uint64_t round;    /* rises to ask every view for an answer */
	uint64_t spare[5];
};

struct usage_page {
	struct usage_head head;
	struct slot slots[USAGE_SLOTS];
};

struct usage_file {
	struct usage_page
		page; /* between usage_file_begin and usage_file_commit it is the truth; afterwards a copy */
	struct usage_page before;
	const struct volume *volume;
	int fd;
	int slot; /* ours, or -1 */
	uint64_t boot;
};

int usage_file_open(const struct context *context, struct usage_file **ret);
void usage_file_close(struct usage_file *file);

/*
 * Once NFS has taken a descriptor's locks away, it answers EIO on it for good. This takes a new one, and
 * leaves our slot to be reclaimed as a dead view's is.
 */
int usage_file_reopen(struct usage_file *file, const struct context *context);
DEFINE_AUTO(usage_file, usage_file_close)

/* Locks and reads the page. A dead view's slice then counts as used. -EPROTO: a newer version wrote it. */
int usage_file_begin(struct usage_file *file);

/* Writes the page if it has changed, and unlocks. */
int usage_file_commit(struct usage_file *file);

/* Both between usage_file_begin and usage_file_commit. -EUSERS: every slot is taken. */
int usage_file_take_slot(struct usage_file *file);
void usage_file_free_slot(struct usage_file *file);

/* Asks other views to stop changing files, or lets them go on. -EAGAIN: another view is asking. */
int usage_file_set_pause(struct usage_file *file, bool on);
bool usage_file_is_paused(const struct usage_file *file);

/* False if the page is as the last usage_file_commit left it. One read, and no lock. */
bool usage_file_has_news(const struct usage_file *file);

/* The sum of all slices. */
struct amount usage_file_slices(const struct usage_file *file);

/* How many other views are in this state or a later one, and have not answered this round. */
int usage_file_count_others(const struct usage_file *file, enum slot_state state, uint64_t round);
#define USAGE_ANY_ROUND UINT64_MAX

/* Records a walk. One that is not exact can only raise the usage. */
void usage_file_record_count(struct usage_file *file, struct amount found, bool is_exact);

/* Sets the checksum. */
void usage_file_seal(struct usage_page *page);

/* Checks size bytes read from the file. -EBADMSG: damaged, or half written. */
int usage_file_check(const struct usage_page *page, size_t size);

/* Reads the head from a context's state folder, without a lock. -ENOENT: there is no sound one. */
int usage_file_peek(const struct volume *volume, int state_fd, struct usage_head *ret);
