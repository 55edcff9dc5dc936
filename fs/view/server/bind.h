/*
 * A view server that mounts nothing. It answers control.h's requests after a "start" with "bind": true, "uid"
 * and "gid", and gets the volume ready for mounts that each job makes for itself (sched/init/binds.h):
 *
 *   - The folder "outline" gets the view's folders, empty, and the files of "content" routes.
 *   - The volume gets the mount points that it lacks, and the job's user gets the files.
 *
 * It takes no rules and no cap, and its answer to "end" is empty: it sees nothing of what jobs do.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/fault.h"

struct bind_options {
	const char *volume, *context, *mount;
	uid_t uid;
	gid_t gid;
};

/* For the control thread alone. There is one such view in a process. */
int bind_start(const struct bind_options *options, const json_t *routes, struct fault *fault);
bool bind_is_started(void);
int bind_answer(const char *op, const json_t *request, struct fault *fault);
