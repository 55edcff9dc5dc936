/*
 * A context as one file: a pax archive, compressed with zstd. Its members come in this order:
 *
 *     workfs.json    {"format": PACK_FORMAT, "context_id": ID, "bytes": about how many follow}
 *     files/...      the context's folder, each folder before what it holds
 *     state/...      its private state, likewise
 *     checksum       of all of the above, in hex
 *
 * A tar file has no checksum of contents, and one that is cut between two members looks whole. The last
 * member makes up for both.
 */
#pragma once

#include <archive.h>
#include <archive_entry.h>
#include <stdbool.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/fault.h"

#define PACK_HOLE_BYTES 4096

/*
 * libarchive cuts short the path of a sparse member that is this long. Such a file is stored with its zeros,
 * and with this flag, so that they become holes again.
 */
#define PACK_SPARSE_PATH_BYTES 100
#define PACK_SPARSE_FLAG "sparse"

#define PACK_FORMAT 1
#define PACK_MANIFEST "workfs.json"
#define PACK_CHECKSUM "checksum"
#define PACK_PATH_MAX 65536
#define PACK_DIGEST_SIZE 33

DEFINE_AUTO(archive_entry, archive_entry_free)

/* Covers what a member is and holds, however its bytes are split into blocks. */
struct digest {
	XXH3_state_t state;
	int64_t offset;
};

bool bytes_are_zero(const char *bytes, size_t size);

void digest_start(struct digest *digest);
void digest_add(struct digest *digest, const void *data, size_t size);
void digest_add_entry(struct digest *digest, struct archive_entry *entry);
void digest_add_block(struct digest *digest, int64_t offset, const void *data, size_t size);
const char *digest_format(const struct digest *digest, char text[PACK_DIGEST_SIZE]);

enum pack_area {
	AREA_NONE,    /* no archive may hold it: it leads elsewhere, or is a lock or the like */
	AREA_TRUSTED, /* workfs acts on what it finds here, so there are only plain files and folders */
	AREA_JOB,     /* what jobs write. It counts against the quota, and may be or have links. */
};

/* path is a member's, with or without the slash that ends a folder's. */
enum pack_area pack_area_of(const char *path);
