/* A base that an import has made has a mark, which names the context, until the import is finished. */
#pragma once

#include "worktree/common/base.h"

#define IMPORT_MARK "workfs-importing" /* in its git folder */

/* Whether this context's import made the base, and has not finished. */
bool import_owns_base(const struct base *base, const char *context_id);

/* From then on the base is one like any other. */
int import_release_base(const struct base *base, struct fault *fault);

/* Before a context uses a base: keeps import_undo from removing it for another. */
int import_claim_base(const struct base *base, const char *context_id, struct fault *fault);

/* Removes each base that an unfinished import of that context made, unless someone else has used it since. */
int import_undo(struct volume *volume, const char *context_id, struct fault *fault);
