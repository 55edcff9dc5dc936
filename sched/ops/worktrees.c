/*
 * A new worktree must never be in a view that lacks its routes: through that view its .git could be
 * replaced. So it is built out of sight, where a checkout job writes its files. Then every view takes the
 * routes, and only then is it put in place.
 */
#include "sched/ops/worktrees.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "fs/context/expiry.h"
#include "fs/context/quota-store.h"
#include "sched/context/prune.h"
#include "sched/context/shields.h"
#include "sched/core/counters.h"
#include "sched/helpers/route-lock.h"
#include "sched/ops/git-task.h"
#include "sched/ops/mounts.h"
#include "sched/ops/repos.h"
#include "sched/steps/checkout-run.h"
#include "worktree/layout.h"
#include "worktree/manifest.h"

#define ROUTES_WAIT_MS 15000

/* An active context runs one at a time, because each first undoes whatever it finds half done. */
struct edit {
	struct git_task git;
	struct lease_user lease;
	void (*start)(struct edit *edit);
	bool has_begun, is_refused;
	json_t *manifest;      /* as the last task left it */
	struct policy *policy; /* as of its last check */
	struct checkout_run run;
	json_t *synced; /* the result of a sync, while its files are written */
	struct loop_timer timer;
	int64_t deadline_us;
};

static json_t *text_member(const char *text)
{
	return text ? jsonx_bytes(text) : NULL;
}

static json_t *request_to_json(const struct node *node, const struct git_request *request)
{
	AUTO(json_decref) json_t *json = git_request_new(node, request->context, request->name);
	json_t *members =
		json_pack("{s:s, s:b, s:b, s:o*, s:o*, s:o*, s:o*, s:o*, s:o*}", "op", request->op, "force",
			  request->force, "carry", request->carry, "source", text_member(request->source),
			  "from", text_member(request->from), "branch", text_member(request->branch),
			  "filter", text_member(request->filter), "sparse", json_deep_copy(request->sparse),
			  "depth", request->depth < 0 ? NULL : json_integer(request->depth));

	if (json_object_update_new(json, members) < 0 || repos_add_access(node->config, json) < 0)
		return NULL;
	return TAKE(json);
}

static int request_take(struct git_task *git, const struct git_request *request, struct fault *fault)
{
	if (!git)
		return fault->code;
	if ((!request->name || repo_check_name(request->name, fault) >= 0) &&
	    git_task_init(git, request_to_json(git->task.node, request), fault) >= 0)
		return 0;
	volume_task_release(&git->task);
	return fault->code;
}

static int call_work(struct volume_task *task)
{
	struct git_task *git = CONTAINER_OF(task, struct git_task, task);

	if (task->context[0])
		context_note_use_by_id(task->node, task->context);
	return git_task_call(git, NULL);
}

int worktrees_call(struct scheduler *scheduler, const struct git_request *request, struct caller *caller,
		   struct fault *fault)
{
	struct git_task *git =
		volume_task_new(sizeof(*git), &scheduler->node, caller, request->context, fault);

	if (request_take(git, request, fault) < 0)
		return fault->code;
	git->may_give_up = !request->context; /* Cloning and fetching can take any time. */
	volume_task_send(&git->task, call_work, git_task_answer);
	return 0;
}

static struct edit *edit_of(struct volume_task *task)
{
	return CONTAINER_OF(task, struct edit, git.task);
}

static int edit_open(struct edit *edit, unsigned flags)
{
	struct volume_task *task = &edit->git.task;
	struct context_state *state = &task->active->state;

	if (volume_task_open(task, flags) < 0 || context_state_check_free(state, &task->fault) < 0)
		return task->fault.code;
	context_note_use(state->context, &task->node->config->context_defaults);
	return context_state_load_worktrees(state, true, &task->fault);
}

/* After the last step, whether it worked or not: leaves nothing half done, and the accounts right. */
static int edit_close(struct edit *edit, int result)
{
	struct context_state *state = &edit->git.task.active->state;
	struct fault fault;

	if (!state->store)
		return result;
	if (context_state_load_worktrees(state, true, &fault) < 0 ||
	    quota_store_recount(state->context, &fault) < 0)
		log_fault(&fault);
	edit->manifest = json_deep_copy(state->manifest);
	return result;
}

static void edit_spread_routes(struct edit *edit)
{
	struct active_context *active = edit->git.task.active;

	if (!edit->manifest)
		return;
	active_context_set_manifest(active, edit->manifest);
	json_decref(TAKE(edit->manifest));
	mounts_refresh(scheduler_of(active->node), active->id);
}

static bool edit_is_busy(const struct lease_user *lease)
{
	const struct edit *edit = CONTAINER_OF(lease, struct edit, lease);

	return edit->has_begun && list_is_empty(&edit->git.task.wait.link);
}

static struct edit *edit_first(const struct active_context *active)
{
	LIST_EACH (user, &active->users, struct lease_user, link) {
		if (user->kind == LEASE_EDIT)
			return CONTAINER_OF(user, struct edit, lease);
	}
	return NULL;
}

bool worktrees_are_edited(const struct active_context *active)
{
	return edit_first(active);
}

static void edit_start_next(struct active_context *active)
{
	struct edit *edit = edit_first(active);

	if (!edit || edit->has_begun)
		return;
	edit->has_begun = true;
	edit->start(edit);
}

static void edit_end(struct volume_task *task)
{
	struct edit *edit = edit_of(task);

	policy_unref(TAKE(edit->policy));
	if (task->status >= 0 && json_array_size(edit->run.warnings) > 0)
		json_object_set(task->result, "warnings", edit->run.warnings);
	json_decref(TAKE(edit->run.warnings));
	json_decref(TAKE(edit->synced));
	edit_spread_routes(edit);
	git_task_answer(task);
	list_remove(&edit->lease.link);
	task->active->others_wrote = true;
	edit_start_next(task->active);
	handover_settle(task->active);
	volume_task_release(task);
}

static void edit_enqueue(struct edit *edit, void (*start)(struct edit *))
{
	struct active_context *active = edit->git.task.active;

	edit->start = start;
	edit->lease = (struct lease_user){ .kind = LEASE_EDIT, .busy = edit_is_busy };
	list_append(&active->users, &edit->lease.link);
	edit_start_next(active);
}

static int edit_submit(struct scheduler *scheduler, const struct git_request *request, struct caller *caller,
		       void (*start)(struct edit *), struct fault *fault)
{
	struct edit *edit =
		volume_task_new_in_lane(sizeof(*edit), &scheduler->contexts, caller, request->context, fault);

	if (!edit || request_take(&edit->git, request, fault) < 0)
		return fault->code;
	edit_enqueue(edit, start);
	return 0;
}

static int edit_take_policy(struct volume_task *task)
{
	struct edit *edit = edit_of(task);

	policy_unref(edit->policy);
	edit->policy = policy_ref(node_policy(task->node));
	return 0;
}

static const char *edit_name(const struct edit *edit)
{
	return json_string_value(json_object_get(edit->git.request, "name"));
}

static void edit_check_out(struct edit *edit, const char *verb, json_t *orders,
			   void (*done)(struct checkout_run *))
{
	struct git_task *git = &edit->git;

	edit->run = (struct checkout_run){ .jobs = &scheduler_of(git->task.node)->jobs,
					   .task = &git->task,
					   .gives_up = git->may_give_up ? &git->gives_up : NULL,
					   .done = done };
	snprintf(edit->run.label, sizeof(edit->run.label), "worktree %s %s %s", verb, git->task.context,
		 edit_name(edit));
	checkout_run_start(&edit->run, orders);
}

static int quota_explain(const struct context *context, struct fault *fault)
{
	counters.worktrees_over_quota++;
	return fault_remedy(fault, "raise it with: workfs context set %s --quota SIZE --inodes N",
			    context->id);
}

static int quota_check(struct context *context, struct fault *fault)
{
	struct usage usage;

	if (quota_store_recount(context, fault) < 0 ||
	    quota_store_read(context->volume, context->id, &usage, fault) < 0)
		return fault->code;
	if (usage.limits.bytes > 0 && usage.bytes > usage.limits.bytes)
		fault_say(fault, -EDQUOT,
			  "with this worktree, context \"%s\" would hold %" PRId64
			  " bytes, and its quota is %" PRId64,
			  context->id, usage.bytes, usage.limits.bytes);
	else if (usage.limits.inodes > 0 && usage.inodes > usage.limits.inodes)
		fault_say(fault, -EDQUOT,
			  "with this worktree, context \"%s\" would hold %" PRId64
			  " inodes, and its quota is %" PRId64,
			  context->id, usage.inodes, usage.limits.inodes);
	else
		return 0;
	return quota_explain(context, fault);
}

static int stage_work(struct volume_task *task)
{
	struct edit *edit = edit_of(task);
	struct context_state *state = &task->active->state;
	struct fault *fault = &task->fault;

	if (edit->is_refused)
		return fault->code;
	edit->git.may_give_up = true;
	if (edit_open(edit, STATE_OPEN_CREATE) < 0 ||
	    context_prepare(state->context, &task->node->config->context_defaults, fault) < 0 ||
	    git_task_call(&edit->git, "worktree.stage") < 0 || quota_check(state->context, fault) < 0 ||
	    context_state_load_worktrees(state, false, fault) < 0)
		return edit_close(edit, fault->code);
	edit->manifest = json_deep_copy(state->manifest);
	return 0;
}

/* The gate has held the checkout to the quota, unless the view is made of bind mounts. */
static int seal_work(struct volume_task *task)
{
	struct edit *edit = edit_of(task);
	struct context_state *state = &task->active->state;
	struct fault *fault = &task->fault;

	if (edit->run.fault.code < 0) {
		*fault = edit->run.fault;
		if (fault->code == -EDQUOT)
			quota_explain(state->context, fault);
		fault_wrap(fault, "add worktree \"%s\"", edit_name(edit));
		return edit_close(edit, fault->code);
	}
	if ((task->node->config->binds && quota_check(state->context, fault) < 0) ||
	    git_task_call(&edit->git, "worktree.seal") < 0 ||
	    context_state_load_worktrees(state, false, fault) < 0)
		return edit_close(edit, fault->code);
	edit->manifest = json_deep_copy(state->manifest);
	return 0;
}

/* The worktree was counted while it was staged. */
static int place_work(struct volume_task *task)
{
	struct edit *edit = edit_of(task);
	struct context_state *state = &task->active->state;
	struct fault *fault = &task->fault;

	edit->git.may_give_up = false;
	if (edit->is_refused ||
	    route_lock_await(state->context, state->manifest, ROUTES_WAIT_MS, fault) < 0 ||
	    git_task_call(&edit->git, "worktree.place") < 0 ||
	    context_state_load_worktrees(state, false, fault) < 0)
		return edit_close(edit, fault->code);
	shields_follow(state, edit->policy);
	edit->manifest = json_deep_copy(state->manifest);
	return 0;
}

/* A job's bind mounts are fixed, so they would not guard the worktree. Later jobs queue behind our step. */
static void add_check_jobs(struct edit *edit)
{
	struct volume_task *task = &edit->git.task;

	edit->is_refused = task->node->config->binds && jobs_check_none(task->active, &task->fault) < 0;
	if (edit->is_refused)
		fault_wrap(&task->fault, "add a worktree with " BIND_SETTING);
}

static void add_await_view(void *data)
{
	struct edit *edit = data;
	struct active_context *active = edit->git.task.active;
	struct fault fault;

	if (active->view_user.view && clock_steady_us() > edit->deadline_us) {
		fault_say(&fault, -ETIMEDOUT, "the view server did not answer, and was killed");
		shared_view_kill(active->view_user.view, &fault);
	}
	if (active->view_user.view && !view_link_is_settled(active->view_user.view->link)) {
		loop_timer_start(&edit->timer, active->node->loop, 1, add_await_view, edit);
		return;
	}
	add_check_jobs(edit);
	volume_task_run(&edit->git.task, place_work, edit_end);
}

static void seal_done(struct volume_task *task)
{
	struct edit *edit = edit_of(task);

	if (task->status < 0) {
		edit_end(task);
		return;
	}
	edit_spread_routes(edit);
	edit->deadline_us = clock_steady_us() + ROUTES_WAIT_MS * INT64_C(1000);
	add_await_view(edit);
}

static void add_on_checkout(struct checkout_run *run)
{
	volume_task_run(&CONTAINER_OF(run, struct edit, run)->git.task, seal_work, seal_done);
}

static void stage_done(struct volume_task *task)
{
	struct edit *edit = edit_of(task);

	if (task->status < 0) {
		edit_end(task);
		return;
	}
	edit_spread_routes(edit);
	edit_check_out(edit, "add", json_object_get(task->result, "orders"), add_on_checkout);
}

static void add_start(struct edit *edit)
{
	add_check_jobs(edit);
	edit->git.task.check = edit_take_policy;
	edit->git.task.follows_lease = true;
	volume_task_need_lease(&edit->git.task, STATE_OPEN_CREATE, false);
	volume_task_run(&edit->git.task, stage_work, stage_done);
}

int worktrees_add(struct scheduler *scheduler, const struct git_request *request, struct caller *caller,
		  struct fault *fault)
{
	return edit_submit(scheduler, request, caller, add_start, fault);
}

static int edit_add_rules(struct edit *edit, const json_t *manifest)
{
	struct volume_task *task = &edit->git.task;
	json_t *rules = policy_file_rules(edit->policy, task->node->volume->path, task->context,
					  manifest_former_ids(manifest));

	if (json_object_set_new(edit->git.request, "rules", rules) < 0)
		return fault_set(&task->fault, -ENOMEM, "list the file rules");
	return 0;
}

/* Adds what became of the branch to the result, which is otherwise as of now. */
static int sync_merge(struct edit *edit, const json_t *forward)
{
	struct volume_task *task = &edit->git.task;
	const struct fault *refusal = &edit->run.fault;
	json_t *report = json_object_get(edit->synced, "sync");
	json_t *displaced = json_object_get(task->result, "displaced");
	json_t *value = refusal->code < 0 ? jsonx_string(FAULT_MESSAGE(refusal))
					  : json_incref(json_object_get(forward, "commit"));
	int r = json_object_set_new(json_object_get(report, refusal->code < 0 ? "kept" : "updated"),
				    json_string_value(json_object_get(forward, "name")), value);

	if (displaced)
		r |= json_object_set(report, "displaced", displaced);
	json_object_del(task->result, "displaced");
	json_object_del(edit->synced, "forward");
	if (r < 0 || json_object_update_missing(task->result, edit->synced) < 0)
		return fault_set(&task->fault, -ENOMEM, "describe the sync");
	return 0;
}

static int synced_work(struct volume_task *task)
{
	struct edit *edit = edit_of(task);
	json_t *forward = json_object_get(edit->synced, "forward");

	shields_follow(&task->active->state, edit->policy);
	json_object_del(forward, "orders");
	if (json_object_set(edit->git.request, "forward", forward) < 0)
		return fault_set(&task->fault, -ENOMEM, "call the git helper");
	return git_task_call(&edit->git, "worktree.synced") < 0 ? task->fault.code
								: sync_merge(edit, forward);
}

static void sync_on_checkout(struct checkout_run *run)
{
	volume_task_run(&CONTAINER_OF(run, struct edit, run)->git.task, synced_work, edit_end);
}

static void sync_done(struct volume_task *task)
{
	struct edit *edit = edit_of(task);
	json_t *orders;

	if (!edit->synced)
		edit->synced = TAKE(task->result);
	orders = json_object_get(json_object_get(edit->synced, "forward"), "orders");
	if (task->status >= 0 && orders) {
		edit_check_out(edit, "sync", orders, sync_on_checkout);
		return;
	}
	task->result = TAKE(edit->synced);
	edit_end(task);
}

static int sync_work(struct volume_task *task)
{
	struct edit *edit = edit_of(task);

	if (edit_open(edit, 0) < 0)
		return task->fault.code;
	if (edit->synced)
		return 0;
	return edit_add_rules(edit, task->active->state.manifest) ?: git_task_call(&edit->git, NULL);
}

static void sync_start(struct edit *edit)
{
	edit->git.task.follows_lease = true;
	volume_task_need_lease(&edit->git.task, 0, false);
	volume_task_run(&edit->git.task, sync_work, sync_done);
}

static int unleased_work(struct volume_task *task)
{
	AUTO(context_close) struct context *context = NULL;
	AUTO(json_decref) json_t *manifest = NULL;

	if (context_open(task->node->volume, task->context, &context, &task->fault) < 0 ||
	    manifest_read(context, &manifest, &task->fault) < 0 ||
	    edit_add_rules(edit_of(task), manifest) < 0)
		return task->fault.code;
	return call_work(task);
}

/* Only files need the lease. */
static void unleased_done(struct volume_task *task)
{
	struct edit *edit = edit_of(task);
	struct active_contexts *contexts = &scheduler_of(task->node)->contexts;

	if (task->status >= 0 && json_object_get(task->result, "forward")) {
		task->status = active_context_take(contexts, task->context, &task->active, &task->fault);
		if (task->status >= 0) {
			edit->synced = TAKE(task->result);
			task->holds++;
			edit_enqueue(edit, sync_start);
			return;
		}
	}
	policy_unref(TAKE(edit->policy));
	git_task_answer(task);
}

int worktrees_sync(struct scheduler *scheduler, const struct git_request *request, struct caller *caller,
		   struct fault *fault)
{
	struct node *node = &scheduler->node;
	bool is_exclusive = node->config->is_exclusive;
	struct edit *edit = is_exclusive
				    ? volume_task_new_in_lane(sizeof(*edit), &scheduler->contexts, caller,
							      request->context, fault)
				    : volume_task_new(sizeof(*edit), node, caller, request->context, fault);

	if (!edit || request_take(&edit->git, request, fault) < 0)
		return fault->code;
	edit->git.task.check = edit_take_policy;
	if (is_exclusive)
		edit_enqueue(edit, sync_start);
	else
		volume_task_send(&edit->git.task, unleased_work, unleased_done);
	return 0;
}

static int remove_work(struct volume_task *task)
{
	struct edit *edit = edit_of(task);

	if (edit_open(edit, 0) < 0 || edit_add_rules(edit, task->active->state.manifest) < 0)
		return task->fault.code;
	return edit_close(edit, git_task_call(&edit->git, "worktree.remove"));
}

/* A job that is submitted after this queues behind it in the lane. */
static int remove_check(struct volume_task *task)
{
	edit_take_policy(task);
	return jobs_check_none(task->active, &task->fault);
}

static void remove_start(struct edit *edit)
{
	edit->git.task.check = remove_check;
	edit->git.task.makes_room = true;
	volume_task_need_lease(&edit->git.task, 0, true);
	volume_task_run(&edit->git.task, remove_work, edit_end);
}

int worktrees_remove(struct scheduler *scheduler, const struct git_request *request, struct caller *caller,
		     struct fault *fault)
{
	return edit_submit(scheduler, request, caller, remove_start, fault);
}
