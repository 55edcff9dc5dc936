/* What the daemon adds to a request for the git helper that reaches a remote. */
#pragma once

#include "sched/config/config.h"

/* Adds "credentials" and "ca_file" (worktree/helper.h) if the request's op takes them. 0 or -ENOMEM. */
int repos_add_access(const struct config *config, json_t *request);
