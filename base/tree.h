/* Walking and removing a tree that a job made: with a few descriptors at any depth, and following no link. */
#pragma once

#include <stdint.h>

#include "base/dir.h"
#include "base/fault.h"

#define TREE_BATCH_MAX 32

/* Each folder is read once, and its folders afterwards. Its owner fills in the methods, and zeroes the rest.
 */
struct tree_walk {
	/* May be NULL. A folder has been opened. Returns 1 to read it, 0 to pass it over, or a negative
	 * errno. */
	int (*enter)(struct tree_walk *walk, const struct statx *folder);
	/* An entry of fd. Returns 1 for a folder to enter later, 0, or a negative errno. */
	int (*visit)(struct tree_walk *walk, const char *name, bool is_dir);
	/* May be NULL. All beneath this entry of fd has been walked. An error ends the walk. */
	int (*leave)(struct tree_walk *walk, const char *name);
	/* May be NULL. It hears of each error in opening, reading or visiting, which then doesn't end the
	 * walk. Only -ECANCELED still does. */
	void (*skip)(struct tree_walk *walk, int code);
	/* May be NULL. These entries of fd, up to TREE_BATCH_MAX, are visited next and in this order. */
	void (*preview)(struct tree_walk *walk, char *const *names, size_t count);
	int statx_flags; /* for examining the top folder */

	int fd; /* the folder that the walk is in; negative before it has entered the top one */
	char name[NAME_MAX + 1]; /* the folder that it last tried to enter or leave, for messages */
	uint64_t dev, ino;       /* fd's */
	struct tree_folder *stack;
};

/* Starts at the folder that open_beneath finds. A missing one is no error. -ESTALE: one was moved meanwhile.
 */
int tree_walk(struct tree_walk *walk, int dir_fd, const char *path);

/* Removes name and all beneath it. Enters no other mount, and copes with mode 000. It may be missing. */
int tree_remove(int dir_fd, const char *name, struct fault *fault);

static inline uint64_t statx_dev(const struct statx *status)
{
	return (uint64_t)status->stx_dev_major << 32 | status->stx_dev_minor;
}
