/* worktree.publish and worktree.sync: publish.h's steps, with a repair where one is needed. */
#include "base/jsonx.h"
#include "worktree/copy.h"
#include "worktree/publish.h"

/* Corrupt objects fail each publish until someone asks for a sync, so that the job can still mend them. */
static int publish_or_repair(struct worktree *worktree, bool is_sync, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *cause = NULL;
	int r = publish_run(worktree, ret, fault);

	if (r == -EACCES) {
		copy_grant_access(worktree);
		r = publish_run(worktree, ret, fault);
	}
	if (r == -EBADMSG && !is_sync)
		return fault_remedy(
			fault,
			"undo that commit, or go back to what was published with: workfs worktree sync %s %s",
			worktree->context->id, worktree->name);
	if (r != -ENOTRECOVERABLE && r != -EBADMSG)
		return r;
	cause = jsonx_string(fault->text);
	if (copy_rebuild(worktree, r == -ENOTRECOVERABLE, fault) < 0)
		return fault_wrap(fault, "restore its wrecked git state");
	if (publish_run(worktree, ret, fault) < 0)
		return fault->code;
	json_object_set(*ret, "repaired", json_true());
	json_object_set(*ret, "cause", cause);
	return 0;
}

int worktree_publish(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(worktree_close) struct worktree *worktree = NULL;

	if (worktree_open(call->context, call->name, &worktree, fault) < 0)
		return fault->code;
	return publish_or_repair(worktree, false, ret, fault);
}

static int sync_open(struct worktree *worktree, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *published = NULL, *moved = NULL, *description = NULL;
	int r;

	copy_grant_access(worktree);
	if (base_check(worktree->base, fault) < 0 || publish_or_repair(worktree, true, &published, fault) < 0)
		return fault->code;
	r = copy_mend(worktree, json_string_value(json_object_get(published, "head")), fault);
	if (r > 0)
		json_object_set(published, "repaired", json_true());
	if (r < 0 || publish_sync(worktree, &moved, fault) < 0 ||
	    worktree_describe(worktree, &description, fault) < 0)
		return fault->code;
	if (json_object_set(description, "published", published) < 0 ||
	    json_object_set(description, "sync", moved) < 0)
		return fault_set(fault, -ENOMEM, "describe it");
	*ret = TAKE(description);
	return 0;
}

int worktree_sync(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(worktree_close) struct worktree *worktree = NULL;

	if (worktree_open(call->context, call->name, &worktree, fault) < 0)
		return fault->code;
	return sync_open(worktree, ret, fault) < 0 ? fault_wrap(fault, "sync worktree \"%s\"", call->name)
						   : 0;
}
