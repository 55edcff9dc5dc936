/* A mount's tasks that change the host's mount table, and its record with it. Each is a task's work. */
#pragma once

#include "sched/ops/mount-record.h"

struct placing {
	struct task task;
	const struct node *node;
	struct mount_record record; /* a copy, which borrows the path */
	void *data;
	bool is_gone; /* whatever is at its path is another's */
	int status;
	struct fault fault;

	/* For placing_attach. */
	bool is_again;     /* a dead mount is there; if it isn't, someone has unmounted it */
	int keeper_fd;     /* of a view that it may share, or -1; it is closed */
	int device_fd;     /* the result: the connection, unless record.shares */
	uint64_t mount_id; /* or that */
};

void placing_attach(struct task *task);

/* Fails if the mount is in use. */
void placing_remove_unused(struct task *task);

/* Removes all that is left of it. */
void placing_clear(struct task *task);

/* Does that, and sets status to 0, if someone else has unmounted it. */
void placing_check(struct task *task);
