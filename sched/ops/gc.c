#include "sched/ops/gc.h"

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "fs/history/prune.h"
#include "fs/volume/reserve.h"
#include "sched/context/prune.h"
#include "sched/context/volume-task.h"
#include "sched/ops/contexts.h"

#define FIRST_RUN_MS 60000
#define MINUTE_MS 60000
#define LOCK_RETRY_MS 20
#define SCAN_STEP 256

struct run {
	struct volume_task task; /* without a caller, it is the timer's */
	bool is_dry_run;
	json_t *names, *unsettled, *due, *packed, *removed, *kept, *errors;
	size_t next_name, next_due, purge_count;
	int lock_fd;
	int64_t lock_deadline_us;
	struct loop_timer timer;
};

static struct run *run_of(struct volume_task *task)
{
	return CONTAINER_OF(task, struct run, task);
}

static const char *verdict_name(enum verdict verdict)
{
	static const char *const names[] = {
		[VERDICT_DUE] = "expired",           [VERDICT_GONE] = "gone",
		[VERDICT_RECENT] = "recent",         [VERDICT_FOREVER] = "never_expires",
		[VERDICT_PACKED] = "packed",         [VERDICT_PURGE] = "purged",
		[VERDICT_UNREADABLE] = "unreadable", [VERDICT_NOT_CONTEXT] = "not_a_context",
	};

	return names[verdict];
}

static void run_note(json_t *list, const char *id, const char *why, const struct fault *reason)
{
	json_array_append_new(list, json_pack("{s:s, s:s, s:o}", "context_id", id, "why", why, "reason",
					      jsonx_string(FAULT_MESSAGE(reason))));
}

static void run_note_error(struct run *run, const struct fault *fault)
{
	log_fault(fault);
	json_array_append_new(run->errors, jsonx_string(FAULT_MESSAGE(fault)));
}

/* The timer's run has nobody to tell what it kept. */
static void run_keep(struct run *run, const char *id, const char *why, const struct fault *reason)
{
	if (run->task.caller)
		run_note(run->kept, id, why, reason);
}

static void run_step(struct run *run, int (*work)(struct volume_task *), void (*done)(struct volume_task *))
{
	if (!run->task.caller)
		scheduler_of(run->task.node)->gc.timed_task_pending = true;
	volume_task_run(&run->task, work, done);
}

static void gc_on_timer(void *data);

static void gc_schedule(struct scheduler *scheduler, int64_t delay_ms)
{
	if (delay_ms > 0 && !scheduler->node.stopping)
		loop_timer_start(&scheduler->gc.timer, scheduler->node.loop, delay_ms, gc_on_timer,
				 scheduler);
}

static void run_end(struct volume_task *task)
{
	struct scheduler *scheduler = scheduler_of(task->node);
	struct run *run = run_of(task);

	if (!task->caller) {
		scheduler->gc.timed_task_pending = false;
		gc_schedule(scheduler, scheduler->node.config->gc_interval_ms);
	}
	if (run->next_name < json_array_size(run->names) || run->next_due < json_array_size(run->due))
		json_array_append_new(run->errors, json_string("the daemon was stopped before gc had ended"));
	task->result =
		json_pack("{s:b, s:o, s:o, s:o, s:o}", "dry_run", run->is_dry_run, "packed", run->packed,
			  "removed", run->removed, "kept", run->kept, "errors", run->errors);
	volume_task_answer(task);
	json_decref(run->names);
	json_decref(run->unsettled);
	json_decref(run->due);
	scheduler->gc.runs--;
	volume_task_release(task);
}

static int unlock_work(struct volume_task *task)
{
	expiry_unlock(&run_of(task)->lock_fd);
	return 0;
}

static void run_take_outcome(struct run *run, const struct expiry_outcome *outcome)
{
	const char *id = json_string_value(json_array_get(run->due, run->next_due++));
	const struct expiry *expiry = &outcome->expiry;
	bool is_purge = expiry->verdict == VERDICT_PURGE;

	if (outcome->is_error)
		run_note_error(run, &outcome->fault);
	if (expiry->is_done && !run->is_dry_run)
		log_line("%s context \"%s\": %s", is_purge ? "removed" : "packed", id, expiry->reason.text);
	if (expiry->is_done)
		run_note(is_purge ? run->removed : run->packed, id, verdict_name(expiry->verdict),
			 &expiry->reason);
	else if (outcome->obstacle)
		run_keep(run, id, outcome->obstacle, &outcome->fault);
	else if (expiry->verdict != VERDICT_GONE)
		run_keep(run, id, verdict_name(expiry->verdict), &expiry->reason);
}

static void run_expire_next(void *data);

static void run_on_outcome(void *data, const struct expiry_outcome *outcome)
{
	struct run *run = data;

	run_take_outcome(run, outcome);
	loop_timer_start(&run->timer, run->task.node->loop, 0, run_expire_next, run);
}

static void run_expire_next(void *data)
{
	struct run *run = data;
	const char *id = json_string_value(json_array_get(run->due, run->next_due));

	if (id && !run->task.node->stopping)
		contexts_expire(scheduler_of(run->task.node), id, run->is_dry_run, run_on_outcome, run);
	else
		run_step(run, unlock_work, run_end);
}

static int lock_work(struct volume_task *task)
{
	run_of(task)->lock_fd = expiry_try_lock(task->node->volume);
	return 0;
}

static void run_lock(void *data);

/* A node that is frozen with the lock must not end expiry for all. */
static void lock_done(struct volume_task *task)
{
	struct scheduler *scheduler = scheduler_of(task->node);
	struct run *run = run_of(task);

	if (!task->caller)
		scheduler->gc.timed_task_pending = false;
	if (run->lock_fd == -EWOULDBLOCK && !scheduler->node.stopping &&
	    clock_steady_us() < run->lock_deadline_us)
		loop_timer_start(&run->timer, scheduler->node.loop, LOCK_RETRY_MS, run_lock, run);
	else
		run_expire_next(run);
}

static void run_lock(void *data)
{
	run_step(data, lock_work, lock_done);
}

static int scan_work(struct volume_task *task)
{
	const struct node *node = task->node;
	struct run *run = run_of(task);

	for (int i = 0; i < SCAN_STEP && run->next_name < json_array_size(run->names); i++) {
		json_t *name = json_array_get(run->names, run->next_name++);
		struct expiry expiry = { .purge_days = node->config->purge_days };
		enum verdict verdict = expiry_judge(node->volume, json_string_value(name), &expiry);

		if (!run->is_dry_run && history_sweep(node->volume, json_string_value(name), 0) == -EBUSY)
			json_array_append(run->unsettled, name);
		/* A purge makes room, which packing needs. */
		if (verdict == VERDICT_PURGE)
			json_array_insert(run->due, run->purge_count++, name);
		else if (verdict == VERDICT_DUE)
			json_array_append(run->due, name);
		else if (verdict != VERDICT_GONE)
			run_keep(run, json_string_value(name), verdict_name(verdict), &expiry.reason);
	}
	return 0;
}

static void scan_done(struct volume_task *task)
{
	struct run *run = run_of(task);
	bool goes_on = task->status >= 0 && !task->node->stopping;

	for (size_t i = 0; goes_on && i < json_array_size(run->unsettled); i++)
		files_settle(scheduler_of(task->node)->files,
			     json_string_value(json_array_get(run->unsettled, i)));
	json_array_clear(run->unsettled);
	run->lock_deadline_us = clock_steady_us() + task->node->config->lease_timeout_ms * 1000;
	if (goes_on && run->next_name < json_array_size(run->names))
		run_step(run, scan_work, scan_done);
	else if (!goes_on || json_array_size(run->due) == 0)
		run_end(task);
	else if (run->is_dry_run)
		run_expire_next(run);
	else
		run_lock(run);
}

static int list_work(struct volume_task *task)
{
	struct volume *volume = task->node->volume;
	struct run *run = run_of(task);
	int r;

	if (!run->is_dry_run && volume_sweep(volume, &task->fault) < 0)
		run_note_error(run, &task->fault);
	if (!run->is_dry_run && mail_sweep(volume, &task->fault) < 0)
		run_note_error(run, &task->fault);
	r = expiry_list(volume, &run->names, &task->fault);
	if (r < 0)
		log_fault(&task->fault);
	return r;
}

int gc_run(struct scheduler *scheduler, bool is_dry_run, struct caller *caller, struct fault *fault)
{
	struct run *run = volume_task_new(sizeof(*run), &scheduler->node, caller, NULL, fault);

	if (!run)
		return fault->code;
	run->is_dry_run = is_dry_run;
	run->lock_fd = -1;
	run->unsettled = json_array();
	run->due = json_array();
	run->packed = json_array();
	run->removed = json_array();
	run->kept = json_array();
	run->errors = json_array();
	scheduler->gc.runs++;
	run_step(run, list_work, scan_done);
	return 0;
}

static void gc_on_timer(void *data)
{
	struct scheduler *scheduler = data;
	struct fault fault;

	if (gc_run(scheduler, false, NULL, &fault) < 0) {
		log_fault(&fault);
		gc_schedule(scheduler, scheduler->node.config->gc_interval_ms);
	}
}

static int clock_work(struct volume_task *task)
{
	volume_follow_clock(task->node->volume);
	reserve_fill(task->node->volume);
	prune_record_clock(task->node->volume, task->node->config);
	return 0;
}

static void clock_done(struct volume_task *task)
{
	scheduler_of(task->node)->gc.reads_clock = false;
}

static void gc_every_minute(void *data)
{
	struct scheduler *scheduler = data;
	struct fault fault;
	struct volume_task *task =
		scheduler->gc.reads_clock
			? NULL
			: volume_task_new(sizeof(*task), &scheduler->node, NULL, NULL, &fault);

	if (task) {
		scheduler->gc.reads_clock = true;
		volume_task_send(task, clock_work, clock_done);
	}
	active_contexts_note_use(&scheduler->contexts);
	loop_timer_start(&scheduler->gc.minute_timer, scheduler->node.loop, MINUTE_MS, gc_every_minute,
			 scheduler);
}

/* The first run comes before a daemon that was started on demand would leave. */
void gc_start_timers(struct scheduler *scheduler)
{
	const struct config *config = scheduler->node.config;
	int64_t delay_ms = config->daemon_idle_ms / 2 + 1;

	if (delay_ms > FIRST_RUN_MS)
		delay_ms = FIRST_RUN_MS;
	gc_schedule(scheduler, delay_ms < config->gc_interval_ms ? delay_ms : config->gc_interval_ms);
	gc_every_minute(scheduler);
}

void gc_stop_timers(struct scheduler *scheduler)
{
	loop_timer_stop(&scheduler->gc.timer);
	loop_timer_stop(&scheduler->gc.minute_timer);
}
