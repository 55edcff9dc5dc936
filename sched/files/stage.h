/*
 * A file's next content, under a temporary name until it is whole.
 *
 * It lies in scratch where it can: there it is in no worktree, no rule against deleting pins it, and what a
 * crash leaves is found again. Its name holds a number that its call claims, which tells that it is alive.
 */
#pragma once

#include "sched/files/place.h"
#include "sched/files/replace.h"

#define STAGE_NAME_SIZE 32

struct stage {
	struct file_op *op;
	int fd, dir_fd;
	char name[STAGE_NAME_SIZE];
	char file[NAME_MAX + 1]; /* name; or the target's own name, in a folder called name */
	int inner_fd;            /* in the second case, that folder */
	int64_t unflushed_bytes;
};

#define STAGE_NONE                                                                                           \
	{                                                                                                    \
		.fd = -1, .dir_fd = -1, .inner_fd = -1                                                       \
	}

/* Refuses early what the rules would refuse at the end. It may make the folders above target. */
int stage_open(struct file_op *op, struct place *target, struct stage *stage);

int stage_write(struct stage *stage, const struct place *target, const char *data, size_t size);
int stage_flush(struct stage *stage, const struct place *target);

/* Gives it the extended attributes of the target, which fd has open. */
int stage_inherit(struct stage *stage, const struct place *target, int fd);

/* Renames it to target, with the request's mode or else the target's, and sets op->result. */
int stage_commit(struct stage *stage, struct place *target);

/*
 * In place of a stage, for a file that must stay the one that its other names lead to: writes the new content
 * over the old (overwrite.h), and sets op->result.
 */
int target_overwrite(struct file_op *op, struct place *target, struct bytes old, struct bytes new);

/* Removes what is left of it. */
void auto_stage_close(struct stage *stage);

/* Removes the stages in scratch whose calls are dead. */
void stages_sweep(struct file_op *op);
