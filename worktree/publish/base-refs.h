/* What a base offers a context, when it is seeded and at each sync. */
#pragma once

#include "worktree/publish/exchange.h"

#define MIRROR_PREFIX "refs/remotes/base/"

/* A ref map of the base's sound branches, tags and remote-tracking refs, and of its branches again as
 * mirrors. */
int base_refs_list(struct exchange *exchange, bool with_mirrors, json_t **ret, struct fault *fault);

/* Adds to a ref map the branches and tags that the context has published, by its own names for them. */
int base_refs_published(struct exchange *exchange, json_t *map, struct fault *fault);

/* Adds the base's shallow commits to the private copy's list. */
int base_refs_copy_shallow(struct exchange *exchange, struct fault *fault);
