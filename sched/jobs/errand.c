#include "sched/jobs/errand.h"

#include <stdio.h>

#include "sched/jobs/seat.h"

void *errand_new(size_t size, struct scheduler *scheduler, struct caller *caller, const char *context,
		 struct fault *fault)
{
	struct errand *errand;

	if (context && context_check_id(context, fault) < 0)
		return NULL;
	errand = calloc(1, size);
	if (!errand) {
		fault_set(fault, -ENOMEM, "take the request");
		return NULL;
	}
	errand->scheduler = scheduler;
	errand->caller = caller;
	errand->holds = 1;
	snprintf(errand->context, sizeof(errand->context), "%s", context ? context : "");
	return errand;
}

void *errand_new_seated(size_t size, struct scheduler *scheduler, struct caller *caller, const char *context,
			struct fault *fault)
{
	AUTO(free) struct errand *errand = errand_new(size, scheduler, caller, context, fault);

	if (!errand || seat_take(scheduler, context, &errand->seat, fault) < 0)
		return NULL;
	return TAKE(errand);
}

void errand_answer(struct errand *errand)
{
	if (!errand->caller)
		return;
	if (errand->status < 0)
		caller_fail(errand->caller, &errand->fault);
	else
		caller_reply(errand->caller, TAKE(errand->result));
}

static void errand_on_work(struct task *task)
{
	struct errand *errand = CONTAINER_OF(task, struct errand, task);

	errand->status = errand->work(errand);
	if (errand->status == -EREMOTE && errand->seat && !errand->skips_lane)
		errand->holder = errand->seat->records.holder;
}

void errand_release(struct errand *errand)
{
	if (--errand->holds > 0)
		return;
	if (errand->seat)
		seat_release(errand->seat);
	json_decref(errand->result);
	free(errand);
}

static void errand_finish(struct errand *errand)
{
	errand->done(errand);
	errand_release(errand);
}

static void errand_resume(struct lease_wait *wait, const struct fault *fault)
{
	struct errand *errand = CONTAINER_OF(wait, struct errand, wait);

	if (fault) {
		errand->fault = *fault;
		errand->status = fault->code;
		errand_finish(errand);
	} else {
		errand_send(errand, errand->work, errand->done);
	}
}

void errand_need_lease(struct errand *errand, unsigned open_flags, bool if_idle)
{
	errand->wait = (struct lease_wait){
		.caller = errand->caller,
		.open_flags = open_flags,
		.if_idle = if_idle,
		.resume = errand_resume,
	};
}

static void errand_on_done(struct task *task)
{
	struct errand *errand = CONTAINER_OF(task, struct errand, task);

	if (errand->status == -EREMOTE && errand->wait.resume && !errand->scheduler->stopping)
		handover_wait(errand->seat, &errand->wait);
	else
		errand_finish(errand);
}

void errand_run(struct errand *errand, int (*work)(struct errand *), void (*done)(struct errand *))
{
	errand->holds++;
	errand->work = work;
	errand->done = done;
	errand->task = (struct task){ .work = errand_on_work, .done = errand_on_done };
	task_submit(errand->scheduler->workers,
		    errand->seat && !errand->skips_lane ? &errand->seat->lane : NULL, &errand->task);
}

void errand_send(struct errand *errand, int (*work)(struct errand *), void (*done)(struct errand *))
{
	errand_run(errand, work, done ? done : errand_answer);
	errand_release(errand);
}

int errand_start(struct scheduler *scheduler, struct caller *caller, const char *context,
		 int (*work)(struct errand *), struct fault *fault)
{
	struct errand *errand = errand_new(sizeof(*errand), scheduler, caller, context, fault);

	if (!errand)
		return fault->code;
	errand_send(errand, work, NULL);
	return 0;
}
