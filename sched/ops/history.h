/* Reading and clearing a context's history. None of it needs the lease, so any node answers. */
#pragma once

#include "sched/ops/scheduler.h"

/* -EOPNOTSUPP, with the cause and the remedy, on a node that records no steps. */
int history_check_available(const struct node *node, struct fault *fault);

/* Each answers as its namesake in fs/history/history.h does. limit is -1 for the most. */
int history_ask_list(struct scheduler *scheduler, const char *context, const char *cursor, int64_t limit,
		     struct caller *caller, struct fault *fault);
int history_ask_clear(struct scheduler *scheduler, const char *context, struct caller *caller,
		      struct fault *fault);

struct diff_request {
	const char *context;
	const char *step; /* NULL: the one that an undo would take back */
	bool since;
	const char *worktree; /* in place of a step */
	const json_t *paths;  /* or NULL */
	bool is_summary, is_text_only;
	int64_t max_bytes; /* -1: the most */
};

/* Answers as the git helper's history.diff does (worktree/helper.h). */
int history_ask_diff(struct scheduler *scheduler, const struct diff_request *request, struct caller *caller,
		     struct fault *fault);

/* Likewise for worktree.list, which compares files as a diff does unless it is brief. */
int history_ask_worktrees(struct scheduler *scheduler, const char *context, bool is_brief,
			  struct caller *caller, struct fault *fault);
