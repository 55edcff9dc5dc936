/* A partial clone lacks objects that its remote has promised to send. Their absence is no damage. */
#pragma once

#include "worktree/common/base.h"

/*
 * Whether the base is a partial clone, lacks the object, and has from its remote a commit or tree that names
 * it. The first call reads all of those. If that fails, nothing counts as promised.
 */
bool base_promises(struct base *base, const git_oid *id);
