/*
 * Takes steps back. It works through a view, as any program would, so rules, the quota, caches and watchers
 * all follow, and what it does is recorded as a step of its own. If it stops half way, it leaves
 * STATE_UNDOING, and that step is taken back in turn before anything else is done.
 *
 * The caller keeps other undos and file calls away.
 */
#pragma once

#include <sys/ioctl.h>

#include "fs/history/history.h"
#include "fs/view/common/rules.h"

/*
 * On a folder of the view, from an undo's thread. The next thing that it makes is not new. It is the kept
 * file with this inode number, or the folder that was removed at this time. 0 is neither. From the first such
 * call on, the undo is a step.
 */
#define HISTORY_IOCTL_RESTORE _IOW('w', 1, uint64_t)

/* Likewise. Returns 1 if a program has the file with this inode number, or with 0 any, open for writing. */
#define HISTORY_IOCTL_IS_WRITTEN _IOW('w', 2, uint64_t)

struct undo_request {
	const struct context *context; /* only its state is used */
	int root_fd;                   /* of the view */
	const struct rules *rules;     /* or NULL */
	const char *id;                /* of the undo's own step */
	const char *step;              /* NULL: the newest that is in effect */
	bool since, force;

	/* Has the view record what follows as an undo of that step. Both set the fault if they fail. */
	int (*begin)(void *data, const char *step, bool since);
	int (*progress)(void *data);
	void *data;
};

/*
 * Adds "undid", the first one's "command" and a "note" to report, and "skipped" for paths that force could
 * not restore. -EEXIST: others have changed the paths in report's "conflicts", of which there are
 * "conflict_count".
 */
int history_undo(const struct undo_request *request, json_t *report, struct fault *fault);

/* Takes back an undo that has not finished, if there is one. step, since and force are not used. */
int history_roll_back(const struct undo_request *request, struct fault *fault);
