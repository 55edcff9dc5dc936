/*
 * A context's list of worktrees, from which its views get their routes. Needs no libgit2.
 *
 *     {"format": 1, "generation": N, "worktrees": {NAME: {"git_dir": ".repos/NAME/.git", "admin": ADMIN,
 *                                                          "state": "adding" | "ready" | "removing"}}}
 *
 * While git writes a new worktree's files, its entry has MANIFEST_ASIDE, and its routes lie beneath
 * ASIDE_DIR/THAT. In every other state it is guarded by routes in its own place. Only the git helper changes
 * the list, by replacing the file.
 */
#pragma once

#include <jansson.h>

#include "fs/context/context.h"

#define MANIFEST_ASIDE "aside"

/*
 * A context without the file has generation 0 and no worktrees. Refuses a newer format. A damaged one is
 * rebuilt, in memory.
 */
int manifest_read(const struct context *context, json_t **ret, struct fault *fault);

/* Views need those too (fs/context/former-ids.h), so manifest_read brings them along. An array, or NULL. */
const json_t *manifest_former_ids(const json_t *manifest);

/* manifest_read without opening the context, which may be packed, or have lost its folder or even its state.
 */
int manifest_peek(struct volume *volume, const char *id, json_t **ret, struct fault *fault);

/* Raises the generation, and replaces the file durably. The caller holds the context's lease. */
int manifest_write(const struct context *context, json_t *manifest, struct fault *fault);

/* manifest_write, if it had to be rebuilt. The damaged file is set aside. */
int manifest_mend(const struct context *context, json_t *manifest, struct fault *fault);

/* Appends the routes (fs/view/common/route.h) for a view whose root its users see at the absolute path
 * seen_at. */
int manifest_add_routes(const json_t *manifest, const char *context_id, const char *seen_at, json_t *routes);

/*
 * The paths, from a view's root, at or beneath which a change calls for a publish: {PATH: NAME, ...}.
 * Names that end in ".lock" don't count. NULL without memory.
 */
json_t *manifest_watches(const json_t *manifest);
