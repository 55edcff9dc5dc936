/*
 * A context's history as its users see it. docs/internals/history.md describes how it is kept.
 *
 * Everything here may block on the volume, needs no lease, and is safe beside other threads and nodes.
 */
#pragma once

#include <jansson.h>

#include "fs/context/context.h"

#define STEP_ID_SIZE 13 /* 12 hex digits and a NUL, as a job's */

/*
 * {"steps": [STEP...], "next": ID or null}: the newest steps, up to limit of them, oldest first. With a
 * cursor, only those before that step. "next" is the cursor for the older ones.
 *
 * STEP is {"id", "kind": "job" | "file" | "mount" | "sync" | "undo", "who", "node", "command", "started_at",
 * "ended_at": null while it runs, "state": "running" | "finished" | "interrupted",
 * "changes": {"created", "modified", "deleted", "renamed", "git": counts of paths} or null, "kept_bytes",
 * "undoable": BOOL, "reason": why not, or null, "undone_by": ID or null,
 * "undoes": {"step": ID, "since": BOOL} or null}.
 */
int history_list(const struct context *context, const char *cursor, size_t limit, json_t **ret,
		 struct fault *fault);

/* Removes every step that has ended: {"cleared": N, "freed_bytes": N, "running": N}. */
int history_clear(const struct context *context, json_t **ret, struct fault *fault);
