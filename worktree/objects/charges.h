/*
 * What a worktree has put in its base, as a charge on its context's quota. Two files in its records hold it:
 *
 *     charged        a struct charge for each object. Entries are appended before the base gets the objects.
 *     charge.json    the sums. Its "bytes" and "inodes" are what a scan adds to the usage (usage-scan.h).
 *
 * An object that the private copy has too is "shared". It counts there, so it is left out of those two
 * figures. A job can delete its copy unseen, so all objects together, shared or not, must also fit the quota.
 *
 * The caller holds the worktree's lock. Where charges is NULL, nothing is charged and everything fits.
 */
#pragma once

#include "base/buffer.h"
#include "fs/context/quota-store.h"
#include "fs/context/usage-scan.h"
#include "worktree/common/worktree.h"

#define CHARGES_LIST "charged"

/* A job's packed ref takes 50 bytes, and becomes a file in the base. */
#define CHARGE_REF_BYTES 4096

enum charge_kind {
	CHARGE_OBJECT = 1,
	CHARGE_SUBMODULE_OBJECT, /* in the context's store (publish/submodule.h) */
	CHARGE_LFS,
};

struct charge {
	uint8_t kind;
	uint8_t id[32]; /* git's ids are padded with zeros */
	uint8_t is_shared;
	uint8_t has_inode; /* it is in no pack */
	uint8_t spare[5];
	uint64_t bytes_le; /* little-endian, since an export carries the file */
};

struct charges {
	const struct worktree *worktree;
	json_t *saved; /* charge.json as it is on the volume, or NULL */

	int64_t count, total_bytes; /* of the list */
	struct amount unshared;
	int64_t index_bytes, ref_count;
	int64_t since;                     /* the time of the first entry, in seconds */
	int64_t witness;                   /* the position of the largest shared entry, or -1 */
	int64_t witness_bytes;             /* its size */
	int64_t private_stamp, base_stamp; /* for publish/review.h */
	bool is_behind;                    /* the sums are not those of the list, as after a crash */

	int64_t pending_bytes; /* of what waits in an intake */
	bool is_pinning;       /* what comes now is our own: it is not shared, and is never refused */
	int refusals;
	bool knows_usage;
	struct usage usage;
};

/* Changes nothing. A worktree without the files has no charge. */
int charges_open(struct charges *charges, const struct worktree *worktree, struct fault *fault);
void auto_charges_clear(struct charges *charges);

/* How many more bytes of objects the base may get. */
int64_t charges_object_room(struct charges *charges);

/* How much the rest of the charge, for refs and the index, may grow. */
struct amount charges_room(struct charges *charges);

/* Returns -EDQUOT, with the cause and the remedy. */
int charges_refuse(struct charges *charges, const char *what, struct fault *fault);

/* A new entry, for an id of id_size bytes whose content takes that many bytes in the base. */
struct charge charge_make(const struct charges *charges, enum charge_kind kind, const void *id,
			  size_t id_size, int64_t bytes);

struct charge charge_make_lfs(const struct charges *charges, const char *hex, int64_t bytes);
int64_t charge_bytes(const struct charge *charge);

/* Before the base gets what they stand for. */
int charges_append(struct charges *charges, const struct charge *list, size_t count, struct fault *fault);

/* Checks the room, and appends the entry, for an LFS object whose hash is hex. */
int charges_add_lfs(struct charges *charges, const char *hex, int64_t size, struct fault *fault);

/* Reads up to count entries, from a position. *ret is malloc'd. Returns how many there are. */
ssize_t charges_read(const struct charges *charges, int64_t position, size_t count, struct charge **ret);

/* Durably puts another list in place, unless it is the same. Either way the sums become that list's. */
int charges_replace(struct charges *charges, const struct charge *list, size_t count, bool is_same,
		    struct fault *fault);

/* If anything has changed, writes the sums, and brings the context's usage up to date. */
int charges_save(struct charges *charges, struct fault *fault);
