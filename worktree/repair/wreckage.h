/*
 * What one repair has done, and the folder in the private copy where it keeps what it replaced. That folder
 * counts towards the quota, jobs can read and remove it, and workfs never does.
 */
#pragma once

#include "worktree/common/worktree.h"

/* Start with { .worktree = ... }. */
struct wreckage {
	const struct worktree *worktree;
	json_t *repairs; /* for people, by path: what was wrong and what was done; NULL until there is one */
	char path[64];   /* in the private copy */
	bool is_used;
};

void auto_wreckage_clear(struct wreckage *wreckage);

/*
 * Call it before changing path. -EDQUOT: the context is over its quota. A repair writes past the quota, so
 * without that check a job could have one repair after another fill the volume.
 */
PRINTF_LIKE(4)
int wreckage_note(struct wreckage *wreckage, const char *path, struct fault *fault, const char *format, ...);

/* Each puts something at the same path in the wreckage: what is at path, if anything, a hard link to that
 * file, or a ref's value. */
int wreckage_take(struct wreckage *wreckage, const char *path, struct fault *fault);
int wreckage_link(struct wreckage *wreckage, const char *path, struct fault *fault);
int wreckage_keep_ref(struct wreckage *wreckage, const char *name, const char *value, struct fault *fault);

/* wreckage_take, with another last name. */
int wreckage_take_as(struct wreckage *wreckage, const char *path, const char *name, struct fault *fault);

/* From the first note until wreckage_finish, and so also after a crash, the worktree has a repair open. */
void wreckage_finish(const struct worktree *worktree);

/* If anything was repaired, logs that and adds it to PUBLISHED (helper.h), which may be NULL. */
void wreckage_report(const struct wreckage *wreckage, json_t *published);
