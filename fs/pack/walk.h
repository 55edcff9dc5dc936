/*
 * Walks a context's two folders in the order of an archive's members, with a few descriptors at any depth. It
 * follows no link, and refuses a mount point. What is closed to its owner is opened for as long as it takes.
 */
#pragma once

#include <sys/stat.h>

#include "fs/pack/format.h"
#include "fs/pack/request.h"

struct walk_entry {
	const char *path; /* the member's, without a slash at its end */
	int dir_fd;
	const char *name;
	struct statx status;
	int fd; /* a folder's, and with a visitor a regular file's; otherwise -1 */
};

typedef int walk_visitor(void *data, const struct walk_entry *entry, struct fault *fault);

/* visitor may be NULL. Two walks give the same stamp only if nothing has changed between them. */
int walk_context(const struct pack_request *request, walk_visitor *visitor, void *data,
		 char stamp[PACK_DIGEST_SIZE], struct fault *fault);

/* Makes the walk fail at its next step, so that it closes again what it has opened. For a signal handler. */
void walk_cancel(void);

/* -ECANCELED after that. A visitor asks during long work. */
int walk_check_canceled(struct fault *fault);

/* -EBUSY, for whoever finds that out. */
int walk_explain_change(struct fault *fault);
