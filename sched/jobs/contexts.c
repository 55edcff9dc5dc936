#include "sched/jobs/contexts.h"

#include <pwd.h>
#include <stdio.h>

#include "base/jsonx.h"
#include "sched/jobs/errand.h"
#include "sched/jobs/history.h"
#include "sched/jobs/seat.h"

struct change {
	struct errand errand;
	bool create;
	struct context_settings settings;
};

struct listing {
	struct errand errand; /* whose context is the cursor */
	size_t limit;
	char only[CONTEXT_ID_MAX + 1]; /* the one context that the caller may see, or "" */
};

struct recovery {
	struct errand errand;
	uid_t uid;
	struct principal principal;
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
	return errand_start(scheduler, caller, id, show_work, fault);
}

static int list_work(struct errand *errand)
{
	const struct listing *listing = CONTAINER_OF(errand, struct listing, errand);

	return context_list(errand_volume(errand), errand->context, listing->only, listing->limit,
			    &errand->result, &errand->fault);
}

int contexts_list(struct scheduler *scheduler, const char *cursor, int64_t limit, struct caller *caller,
		  struct fault *fault)
{
	struct listing *listing;

	if (cursor && context_check_id(cursor, fault) < 0)
		return fault_say(fault, -EINVAL, "the cursor is not one that a page of contexts gave");
	if (page_check_limit(limit, fault) < 0)
		return fault->code;
	listing = errand_new(sizeof(*listing), scheduler, caller, cursor, fault);
	if (!listing)
		return fault->code;
	listing->limit = limit < 0 ? PAGE_LIMIT_MAX : limit;
	snprintf(listing->only, sizeof(listing->only), "%s", caller->principal.context);
	errand_send(&listing->errand, list_work, NULL);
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
	context_note_use(context, defaults);
	return show_work(errand);
}

int contexts_check_settings(const struct scheduler *scheduler, const struct context_settings *settings,
			    struct fault *fault)
{
	if (!scheduler->options.config->binds ||
	    (settings->limits.bytes <= 0 && settings->limits.inodes <= 0))
		return 0;
	fault_say(fault, -EINVAL, BIND_SETTING " can't enforce a quota");
	return fault_remedy(fault, "leave it out and limit the volume itself, " BIND_OR_FUSE);
}

int contexts_change(struct scheduler *scheduler, const char *id, bool create,
		    const struct context_settings *settings, struct caller *caller, struct fault *fault)
{
	struct change *change = errand_new_seated(sizeof(*change), scheduler, caller, id, fault);

	if (!change)
		return fault->code;
	change->create = create;
	change->settings = *settings;
	errand_send(&change->errand, change_work, NULL);
	return 0;
}

static int recover_work(struct errand *errand)
{
	const struct recovery *recovery = CONTAINER_OF(errand, struct recovery, errand);
	uid_t uid = recovery->uid;
	struct records *records = &errand->seat->records;
	struct passwd entry, *user = NULL;
	char names[2048], decided_by[512];
	json_t *freed;

	getpwuid_r(uid, &entry, names, sizeof(names), &user);
	snprintf(decided_by, sizeof(decided_by), "%s (uid %u) on %s", user ? user->pw_name : "a user", uid,
		 errand->scheduler->node);
	if (recovery->principal.name[0])
		snprintf(decided_by, sizeof(decided_by), "%s on %s", recovery->principal.name,
			 errand->scheduler->node);
	if (records_open(records, 0, &errand->fault) < 0 ||
	    records_recover(records, decided_by, &freed, &errand->fault) < 0)
		return errand->fault.code;
	context_note_use(records->context, &errand->scheduler->context_defaults);
	errand->result = json_pack("{s:s, s:o}", "context_id", errand->context, "recovered", freed);
	return 0;
}

int contexts_recover(struct scheduler *scheduler, const char *id, struct caller *caller, struct fault *fault)
{
	struct recovery *recovery = errand_new_seated(sizeof(*recovery), scheduler, caller, id, fault);

	if (!recovery)
		return fault->code;
	recovery->uid = caller->uid;
	recovery->principal = caller->principal;
	errand_need_lease(&recovery->errand, 0, false);
	errand_send(&recovery->errand, recover_work, NULL);
	return 0;
}
