#include <stdio.h>

#include "worktree/checkout/checkout.h"
#include "worktree/publish/base-refs.h"
#include "worktree/publish/fast-forward.h"
#include "worktree/publish/publish.h"
#include "worktree/publish/trusted.h"

#define LOOSE_MAX 100 /* more new refs than this are written together */

struct sync {
	struct exchange *exchange;
	const struct rules *rules;
	json_t *base_refs;
	json_t *forward;        /* as in helper.h */
	json_t *busy;           /* the branches that the job has checked out elsewhere */
	json_t *updated, *kept; /* for the report */
};

static void auto_sync_clear(struct sync *sync)
{
	auto_exchange_close(&sync->exchange);
	json_decref(sync->base_refs);
	json_decref(sync->forward);
	json_decref(sync->busy);
	json_decref(sync->updated);
	json_decref(sync->kept);
}

static bool is_due(const struct exchange *exchange, const char *name, const char *value)
{
	return !text_equal(value, exchange_get(exchange, TABLE_GIVEN, name)) ||
	       (text_after(name, MIRROR_PREFIX) && !text_equal(value, ref_map_get(exchange->job.refs, name)));
}

static int pin_base_refs(struct sync *sync, struct fault *fault)
{
	struct exchange *exchange = sync->exchange;
	const char *name;
	json_t *entry;

	json_object_foreach (sync->base_refs, name, entry) {
		const char *value = json_string_value(entry), *branch = text_after(name, "refs/heads/");
		char mirror[REF_VALUE_SIZE + sizeof(MIRROR_PREFIX)];

		if (!is_due(exchange, name, value))
			continue;
		/* The context's own branch needs no note: both sides having the same value settles it. */
		if (!text_equal(name, exchange->worktree->branch) &&
		    ref_map_set(exchange->intended.tables[TABLE_GIVEN], name, value, fault) < 0)
			return fault->code;
		/* A branch that is left behind was pinned when its mirror got that value. */
		snprintf(mirror, sizeof(mirror), MIRROR_PREFIX "%s", branch ? branch : "");
		if (!text_equal(value, exchange_get(exchange, TABLE_GIVEN, mirror)) &&
		    exchange_want(exchange, value, fault) < 0)
			return fault->code;
	}
	return exchange_pin(exchange, fault);
}

static bool is_in_operation(const struct worktree *worktree)
{
	static const char *const signs[] = { "MERGE_HEAD",   "CHERRY_PICK_HEAD", "REVERT_HEAD",
					     "BISECT_START", "rebase-merge",     "rebase-apply",
					     "sequencer" };

	for (size_t i = 0; i < COUNT_OF(signs); i++)
		if (private_admin_has(worktree, signs[i]))
			return true;
	return false;
}

/* Returns as move_ref does. */
static int move_checked_out(struct sync *sync, const char *value, struct fault *fault)
{
	struct exchange *exchange = sync->exchange;
	struct private_state *job = &exchange->job;
	char branch[REF_VALUE_SIZE], trusted[REF_VALUE_SIZE];
	json_t *orders = NULL;

	if (fast_forward_check(exchange, value, fault) < 0 ||
	    refs_resolve(&exchange->base.refs, ADMIN_PATH(exchange->worktree, "HEAD"), branch, trusted,
			 fault) < 0)
		return fault->code;
	if (text_equal(trusted, value) && fast_forward_index(exchange, value, fault) >= 0) {
		snprintf(job->commit, sizeof(job->commit), "%s", value);
		return 0;
	}
	if (orders_forward(exchange->worktree, sync->rules, job->branch, job->commit, value, &orders, fault) <
	    0)
		return fault->code;
	sync->forward = json_pack("{s:o, s:o, s:s, s:o}", "ref", jsonx_bytes(job->branch), "name",
				  jsonx_string(job->branch), "commit", value, "orders", orders);
	return sync->forward ? 1 : fault_set(fault, -ENOMEM, "plan the checkout");
}

/* Returns 1 if git is to move it, along with the files. A fault says why the ref stays as it is. */
static int move_ref(struct sync *sync, const char *name, const char *old, const char *value,
		    struct fault *fault)
{
	struct exchange *exchange = sync->exchange;
	git_oid id = ref_oid(old);
	/* A mirror is put right whatever the job did to it, unless it is all that leads to a commit. */
	bool is_forced = text_after(name, MIRROR_PREFIX) &&
			 (!ref_is_direct(old) || walk_type(exchange->walk, &id) >= 0);

	if (!is_forced && !text_equal(old, exchange_get(exchange, TABLE_GIVEN, name)))
		return fault_say(fault, -EBUSY, "the context has %s it", *old ? "changed" : "deleted");
	if (json_object_get(sync->busy, name))
		return fault_say(fault, -EBUSY, "it is checked out in another worktree of the context");
	if (*old && text_after(name, "refs/heads/") && is_in_operation(exchange->worktree))
		return fault_say(fault, -EBUSY, "a merge, rebase or the like is under way in the context");
	if (!text_equal(name, exchange->job.branch))
		return ref_store_swap(&exchange->private, name, old, value, fault);
	return move_checked_out(sync, value, fault);
}

static int note_taken(struct exchange *exchange, const char *name, const char *value, struct fault *fault)
{
	if (!text_equal(name, exchange->worktree->branch))
		return 0;
	return exchange_set(exchange, TABLE_TRUSTED, TAKEN_KEY, value, fault);
}

static int sync_ref(struct sync *sync, const char *name, const char *value, struct fault *fault)
{
	struct exchange *exchange = sync->exchange;
	const char *old = ref_map_get(exchange->job.refs, name);

	if (!is_due(exchange, name, value))
		return 0;
	if (!text_equal(old, value)) {
		int result = move_ref(sync, name, old, value, fault);

		if (result != 0)
			return result > 0 ? 0 : report_set(sync->kept, name, FAULT_MESSAGE(fault), fault);
		if (report_set(sync->updated, name, value, fault) < 0 ||
		    note_taken(exchange, name, value, fault) < 0)
			return fault->code;
	}
	return exchange_set(exchange, TABLE_GIVEN, name, value, fault);
}

/* Whatever this does not create is left for sync_ref. */
static int create_together(struct sync *sync, struct fault *fault)
{
	struct exchange *exchange = sync->exchange;
	AUTO(json_decref) json_t *fresh = json_object();
	const char *name;
	json_t *entry;

	json_object_foreach (sync->base_refs, name, entry)
		if (!json_object_get(exchange->job.refs, name) && !json_object_get(sync->busy, name) &&
		    !text_equal(name, exchange->job.branch) &&
		    (text_after(name, MIRROR_PREFIX) || !*exchange_get(exchange, TABLE_GIVEN, name)) &&
		    ref_map_set(fresh, name, json_string_value(entry), fault) < 0)
			return fault->code;
	if (json_object_size(fresh) <= LOOSE_MAX ||
	    ref_store_create_packed(&exchange->private, fresh, fault) < 0)
		return 0;
	json_object_foreach (fresh, name, entry)
		if (ref_map_set(exchange->job.refs, name, json_string_value(entry), fault) < 0 ||
		    report_set(sync->updated, name, json_string_value(entry), fault) < 0)
			return fault->code;
	return 0;
}

static int sync_refs(struct sync *sync, struct fault *fault)
{
	struct exchange *exchange = sync->exchange;
	AUTO(json_decref) json_t *given = json_copy(exchange->record.tables[TABLE_GIVEN]);
	const char *name;
	json_t *value;

	if (!given)
		return fault_set(fault, -ENOMEM, "list refs");
	/* Deletions come first, since they may free a name. */
	json_object_foreach (given, name, value)
		if (!json_object_get(sync->base_refs, name) &&
		    !text_equal(name, exchange->worktree->branch) && sync_ref(sync, name, "", fault) < 0)
			return fault->code;
	if (create_together(sync, fault) < 0)
		return fault->code;
	json_object_foreach (sync->base_refs, name, value)
		if (sync_ref(sync, name, json_string_value(value), fault) < 0)
			return fault->code;
	return 0;
}

int publish_sync(struct worktree *worktree, const struct rules *rules, json_t **ret, json_t **ret_forward,
		 struct fault *fault)
{
	AUTO(sync_clear)
	struct sync sync = {
		.rules = rules, .busy = json_object(), .updated = json_object(), .kept = json_object()
	};
	int result = exchange_open(worktree, &sync.exchange, fault);

	if (result < 0)
		return result;
	struct exchange *exchange = sync.exchange;

	lockfiles_recover(worktree);
	if (private_read(worktree, &exchange->job, fault) < 0 ||
	    refs_list(&exchange->private.refs, "refs/remotes/", exchange->job.refs, fault) < 0 ||
	    private_other_heads(worktree, sync.busy, fault) < 0 ||
	    base_refs_list(exchange, true, &sync.base_refs, fault) < 0 || pin_base_refs(&sync, fault) < 0 ||
	    base_refs_copy_shallow(exchange, fault) < 0 || sync_refs(&sync, fault) < 0)
		return fault->code;
	/* Any other HEAD is one that a running job has made since the publish, and is not verified. */
	if (*exchange->job.branch &&
	    text_equal(exchange->job.commit, ref_map_get(sync.base_refs, exchange->job.branch)) &&
	    trusted_follow(exchange, fault) < 0 &&
	    report_set(sync.kept, "HEAD", FAULT_MESSAGE(fault), fault) < 0)
		return fault->code;
	if (exchange_save(exchange, fault) < 0)
		return fault->code;
	json_t *report =
		json_pack("{s:O, s:O, s:O*}", "updated", sync.updated, "kept", sync.kept, "displaced",
			  json_object_size(exchange->displaced) > 0 ? exchange->displaced : NULL);

	if (!report)
		return fault_set(fault, -ENOMEM, "list refs");
	*ret = report;
	*ret_forward = TAKE(sync.forward);
	return 0;
}

int publish_note_forward(struct worktree *worktree, const char *name, const char *commit, struct fault *fault)
{
	AUTO(exchange_close) struct exchange *exchange = NULL;
	char value[REF_VALUE_SIZE];

	if (exchange_open(worktree, &exchange, fault) < 0 ||
	    refs_get(&exchange->private.refs, name, value, fault) < 0)
		return fault->code;
	if (!text_equal(value, commit))
		return 0;
	if (exchange_set(exchange, TABLE_GIVEN, name, commit, fault) < 0 ||
	    note_taken(exchange, name, commit, fault) < 0)
		return fault->code;
	return exchange_save(exchange, fault);
}

/* Whether the job is on the context's branch as it was last exchanged, and trusted git is on that branch too.
 */
static bool shares_branch(struct exchange *exchange, const char *trusted_branch)
{
	const char *branch = exchange->worktree->branch;

	return text_equal(trusted_branch, branch) && text_equal(exchange->job.branch, branch) &&
	       *exchange->job.commit &&
	       text_equal(exchange->job.commit, exchange_get(exchange, TABLE_GIVEN, branch)) &&
	       !is_in_operation(exchange->worktree);
}

int publish_take_in(struct worktree *worktree, struct fault *fault)
{
	AUTO(exchange_close) struct exchange *exchange = NULL;
	char branch[REF_VALUE_SIZE], tip[REF_VALUE_SIZE];

	if (exchange_open(worktree, &exchange, fault) < 0 ||
	    refs_resolve(&exchange->base.refs, ADMIN_PATH(worktree, "HEAD"), branch, tip, fault) < 0)
		return fault->code;
	if (!ref_is_direct(tip) || text_equal(tip, exchange_get(exchange, TABLE_GIVEN, worktree->branch)) ||
	    private_read(worktree, &exchange->job, fault) < 0 || !shares_branch(exchange, branch))
		return 0;
	lockfiles_recover(worktree);
	if (exchange_want(exchange, tip, fault) < 0 || exchange_pin(exchange, fault) < 0 ||
	    base_refs_copy_shallow(exchange, fault) < 0)
		return fault->code;
	int result = fast_forward_index(exchange, tip, fault);

	if (result < 0 && result != -EBUSY && result != -EBADMSG && result != -ENOTSUP)
		return result;
	/* The trusted index is at that commit already, and may have more staged. */
	if (result >= 0 && (exchange_set(exchange, TABLE_GIVEN, branch, tip, fault) < 0 ||
			    exchange_set(exchange, TABLE_TRUSTED, TAKEN_KEY, tip, fault) < 0 ||
			    exchange_set(exchange, TABLE_TRUSTED, "commit", tip, fault) < 0))
		return fault->code;
	return exchange_save(exchange, fault);
}
