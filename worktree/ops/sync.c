/* worktree.publish and worktree.sync: publish.h's steps, with a repair where one is needed. */
#include "worktree/checkout/private-copy.h"
#include "worktree/checkout/shield.h"
#include "worktree/ops/list.h"
#include "worktree/publish/lend.h"
#include "worktree/publish/needs.h"
#include "worktree/publish/publish.h"
#include "worktree/publish/reclaim.h"
#include "worktree/repair/repair.h"

static int repair_and_publish(struct worktree *worktree, bool is_thorough, json_t **ret, struct fault *fault)
{
	AUTO(repair_clear)
	struct repair repair = { .wreckage.worktree = worktree, .is_thorough = is_thorough };
	AUTO(json_decref) json_t *published = NULL;
	int r = repair_before_publish(&repair, worktree, fault);

	if (r < 0 || ((r = publish_run(worktree, &published, fault)) >= 0 &&
		      (r = repair_after_publish(&repair, worktree, fault)) < 0))
		fault_wrap(fault, "repair its git state");
	wreckage_report(&repair.wreckage, published);
	if (r >= 0)
		*ret = TAKE(published);
	else if (repair.wreckage.is_used)
		fault_wrap(fault, "after setting damaged state aside in \"%s/%s\"", worktree->base->git_dir,
			   repair.wreckage.path);
	return r;
}

/* A ref with corrupt objects stays until someone asks for a sync, so that the job can still mend them. */
static int publish_or_repair(struct worktree *worktree, json_t **ret, struct fault *fault)
{
	int r = publish_run(worktree, ret, fault);

	if (r == -EACCES || r == -ENOTRECOVERABLE) {
		private_grant_access(worktree);
		r = publish_run(worktree, ret, fault);
	}
	return r == -ENOTRECOVERABLE ? repair_and_publish(worktree, false, ret, fault) : r;
}

int worktree_publish(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(worktree_close) struct worktree *worktree = NULL;

	if (worktree_open(call->context, call->name, &worktree, fault) < 0)
		return fault->code;
	return publish_or_repair(worktree, ret, fault);
}

int worktree_take_in(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(worktree_close) struct worktree *worktree = NULL;

	if (worktree_open(call->context, call->name, &worktree, fault) < 0 ||
	    publish_take_in(worktree, fault) < 0 || lend_all(worktree, fault) < 0)
		return fault->code;
	*ret = json_object();
	return 0;
}

int worktree_shield(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(worktree_close) struct worktree *worktree = NULL;
	AUTO(rules_free) struct rules *rules = NULL;

	if (rules_parse(json_object_get(call->request, "rules"), &rules, fault) < 0 ||
	    worktree_open(call->context, call->name, &worktree, fault) < 0 ||
	    shield_follow(worktree, rules, fault) < 0)
		return fault->code;
	*ret = json_object();
	return 0;
}

/* Without its base, it has nowhere to keep anything. */
static int keep_one(struct worktree *worktree, void *all, struct fault *fault)
{
	AUTO(json_decref) json_t *kept = NULL;

	if (!worktree_is(worktree, "ready"))
		return 0;
	int r = worktree_attach(worktree, fault) < 0 ? fault->code : publish_keep(worktree, &kept, fault);

	if (r >= 0 && (r = needs_keep_modules(worktree, all, fault)) < 0)
		fault_remedy(fault,
			     "to give up the work in its submodules: workfs worktree remove %s %s --force",
			     worktree->context->id, worktree->name);
	else if (r == -ENOTEMPTY)
		fault_remedy(fault,
			     "commit what it has and delete that index; or to give it up: workfs worktree "
			     "remove %s %s --force",
			     worktree->context->id, worktree->name);
	if (r < 0)
		return r == -ENOENT ? 0
				    : fault_wrap(fault, "keep the work of worktree \"%s\"", worktree->name);
	return json_object_update(all, kept) < 0 ? fault_set(fault, -ENOMEM, "list refs") : 0;
}

int worktree_keep(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *all = json_object();

	if (worktrees_each(call->context, keep_one, all, fault) < 0)
		return fault->code;
	*ret = TAKE(all);
	return 0;
}

static int sync_open(struct worktree *worktree, const struct rules *rules, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *published = NULL, *moved = NULL, *forward = NULL, *description = NULL;

	private_grant_access(worktree);
	if (base_check(worktree->base, fault) < 0 ||
	    repair_and_publish(worktree, true, &published, fault) < 0 ||
	    publish_sync(worktree, rules, &moved, &forward, fault) < 0 || reclaim_run(worktree, fault) < 0 ||
	    lend_all(worktree, fault) < 0 || worktree_describe(worktree, &description, fault) < 0)
		return fault->code;
	if (json_object_set(description, "published", published) < 0 ||
	    json_object_set(description, "sync", moved) < 0 ||
	    (forward && json_object_set(description, "forward", forward) < 0))
		return fault_set(fault, -ENOMEM, "describe it");
	*ret = TAKE(description);
	return 0;
}

int worktree_sync(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(worktree_close) struct worktree *worktree = NULL;
	AUTO(rules_free) struct rules *rules = NULL;

	if (rules_parse(json_object_get(call->request, "rules"), &rules, fault) < 0 ||
	    worktree_open(call->context, call->name, &worktree, fault) < 0)
		return fault->code;
	if (sync_open(worktree, rules, ret, fault) < 0)
		return fault_wrap(fault, "sync worktree \"%s\"", call->name);
	return 0;
}

/* The publish has the trusted HEAD and index follow. */
int worktree_synced(const struct git_call *call, json_t **ret, struct fault *fault)
{
	const json_t *forward = json_object_get(call->request, "forward");
	AUTO(worktree_close) struct worktree *worktree = NULL;
	AUTO(json_decref) json_t *published = NULL;
	AUTO(free) char *name = NULL;

	if (jsonx_bytes_get(json_object_get(forward, "ref"), &name) < 0 || !ref_name_is_valid(name))
		return fault_say(fault, -EINVAL, "the request to the git helper has no valid \"forward\"");
	if (worktree_open(call->context, call->name, &worktree, fault) < 0 ||
	    publish_note_forward(worktree, name, ref_map_get(forward, "commit"), fault) < 0 ||
	    publish_or_repair(worktree, &published, fault) < 0 || worktree_describe(worktree, ret, fault) < 0)
		return fault_wrap(fault, "sync worktree \"%s\"", call->name);
	json_object_set(*ret, "displaced", json_object_get(published, "displaced"));
	return 0;
}
