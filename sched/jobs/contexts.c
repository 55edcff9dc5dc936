#include "sched/jobs/contexts.h"

#include <pwd.h>
#include <stdio.h>

#include "base/jsonx.h"
#include "sched/jobs/errand.h"
#include "sched/jobs/job.h"
#include "sched/jobs/mounts.h"

struct change {
	struct errand errand;
	bool create;
	struct context_settings settings;
};

struct recovery {
	struct errand errand;
	uid_t uid;
};

static struct volume *errand_volume(const struct errand *errand)
{
	return errand->scheduler->options.volume;
}

static int show_work(struct errand *errand)
{
	return context_describe(errand_volume(errand), errand->context, &errand->result, &errand->fault);
}

int contexts_show(struct scheduler *scheduler, const char *id, struct caller *caller, struct fault *fault)
{
	struct errand *errand = errand_new(sizeof(*errand), scheduler, caller, id, fault);

	if (!errand)
		return fault->code;
	errand_run(errand, show_work, NULL);
	return 0;
}

static int list_work(struct errand *errand)
{
	return context_list(errand_volume(errand), &errand->result, &errand->fault);
}

int contexts_list(struct scheduler *scheduler, struct caller *caller, struct fault *fault)
{
	struct errand *errand = errand_new(sizeof(*errand), scheduler, caller, NULL, fault);

	if (!errand)
		return fault->code;
	errand_run(errand, list_work, NULL);
	return 0;
}

static int change_apply(struct context *context, const struct context_settings *settings, struct fault *fault)
{
	AUTO(json_decref) json_t *keys = json_pack("{s:I}", "ttl_days", (json_int_t)settings->ttl_days);
	struct usage usage;

	if ((settings->ttl_days >= 0 && context_update(context, keys, fault) < 0) ||
	    ledger_set_limits(context, &settings->limits, false, fault) < 0 ||
	    ledger_read(context->volume, context->id, &usage, fault) < 0)
		return fault->code;
	return usage.bytes < 0 ? ledger_recount(context, fault) : 0;
}

static int change_work(struct errand *errand)
{
	struct change *change = CONTAINER_OF(errand, struct change, errand);
	const struct context_defaults *defaults = &errand->scheduler->context_defaults;
	AUTO(context_close) struct context *context = NULL;
	struct fault *fault = &errand->fault;

	if ((change->create && context_create(errand_volume(errand), errand->context, defaults, fault) < 0) ||
	    context_open(errand_volume(errand), errand->context, &context, fault) < 0 ||
	    change_apply(context, &change->settings, fault) < 0)
		return fault->code;
	return show_work(errand);
}

int contexts_change(struct scheduler *scheduler, const char *id, bool create,
		    const struct context_settings *settings, struct caller *caller, struct fault *fault)
{
	struct change *change = errand_new_seated(sizeof(*change), scheduler, caller, id, fault);

	if (!change)
		return fault->code;
	change->create = create;
	change->settings = *settings;
	errand_run(&change->errand, change_work, NULL);
	return 0;
}

/*
 * Only the receipts can say whether an uncertain job may still be writing. Where they can't be
 * opened, as after a delete that crashed, context_delete's own checks are all there is.
 */
static int delete_work(struct errand *errand)
{
	struct records *records = &errand->seat->records;
	struct fault *fault = &errand->fault;
	int r = records_open(records, RECORDS_RENEW, fault);

	if (r >= 0)
		r = records_check_free(records, fault);
	if (r == -EBUSY || r == -EPROTONOSUPPORT)
		return fault_wrap(fault, "delete context \"%s\"", errand->context);
	records_close(records);
	if (context_delete(errand_volume(errand), errand->context, fault) < 0)
		return fault->code;
	errand->result = json_pack("{s:s, s:b}", "context_id", errand->context, "deleted", true);
	return 0;
}

static int delete_check(struct seat *seat, struct fault *fault)
{
	const struct job *job = LIST_FRONT(&seat->jobs, struct job, link);
	const char *mount_path = mounts_find_context(seat->scheduler, seat->id);

	if (job) {
		fault_say(fault, -EBUSY, "context \"%s\" is in use by job %s", seat->id, job->id);
		return fault_remedy(fault, "wait for it, or end it with: workfs job cancel %s %s", seat->id,
				    job->id);
	}
	if (mount_path) {
		fault_say(fault, -EBUSY, "context \"%s\" is in use: it is mounted at \"%s\"", seat->id,
			  mount_path);
		return fault_remedy(fault, "unmount it first with: workfs unmount DIR");
	}
	return 0;
}

int contexts_delete(struct scheduler *scheduler, const char *id, struct caller *caller, struct fault *fault)
{
	struct errand *errand = errand_new_seated(sizeof(*errand), scheduler, caller, id, fault);

	if (!errand)
		return fault->code;
	if (delete_check(errand->seat, fault) < 0) {
		seat_release(errand->seat);
		free(errand);
		return fault->code;
	}
	seat_end_view(errand->seat);
	errand_run(errand, delete_work, NULL);
	return 0;
}

static int recover_work(struct errand *errand)
{
	uid_t uid = CONTAINER_OF(errand, struct recovery, errand)->uid;
	struct records *records = &errand->seat->records;
	struct passwd entry, *user = NULL;
	char names[2048], decided_by[512];
	json_t *freed;

	getpwuid_r(uid, &entry, names, sizeof(names), &user);
	snprintf(decided_by, sizeof(decided_by), "%s (uid %u) on %s", user ? user->pw_name : "a user", uid,
		 errand->scheduler->node);
	if (records_open(records, 0, &errand->fault) < 0 ||
	    records_recover(records, decided_by, &freed, &errand->fault) < 0)
		return errand->fault.code;
	errand->result = json_pack("{s:s, s:o}", "context_id", errand->context, "recovered", freed);
	return 0;
}

int contexts_recover(struct scheduler *scheduler, const char *id, struct caller *caller, struct fault *fault)
{
	struct recovery *recovery = errand_new_seated(sizeof(*recovery), scheduler, caller, id, fault);

	if (!recovery)
		return fault->code;
	recovery->uid = caller->uid;
	errand_run(&recovery->errand, recover_work, NULL);
	return 0;
}
