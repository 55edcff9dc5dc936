/*
 * What a mounted server gives up: the files that it does not serve (Landlock), most system calls of
 * consequence (seccomp) and all capabilities but those over files. A layer that the kernel lacks is left out.
 */
#pragma once

#include "base/landlock.h"
#include "fs/view/common/view.h"

/* Lists what stays within reach, given the "routes" and "sources" of control.h. ret->fd < 0: no Landlock. */
int confine_prepare(const struct view *view, const json_t *routes, const json_t *sources, int stage_fd,
		    struct landlock *ret, struct fault *fault);

/* Every thread that exists must call this. Those that they start inherit it. */
int confine_thread(const struct landlock *landlock, struct fault *fault);

/* Once, afterwards. */
int confine_process(struct fault *fault);
