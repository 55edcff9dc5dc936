/* The daemon's part in "view": "bind": its mounts, what it gives up, and what it therefore refuses. */
#pragma once

#include <jansson.h>

#include "fs/context/quota-store.h"

/* The routes as sched/init/binds.h's list, which ends with NULL. One free() frees it all. */
int view_binds_make(const char *volume_path, const char *context, const json_t *routes, char ***ret,
		    struct fault *fault);

/* What keeps a path from the view's root as it is: -EROFS, or -EBUSY if it is only to keep its name. Or 0. */
int view_binds_guard(const json_t *routes, const char *path, bool loses_name);

/* The names under "What is given up" in docs/reference/sandbox.md. */
json_t *view_binds_waived(bool volume_is_local);

/* Refuses limits other than none and the built-in ones, since someone chose them. */
int view_binds_check_limits(const struct limits *limits, const char *context, struct fault *fault);
