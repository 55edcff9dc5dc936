/*
 * Revoking marks the stored grant, has the lease's holder sweep until no job holds it, and then removes it.
 *
 * A job reads its grants in the context's lane, and a sweep passes through that lane after the mark is
 * durable. So each job has either read the mark, or is there for the sweep to find.
 */
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "fs/volume/grant-table.h"
#include "sched/audit/audit.h"
#include "sched/jobs/errand.h"
#include "sched/jobs/forward.h"
#include "sched/jobs/grants.h"
#include "sched/jobs/job.h"

#define SWEEP_AGAIN_MS 50
#define ENDING_WAIT_MS 60000 /* beyond the stragglers' grace */

struct sweep {
	struct errand errand;
	unsigned open_flags;
	char id[GRANT_ID_SIZE];
};

struct revocation {
	struct errand errand;
	struct caller sweeper;
	char id[GRANT_ID_SIZE];
	struct grant_author author;
	int64_t deadline_us;
	bool was_marked;
};

/* An uncertain job's processes may live on, on a node that is cut off. */
static int sweep_work(struct errand *errand)
{
	const struct sweep *sweep = CONTAINER_OF(errand, struct sweep, errand);
	struct records *records = &errand->seat->records;
	struct fault hindrance;
	int64_t cursor = 0;

	if (records_open(records, sweep->open_flags, &errand->fault) < 0)
		return errand->fault.code;
	if (!records->is_reserved || records_check_free(records, &hindrance) >= 0)
		return 0;
	for (;;) {
		AUTO(receipt_free) struct receipt *receipt = NULL;
		int r = store_next(records->store, STORE_UNSETTLED, &cursor, &receipt, &errand->fault);

		if (r <= 0)
			return r;
		/* An unfinished job is live here, unless a receipt could not be stored. */
		if (!job_state_is_final(receipt->state) && hindrance.code == -EBUSY)
			continue;
		if (receipt->witness && grants_find(receipt->grants, sweep->id, NULL))
			return fault_say(&errand->fault, -EBUSY,
					 "job %s holds it, and its processes may live", receipt->id);
	}
}

static void sweep_done(struct errand *errand)
{
	const struct sweep *sweep = CONTAINER_OF(errand, struct sweep, errand);

	if (errand->status == -EREMOTE) {
		forward_send(errand->scheduler, &errand->holder,
			     json_pack("{s:s, s:s, s:s}", "op", "sweep", "context", errand->context, "grant",
				       sweep->id),
			     errand->caller);
		return;
	}
	errand->result = json_array();
	LIST_EACH (job, &errand->seat->jobs, struct job, link) {
		if (job_grants_revoke(job, sweep->id) &&
		    json_array_append_new(errand->result, json_string(job->id)) < 0)
			errand->status = fault_set(&errand->fault, -ENOMEM, "list the jobs");
	}
	errand_answer(errand);
}

int grants_sweep(struct scheduler *scheduler, const char *context, const char *id, struct caller *caller,
		 struct fault *fault)
{
	struct sweep *sweep = errand_new_seated(sizeof(*sweep), scheduler, caller, context, fault);

	if (!sweep)
		return fault->code;
	sweep->open_flags = seat_renew_flag(sweep->errand.seat);
	snprintf(sweep->id, sizeof(sweep->id), "%s", id);
	errand_send(&sweep->errand, sweep_work, sweep_done);
	return 0;
}

static int explain_no_grant(const char *context, const char *id, struct fault *fault)
{
	fault_say(fault, -ENOENT, "context \"%s\" has no grant \"%.64s\"", context, id);
	return fault_remedy(fault, "see: workfs grant list %s", context);
}

struct editing {
	struct revocation *revocation;
	const struct context *context;
};

static int mark_edit(json_t *grants, void *data, struct fault *fault)
{
	const struct editing *editing = data;
	struct errand *errand = &editing->revocation->errand;
	char now[CLOCK_TEXT_SIZE];
	json_t *grant;

	if (grants_check(editing->context, grants, fault) < 0)
		return fault->code;
	grant = grants_find(grants, editing->revocation->id, NULL);
	if (!grant)
		return explain_no_grant(errand->context, editing->revocation->id, fault);
	editing->revocation->was_marked = grant_is_revoked(grant);
	if (!grant_is_revoked(grant))
		json_object_set_new(grant, "revoked_at", json_string(clock_format(clock_wall_us(), now)));
	errand->result = grant_describe(errand->context, grant);
	if (!grant_is_revoked(grant) || json_object_set_new(errand->result, "jobs", json_array()) < 0)
		return fault_set(fault, -ENOMEM, "revoke the grant");
	return 0;
}

static int remove_edit(json_t *grants, void *data, struct fault *fault)
{
	const struct editing *editing = data;
	size_t index = 0;

	if (grants_check(editing->context, grants, fault) < 0)
		return fault->code;
	if (grants_find(grants, editing->revocation->id, &index))
		json_array_remove(grants, index);
	return 0;
}

static int revocation_edit(struct errand *errand, int (*edit)(json_t *, void *, struct fault *))
{
	AUTO(context_close) struct context *context = NULL;
	struct editing editing = { .revocation = CONTAINER_OF(errand, struct revocation, errand) };

	if (context_open(errand->scheduler->options.volume, errand->context, &context, &errand->fault) < 0)
		return errand->fault.code;
	editing.context = context;
	return grant_table_edit(context, edit, &editing, &errand->fault);
}

static int mark_work(struct errand *errand)
{
	struct revocation *revocation = CONTAINER_OF(errand, struct revocation, errand);

	if (revocation_edit(errand, mark_edit) < 0)
		return errand->fault.code;
	if (!revocation->was_marked) {
		log_line("grant %s of context \"%s\" is revoked", revocation->id, errand->context);
		audit_grant(errand->result, false, grant_author_name(&revocation->author));
	}
	return 0;
}

/* A mark that stays behind does no harm. */
static int remove_work(struct errand *errand)
{
	if (revocation_edit(errand, remove_edit) < 0)
		log_fault(&errand->fault);
	return 0;
}

static int pause_work(struct errand *errand)
{
	(void)errand;
	usleep(SWEEP_AGAIN_MS * 1000);
	return 0;
}

static void revocation_give_up(struct revocation *revocation, const struct fault *cause)
{
	struct errand *errand = &revocation->errand;
	struct fault fault = *cause;

	fault_wrap(&fault, "grant %s is revoked for new jobs, but the end of running ones is not confirmed",
		   revocation->id);
	fault_remedy(&fault, "to confirm it, repeat: workfs grant revoke %s %s", errand->context,
		     revocation->id);
	caller_fail(errand->caller, &fault);
}

static void revocation_sweep(struct errand *errand)
{
	struct revocation *revocation = CONTAINER_OF(errand, struct revocation, errand);
	struct fault fault;

	if (errand->scheduler->stopping) {
		fault_say(&fault, -ECONNABORTED, "the daemon was stopped");
	} else if (clock_steady_us() > revocation->deadline_us) {
		fault_say(&fault, -ETIMEDOUT, "a job has been canceled, and has yet to end");
	} else {
		errand->holds++;
		if (grants_sweep(errand->scheduler, errand->context, revocation->id, &revocation->sweeper,
				 &fault) >= 0)
			return;
		errand->holds--;
	}
	revocation_give_up(revocation, &fault);
}

static void jobs_note(json_t *jobs, const json_t *job)
{
	for (size_t i = 0; i < json_array_size(jobs); i++) {
		if (json_equal(json_array_get(jobs, i), job))
			return;
	}
	json_array_append_new(jobs, json_deep_copy(job));
}

static void revocation_on_swept(struct caller *sweeper, const json_t *live, const struct fault *fault)
{
	struct revocation *revocation = CONTAINER_OF(sweeper, struct revocation, sweeper);
	struct errand *errand = &revocation->errand;

	if (fault) {
		revocation_give_up(revocation, fault);
		errand_release(errand);
		return;
	}
	for (size_t i = 0; i < json_array_size(live); i++)
		jobs_note(json_object_get(errand->result, "jobs"), json_array_get(live, i));
	if (json_array_size(live) > 0)
		errand_send(errand, pause_work, revocation_sweep);
	else
		errand_send(errand, remove_work, NULL);
}

static void mark_done(struct errand *errand)
{
	struct revocation *revocation = CONTAINER_OF(errand, struct revocation, errand);
	int64_t wait_ms = errand->scheduler->options.config->straggler_grace_ms + ENDING_WAIT_MS;

	if (errand->status < 0) {
		errand_answer(errand);
		return;
	}
	revocation->deadline_us = clock_steady_us() + wait_ms * 1000;
	revocation_sweep(errand);
}

int grants_revoke(struct scheduler *scheduler, const char *context, const char *id, struct caller *caller,
		  struct fault *fault)
{
	static const struct caller_methods methods = { .finish = revocation_on_swept };
	struct revocation *revocation;

	if (context_check_id(context, fault) < 0)
		return fault->code;
	if (strcmp(id, GRANT_STANDING) == 0) {
		fault_say(fault, -EINVAL, "a standing grant is part of workfs.json");
		return fault_remedy(fault, "remove it there, and restart each daemon");
	}
	if (strlen(id) >= GRANT_ID_SIZE)
		return explain_no_grant(context, id, fault);
	revocation = errand_new(sizeof(*revocation), scheduler, caller, context, fault);
	if (!revocation)
		return fault->code;
	revocation->sweeper.methods = &methods;
	revocation->author = grant_author_of(caller);
	snprintf(revocation->id, sizeof(revocation->id), "%s", id);
	errand_send(&revocation->errand, mark_work, mark_done);
	return 0;
}
