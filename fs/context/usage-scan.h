/* Counting what a context's folders hold. docs/reference/contexts.md says what counts. */
#pragma once

#include <stdatomic.h>
#include <sys/stat.h>

#include "fs/context/context.h"

/* The folder in a context's state that counts towards its quota. */
#define USAGE_SCAN_GIT "git"

/*
 * In each folder of the state's CHARGE_DIR, what that worktree has published and is charged for:
 * {"format": CHARGE_FORMAT, "bytes", "inodes", ...}. The git helper writes it.
 */
#define CHARGE_DIR "worktrees"
#define CHARGE_FILE "charge.json"
#define CHARGE_FORMAT 1

struct amount {
	int64_t bytes, inodes;
};

/* Sums stop here, since a few sparse files can be larger than any integer. */
#define AMOUNT_MAX (INT64_MAX / 4)

static inline int64_t amount_clamp(int64_t value)
{
	return value < 0 ? 0 : value > AMOUNT_MAX ? AMOUNT_MAX : value;
}

static inline struct amount amount_add(struct amount one, struct amount other)
{
	return (struct amount){ amount_clamp(one.bytes + amount_clamp(other.bytes)),
				amount_clamp(one.inodes + amount_clamp(other.inodes)) };
}

/* Never below zero. */
static inline struct amount amount_sub(struct amount one, struct amount other)
{
	return (struct amount){ amount_clamp(one.bytes - other.bytes),
				amount_clamp(one.inodes - other.inodes) };
}

static inline bool amount_fits(struct amount part, struct amount whole)
{
	return part.bytes <= whole.bytes && part.inodes <= whole.inodes;
}

static inline bool amount_is_zero(struct amount amount)
{
	return !amount.bytes && !amount.inodes;
}

/* What a further name of a file costs. */
#define AMOUNT_OF_LINK ((struct amount){ .inodes = 1 })

/* What an inode costs, with its first name. */
static inline struct amount amount_of(mode_t mode, int64_t size)
{
	return (struct amount){ S_ISREG(mode) || S_ISLNK(mode) ? amount_clamp(size) : 0, 1 };
}

/*
 * Counts the context's folder, its git state, its charges, and the folders in extras: paths relative to the
 * volume, a JSON array of jsonx_bytes or NULL. Uses three descriptors at any depth, and follows no link. On
 * an error, *ret is what could be counted.
 */
int usage_scan_context(const struct context *context, const json_t *extras, struct amount *ret);

/* The charges alone. */
int usage_scan_charges(const struct context *context, struct amount *ret);

/* When a count is not worth finishing. */
struct usage_scan_bound {
	int64_t inodes;              /* 0: any number */
	const atomic_bool *gives_up; /* or NULL */
};

/* The same, or -ECANCELED at the bound. */
int usage_scan_bounded(const struct context *context, const json_t *extras, struct usage_scan_bound bound,
		       struct amount *ret);

/* Returns 0 or a negative errno. The walk goes on either way. */
typedef int usage_scan_visitor(void *data, int dir_fd, const char *name, const struct statx *status);

/* The same walk without extras, for the visitor to see each name that counts. Returns the first error. */
int usage_scan_walk(const struct context *context, usage_scan_visitor *visitor, void *data);
