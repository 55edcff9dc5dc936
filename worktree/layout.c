#include "worktree/layout.h"

#include "fs/context/context.h"

_Static_assert(REPO_NAME_MAX == CONTEXT_ID_MAX, "names and ids share their rules");

int repo_check_name(const char *name, struct fault *fault)
{
	const char *flaw = context_id_flaw(name);

	return flaw ? fault_say(fault, -EINVAL, "invalid repository name \"%.140s\": %s", name, flaw) : 0;
}
