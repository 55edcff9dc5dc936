/*
 * A publish that met a limit would meet it again, and every later job would wait for that. So its account is
 * kept in the worktree's records, with the limits that it had. The git helper removes the file whenever it
 * starts to publish. Both functions block, and neither can fail: without the file, the publish is just tried.
 */
#pragma once

#include "fs/context/context.h"

/* request is the one that the git helper got. */
void refusal_note(const struct context *context, const char *name, const json_t *request,
		  const json_t *account);

/* The account, without what that publish changed. NULL if there is none, or there is now more of anything. */
json_t *refusal_recall(const struct context *context, const char *name, const json_t *request);
