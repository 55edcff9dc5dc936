/*
 * Compares a worktree's files with a commit of its base, and adds to a diff those that may differ. It takes
 * the files that git add -A would. Jobs may be changing them.
 */
#pragma once

#include "worktree/checkout/attributes.h"
#include "worktree/common/worktree.h"
#include "worktree/diff/links.h"

struct scan {
	struct diff *diff;
	const struct worktree *worktree;
	const struct base *base;
	int files_fd;
	struct attributes *attributes; /* the commit's, to which the scan adds the ignore files */
	git_index *start;              /* the commit's files. An old version's source is its entry. */
	git_index *staged;             /* the job's index, which only says what is tracked */
	git_index *trusted;            /* or NULL. Its stat data, which no job can forge, saves reading. */
	int64_t trusted_at_s;          /* when that was written */
	size_t prefix_size;            /* of "repos/NAME/", with which path starts */
	char path[2 * PATH_MAX];

	/* Private. */
	bool *is_settled; /* for each entry of start: the diff does not need it */
	struct denied_links links;
};

int scan_run(struct scan *scan, struct fault *fault);

/* Frees all but the diff and the base. */
void auto_scan_clear(struct scan *scan);
