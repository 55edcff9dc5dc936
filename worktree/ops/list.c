#include "worktree/ops/list.h"

#include <stdio.h>

#include "base/jsonx.h"
#include "worktree/ops/branches.h"
#include "worktree/publish/publish.h"

/* What it is and where, which can be said of any. */
static json_t *outline(const struct context *context, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s/" WORKTREES_DIR "/%s", context->volume->path, context->id, name);
	return json_pack("{s:s, s:s, s:o, s:s+}", "context_id", context->id, "name", name, "path",
			 jsonx_string(path), "branch", "workfs/", context->id);
}

int worktree_describe(struct worktree *worktree, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *description = outline(worktree->context, worktree->name), *state = NULL;

	if (publish_describe(worktree, &state, fault) < 0)
		return fault->code;
	if (json_object_update(description, state) < 0)
		return fault_set(fault, -ENOMEM, "describe worktree \"%s\"", worktree->name);
	*ret = TAKE(description);
	return 0;
}

struct listing {
	json_t *rows;
	bool is_brief;
};

/* One that can't be read has an "error", and does not hide the others. */
static int list_one(struct worktree *worktree, void *data, struct fault *fault)
{
	const struct listing *listing = data;
	AUTO(json_decref) json_t *branches = NULL;
	json_t *row = NULL;

	if (!worktree_is(worktree, "ready"))
		return 0;
	if (worktree_attach(worktree, fault) < 0 ||
	    (!listing->is_brief && branches_describe(worktree, &branches, fault) < 0) ||
	    worktree_describe(worktree, &row, fault) < 0) {
		if (fault->code == -ENOTRECOVERABLE)
			fault_remedy(fault, "restore it with: workfs worktree sync %s %s",
				     worktree->context->id, worktree->name);
		row = outline(worktree->context, worktree->name);
		json_object_set_new(row, "error", jsonx_string(FAULT_MESSAGE(fault)));
	} else if (branches) {
		json_object_set(row, "branches", branches);
	}
	return json_array_append_new(listing->rows, row) < 0 ? fault_set(fault, -ENOMEM, "list the worktrees")
							     : 0;
}

int worktree_list(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *list = json_array();
	struct listing listing = { list, json_is_true(json_object_get(call->request, "brief")) };

	if (worktrees_each(call->context, list_one, &listing, fault) < 0)
		return fault->code;
	*ret = TAKE(list);
	return 0;
}
