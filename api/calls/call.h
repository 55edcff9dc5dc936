/* What an operation's function is given. The table in operations.c lists the functions. */
#pragma once

#include "api/calls/access.h"
#include "api/calls/operations.h"
#include "api/calls/params.h"

/*
 * The parameters have been checked, and so have the principal's role and context. All of this is gone
 * when the function returns: with a fault, having done nothing, or with 0, and then it finishes the
 * caller, at once or later.
 */
struct call {
	struct service *service;
	struct scheduler *scheduler;
	struct caller *caller;
	const struct params *params;
	const char *name;
	int variant;
};
