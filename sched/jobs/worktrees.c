/*
 * A new worktree must never be in a view that lacks its routes: through that view its .git could be
 * replaced. So it is built out of sight, then every view takes the routes, and only then is it put in place.
 */
#include "sched/jobs/worktrees.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "fs/volume/expiry.h"
#include "fs/volume/ledger.h"
#include "sched/jobs/counters.h"
#include "sched/jobs/git-errand.h"
#include "sched/jobs/job.h"
#include "sched/jobs/mounts.h"
#include "sched/jobs/route-lock.h"
#include "sched/jobs/upkeep.h"
#include "worktree/layout.h"

#define ROUTES_WAIT_MS 15000

/* A seat runs one at a time, because each first undoes whatever it finds half done. */
struct edit {
	struct git_errand git;
	struct list link;
	void (*start)(struct edit *edit);
	unsigned open_flags;
	bool is_refused;
	json_t *manifest; /* as the last task left it */
	struct loop_timer timer;
	int64_t deadline_us;
};

static json_t *request_to_json(const struct scheduler *scheduler, const struct git_request *request)
{
	AUTO(json_decref) json_t *json = git_request_new(scheduler, request->context, request->name);

	if (!json || json_object_set_new(json, "op", json_string(request->op)) < 0 ||
	    json_object_set_new(json, "force", json_boolean(request->force)) < 0 ||
	    (request->source && json_object_set_new(json, "source", jsonx_bytes(request->source)) < 0) ||
	    (request->from && json_object_set_new(json, "from", jsonx_bytes(request->from)) < 0))
		return NULL;
	return TAKE(json);
}

static int request_take(struct git_errand *git, const struct git_request *request, struct fault *fault)
{
	if (!git)
		return fault->code;
	if ((!request->name || repo_check_name(request->name, fault) >= 0) &&
	    git_errand_init(git, request_to_json(git->errand.scheduler, request), fault) >= 0)
		return 0;
	errand_release(&git->errand);
	return fault->code;
}

static int call_work(struct errand *errand)
{
	struct git_errand *git = CONTAINER_OF(errand, struct git_errand, errand);

	if (errand->context[0])
		upkeep_note_use(errand->scheduler, errand->context);
	return git_errand_call(git, NULL);
}

int worktrees_call(struct scheduler *scheduler, const struct git_request *request, struct caller *caller,
		   struct fault *fault)
{
	struct git_errand *git = errand_new(sizeof(*git), scheduler, caller, request->context, fault);

	if (request_take(git, request, fault) < 0)
		return fault->code;
	git->may_give_up = !request->context; /* Cloning and fetching can take any time. */
	errand_send(&git->errand, call_work, git_errand_answer);
	return 0;
}

static struct edit *edit_of(struct errand *errand)
{
	return CONTAINER_OF(errand, struct edit, git.errand);
}

static int edit_open(struct edit *edit, unsigned flags)
{
	struct errand *errand = &edit->git.errand;
	struct records *records = &errand->seat->records;

	if (records_open(records, edit->open_flags | flags, &errand->fault) < 0 ||
	    records_check_free(records, &errand->fault) < 0)
		return errand->fault.code;
	context_note_use(records->context, &errand->scheduler->context_defaults);
	return records_load_worktrees(records, true, &errand->fault);
}

/* After the last step, whether it worked or not: leaves nothing half done, and the accounts right. */
static int edit_close(struct edit *edit, int result)
{
	struct records *records = &edit->git.errand.seat->records;
	struct fault fault;

	if (!records->store)
		return result;
	if (records_load_worktrees(records, true, &fault) < 0 || ledger_recount(records->context, &fault) < 0)
		log_fault(&fault);
	edit->manifest = json_deep_copy(records->manifest);
	return result;
}

static void edit_spread_routes(struct edit *edit)
{
	struct seat *seat = edit->git.errand.seat;

	if (!edit->manifest)
		return;
	seat_set_manifest(seat, edit->manifest);
	json_decref(TAKE(edit->manifest));
	mounts_refresh(seat->scheduler, seat->id);
}

bool worktrees_hold_lease(const struct seat *seat)
{
	const struct edit *edit = LIST_FRONT(&seat->edits, struct edit, link);

	return edit && list_is_empty(&edit->git.errand.wait.link);
}

static void edit_start_next(struct seat *seat)
{
	struct edit *edit = LIST_FRONT(&seat->edits, struct edit, link);

	if (!edit)
		return;
	edit->open_flags = seat_renew_flag(seat);
	edit->start(edit);
}

static void edit_end(struct errand *errand)
{
	struct edit *edit = edit_of(errand);

	edit_spread_routes(edit);
	git_errand_answer(errand);
	list_remove(&edit->link);
	errand->seat->others_wrote = true;
	edit_start_next(errand->seat);
	handover_settle(errand->seat);
	errand_release(errand);
}

static int edit_submit(struct scheduler *scheduler, const struct git_request *request, struct caller *caller,
		       void (*start)(struct edit *), struct fault *fault)
{
	struct edit *edit = errand_new_seated(sizeof(*edit), scheduler, caller, request->context, fault);
	struct seat *seat;
	bool is_first;

	if (!edit || request_take(&edit->git, request, fault) < 0)
		return fault->code;
	seat = edit->git.errand.seat;
	is_first = list_is_empty(&seat->edits);
	edit->start = start;
	list_append(&seat->edits, &edit->link);
	if (is_first)
		edit_start_next(seat);
	return 0;
}

static int quota_check(struct context *context, struct fault *fault)
{
	struct usage usage;

	if (ledger_recount(context, fault) < 0 ||
	    ledger_read(context->volume, context->id, &usage, fault) < 0)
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
	counters.worktrees_over_quota++;
	return fault_remedy(fault, "raise it with: workfs context set %s --quota SIZE --inodes N",
			    context->id);
}

static int stage_work(struct errand *errand)
{
	struct edit *edit = edit_of(errand);
	struct records *records = &errand->seat->records;
	struct fault *fault = &errand->fault;

	if (edit->is_refused)
		return fault->code;
	edit->git.may_give_up = true;
	if (edit_open(edit, RECORDS_CREATE) < 0 ||
	    context_prepare(records->context, &errand->scheduler->context_defaults, fault) < 0 ||
	    git_errand_call(&edit->git, "worktree.stage") < 0 || quota_check(records->context, fault) < 0 ||
	    records_load_worktrees(records, false, fault) < 0)
		return edit_close(edit, fault->code);
	edit->manifest = json_deep_copy(records->manifest);
	return 0;
}

/* The worktree was counted while it was staged. */
static int place_work(struct errand *errand)
{
	struct edit *edit = edit_of(errand);
	struct records *records = &errand->seat->records;
	struct fault *fault = &errand->fault;

	edit->git.may_give_up = false;
	if (edit->is_refused ||
	    route_lock_await(records->context, records->manifest, ROUTES_WAIT_MS, fault) < 0 ||
	    git_errand_call(&edit->git, "worktree.place") < 0 ||
	    records_load_worktrees(records, false, fault) < 0)
		return edit_close(edit, fault->code);
	edit->manifest = json_deep_copy(records->manifest);
	return 0;
}

/* A job's bind mounts are fixed, so they would not guard the worktree. Later jobs queue behind our step. */
static void add_check_jobs(struct edit *edit)
{
	struct errand *errand = &edit->git.errand;

	edit->is_refused = errand->scheduler->options.config->binds &&
			   seat_check_no_job(errand->seat, &errand->fault) < 0;
	if (edit->is_refused)
		fault_wrap(&errand->fault, "add a worktree with " BIND_SETTING);
}

static void add_await_view(void *data)
{
	struct edit *edit = data;
	struct seat *seat = edit->git.errand.seat;

	if (clock_steady_us() > edit->deadline_us)
		seat_abort_view(seat);
	if (seat->view && !view_link_is_routed(seat->view)) {
		loop_timer_start(&edit->timer, seat->scheduler->options.loop, 1, add_await_view, edit);
		return;
	}
	add_check_jobs(edit);
	errand_run(&edit->git.errand, place_work, edit_end);
}

static void stage_done(struct errand *errand)
{
	struct edit *edit = edit_of(errand);

	if (errand->status < 0) {
		edit_end(errand);
		return;
	}
	edit_spread_routes(edit);
	edit->deadline_us = clock_steady_us() + ROUTES_WAIT_MS * INT64_C(1000);
	add_await_view(edit);
}

static void add_start(struct edit *edit)
{
	add_check_jobs(edit);
	errand_need_lease(&edit->git.errand, RECORDS_CREATE, false);
	errand_run(&edit->git.errand, stage_work, stage_done);
}

int worktrees_add(struct scheduler *scheduler, const struct git_request *request, struct caller *caller,
		  struct fault *fault)
{
	return edit_submit(scheduler, request, caller, add_start, fault);
}

static int sync_work(struct errand *errand)
{
	struct edit *edit = edit_of(errand);

	return edit_open(edit, 0) < 0 ? errand->fault.code : git_errand_call(&edit->git, NULL);
}

static void sync_start(struct edit *edit)
{
	errand_need_lease(&edit->git.errand, 0, false);
	errand_run(&edit->git.errand, sync_work, edit_end);
}

int worktrees_sync(struct scheduler *scheduler, const struct git_request *request, struct caller *caller,
		   struct fault *fault)
{
	if (scheduler->options.config->is_exclusive)
		return edit_submit(scheduler, request, caller, sync_start, fault);
	return worktrees_call(scheduler, request, caller, fault);
}

static int remove_work(struct errand *errand)
{
	struct edit *edit = edit_of(errand);

	if (edit->is_refused || edit_open(edit, 0) < 0)
		return errand->fault.code;
	return edit_close(edit, git_errand_call(&edit->git, "worktree.remove"));
}

static int remove_add_rules(struct edit *edit)
{
	struct errand *errand = &edit->git.errand;
	json_t *rules = policy_file_rules(scheduler_policy(errand->scheduler),
					  errand->scheduler->options.volume->path, errand->context);

	if (json_object_set_new(edit->git.request, "rules", rules) < 0)
		return fault_set(&errand->fault, -ENOMEM, "list the file rules");
	return 0;
}

static void remove_start(struct edit *edit);

/* A job may have come while it waited for the lease. */
static void remove_resume(struct lease_wait *wait, const struct fault *fault)
{
	struct errand *errand = CONTAINER_OF(wait, struct errand, wait);

	if (fault) {
		errand->fault = *fault;
		errand->status = fault->code;
		edit_end(errand);
	} else {
		remove_start(edit_of(errand));
	}
	errand_release(errand);
}

/* A job that is submitted after this queues behind it in the lane. */
static void remove_start(struct edit *edit)
{
	struct errand *errand = &edit->git.errand;

	edit->is_refused = seat_check_no_job(errand->seat, &errand->fault) < 0 || remove_add_rules(edit) < 0;
	errand_need_lease(errand, 0, true);
	errand->wait.resume = remove_resume;
	errand_run(errand, remove_work, edit_end);
}

int worktrees_remove(struct scheduler *scheduler, const struct git_request *request, struct caller *caller,
		     struct fault *fault)
{
	return edit_submit(scheduler, request, caller, remove_start, fault);
}
