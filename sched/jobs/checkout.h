/*
 * The job that is a checkout: git writes a worktree's files for "worktree add" or "worktree sync". Its
 * submitter holds the lease. It takes no slot, is not judged, has no grants, publishes nothing, and leaves no
 * receipt. What it changes in the context is a step of the history.
 */
#pragma once

#include <jansson.h>

/* For the loop's thread, and valid until the job has ended. */
struct job_checkout {
	const char *label; /* for the history */
	const char
		*aside; /* the folder of the view that it has for a volume, and then no rule holds; or NULL */
	const json_t *exempt; /* paths at which no file rule holds for it; or NULL */
	int room_error;       /* from the job: -EDQUOT, -ENOSPC or 0. Git doesn't say why a write failed. */
};
