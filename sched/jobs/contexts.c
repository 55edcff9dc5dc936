#include "sched/jobs/contexts.h"

#include <dirent.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "sched/jobs/approvals.h"
#include "sched/jobs/errand.h"
#include "sched/jobs/files.h"
#include "sched/jobs/history.h"
#include "sched/jobs/mounts.h"
#include "sched/jobs/publishing.h"
#include "sched/jobs/seat.h"
#include "worktree/layout.h"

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

struct expiring {
	struct errand errand;
	struct expiry_outcome outcome;
	void (*on_outcome)(void *data, const struct expiry_outcome *outcome);
	void *data;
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

	if (errand->scheduler->options.config->binds &&
	    (change->settings.limits.bytes > 0 || change->settings.limits.inodes > 0)) {
		fault_say(fault, -EINVAL, BIND_SETTING " can't enforce a quota");
		return fault_remedy(fault, "leave it out and limit the volume itself, " BIND_OR_FUSE);
	}
	if ((change->create && context_create(errand_volume(errand), errand->context, defaults, fault) < 0) ||
	    context_open(errand_volume(errand), errand->context, &context, fault) < 0 ||
	    change_apply(context, &change->settings, fault) < 0)
		return fault->code;
	context_note_use(context, defaults);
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
	errand_send(&change->errand, change_work, NULL);
	return 0;
}

static int delete_publish(struct records *records, struct fault *fault)
{
	AUTO(json_decref) json_t *accounts = records_publish(records, NULL);
	const json_t *failure = publishing_failure(accounts);
	const char *name = json_string_value(json_object_get(failure, "worktree"));
	const char *error = json_string_value(json_object_get(failure, "error"));

	if (!name)
		return 0;
	fault_say(fault, -EBUSY, "the commits of worktree \"%s\" can't be published: %s", name,
		  error ? error : "the repo refuses the name of a ref");
	return fault_remedy(fault, "to give them up: workfs worktree remove %s %s --force", records->id,
			    name);
}

static bool may_have_worktrees(const struct records *records)
{
	return !records->manifest || json_object_size(json_object_get(records->manifest, "worktrees")) > 0;
}

/* Every view makes the folder, so only its entries tell. */
static bool may_have_bases(const struct volume *volume)
{
	int fd = openat(volume->fd, REPOS_DIR, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	AUTO(closedir) DIR *dir = fd < 0 ? NULL : fdopendir(fd);

	if (fd < 0)
		return errno != ENOENT;
	if (!dir) {
		close(fd);
		return true;
	}
	for (struct dirent *entry; (entry = readdir(dir));)
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			return true;
	return false;
}

/* Another node's file tools keep the context for a moment after their last call. */
static int delete_patiently(const struct errand *errand, struct expiry *expiry, struct fault *fault)
{
	int64_t deadline_us = clock_steady_us() + INT64_C(3000) * FILE_VIEW_IDLE_MS;
	int r;

	do
		r = expiry ? context_expire(errand_volume(errand), errand->context, expiry, fault)
			   : context_delete(errand_volume(errand), errand->context, fault);
	while (r == -EBUSY && !(expiry && expiry->is_removed) && clock_steady_us() < deadline_us);
	return r;
}

/* Its published branches stay. */
static void delete_traces(const struct errand *errand)
{
	struct fault fault;

	if (may_have_bases(errand_volume(errand)) &&
	    publishing_call(errand->scheduler, "worktree.prune", errand->context, &fault) < 0)
		log_fault(&fault);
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
	bool had_worktrees;

	if (r == -EREMOTE)
		return r;
	if (r >= 0)
		r = records_check_free(records, fault);
	if (r == -EBUSY || r == -EPROTONOSUPPORT)
		return fault_wrap(fault, "delete context \"%s\"", errand->context);
	had_worktrees = may_have_worktrees(records);
	if (records->store && delete_publish(records, fault) < 0)
		return fault_wrap(fault, "delete context \"%s\"", errand->context);
	records_close(records);
	r = delete_patiently(errand, NULL, fault);
	if (had_worktrees && (r >= 0 || r == -ENOENT))
		delete_traces(errand);
	if (r < 0)
		return r;
	errand->result = json_pack("{s:s, s:b}", "context_id", errand->context, "deleted", true);
	return 0;
}

static int delete_check(struct seat *seat, struct fault *fault)
{
	const char *mount_path = mounts_find_context(seat->scheduler, seat->id);

	if (seat_check_no_job(seat, fault) < 0)
		return fault->code;
	if (!list_is_empty(&seat->edits))
		return fault_say(fault, -EBUSY,
				 "context \"%s\" is in use: a worktree is being added or removed", seat->id);
	if (seat->handover.writes > 0)
		return fault_say(fault, -EBUSY, "context \"%s\" is in use: a file is being written",
				 seat->id);
	if (mount_path) {
		fault_say(fault, -EBUSY, "context \"%s\" is in use: it is mounted at \"%s\"", seat->id,
			  mount_path);
		return fault_remedy(fault, "unmount it first with: workfs unmount DIR");
	}
	return 0;
}

static void delete_resume(struct lease_wait *wait, const struct fault *fault);

/* Takes over the errand, whose work and done are set. Its work closes the records, so no job may have them.
 */
static void delete_start(struct errand *errand, const struct fault *refusal)
{
	if (refusal)
		errand->fault = *refusal;
	if (refusal || delete_check(errand->seat, &errand->fault) < 0) {
		errand->status = errand->fault.code;
		errand->done(errand);
		errand_release(errand);
		return;
	}
	seat_end_view(errand->seat);
	files_give_way(errand->scheduler->files, errand->context);
	errand_need_lease(errand, 0, true);
	errand->wait.resume = delete_resume;
	watches_wake(errand->seat, NULL);
	errand_send(errand, errand->work, errand->done);
}

/* A job may have come while it waited for the lease. */
static void delete_resume(struct lease_wait *wait, const struct fault *fault)
{
	delete_start(CONTAINER_OF(wait, struct errand, wait), fault);
}

/* Without the bar, a client that polls a file would keep the context in use for ever. */
struct deletion {
	struct errand errand;
	struct files_bar bar;
};

static void delete_done(struct errand *errand)
{
	files_bar_stop(&CONTAINER_OF(errand, struct deletion, errand)->bar);
	errand_answer(errand);
}

int contexts_delete(struct scheduler *scheduler, const char *id, struct caller *caller, struct fault *fault)
{
	struct deletion *deletion = errand_new_seated(sizeof(*deletion), scheduler, caller, id, fault);

	if (!deletion)
		return fault->code;
	files_bar_start(scheduler->files, &deletion->bar, deletion->errand.context);
	deletion->errand.work = delete_work;
	deletion->errand.done = delete_done;
	delete_start(&deletion->errand, NULL);
	return 0;
}

/* Unlike a delete that someone asked for, it gives up where the receipts can't be opened. */
static int expire_check(struct records *records, struct expiry_outcome *outcome, struct fault *fault)
{
	int r = records_open(records, RECORDS_RENEW, fault);

	if (r < 0)
		return r;
	r = records_check_free(records, fault);
	if (r == -EBUSY)
		outcome->obstacle = "reserved";
	if (r >= 0 && (r = approvals_count(records, fault)) > 0)
		r = fault_say(fault, -EBUSY, "it has a job that awaits approval");
	if (r < 0)
		return r;
	if (!outcome->expiry.is_dry_run)
		r = delete_publish(records, fault);
	else if (records->owes_publish)
		r = fault_say(fault, -EBUSY, "its commits could not be published at the last try");
	if (r < 0)
		outcome->obstacle = "unpublished";
	return r;
}

static int expire_work(struct errand *errand)
{
	struct expiry_outcome *outcome = &CONTAINER_OF(errand, struct expiring, errand)->outcome;
	struct records *records = &errand->seat->records;
	struct volume *volume = errand_volume(errand);
	struct expiry *expiry = &outcome->expiry;
	bool had_worktrees;
	int r = 0;

	expiry->verdict = expiry_judge(volume, errand->context, expiry->default_ttl_days, &expiry->reason);
	if (expiry->verdict != VERDICT_DUE) {
		if (records->unsaved_count == 0)
			records_close(records);
		return 0;
	}
	if (!expiry->is_dry_run || expiry_has_receipts(volume, errand->context))
		r = expire_check(records, outcome, &errand->fault);
	had_worktrees = may_have_worktrees(records);
	if (records->unsaved_count == 0)
		records_close(records);
	if (r >= 0)
		r = delete_patiently(errand, expiry, &errand->fault);
	if (had_worktrees && expiry->is_removed && !expiry->is_dry_run)
		delete_traces(errand);
	if (r < 0 && !expiry->is_removed &&
	    expiry_judge(volume, errand->context, expiry->default_ttl_days, &expiry->reason) == VERDICT_GONE)
		return fault_say(&errand->fault, -ENOENT, "someone else has removed it");
	return r == -ENOENT ? -EIO : r;
}

static void expire_done(struct errand *errand)
{
	struct expiring *expiring = CONTAINER_OF(errand, struct expiring, errand);
	struct expiry_outcome *outcome = &expiring->outcome;
	int r = errand->status;

	outcome->fault = errand->fault;
	if (outcome->expiry.is_removed) {
		outcome->is_error = r < 0;
	} else if (r == -ENOENT) {
		outcome->expiry.verdict = VERDICT_GONE;
		outcome->obstacle = NULL;
	} else if (r < 0 && !outcome->obstacle) {
		outcome->is_error = r != -EBUSY && r != -EREMOTE && r != -EHOSTUNREACH && r != -ECONNABORTED;
		outcome->obstacle = outcome->is_error ? "failed" : "in_use";
	}
	if (outcome->is_error)
		fault_wrap(&outcome->fault, "expire context \"%s\"", errand->context);
	expiring->on_outcome(expiring->data, outcome);
}

void contexts_expire(struct scheduler *scheduler, const char *id, bool is_dry_run,
		     void (*on_outcome)(void *data, const struct expiry_outcome *outcome), void *data)
{
	struct expiry_outcome failure = { .obstacle = "failed", .is_error = true };
	struct expiring *expiring = errand_new_seated(sizeof(*expiring), scheduler, NULL, id, &failure.fault);

	if (!expiring) {
		on_outcome(data, &failure);
		return;
	}
	expiring->outcome.expiry.default_ttl_days = scheduler->options.config->ttl_days;
	expiring->outcome.expiry.is_dry_run = is_dry_run;
	expiring->on_outcome = on_outcome;
	expiring->data = data;
	expiring->errand.work = expire_work;
	expiring->errand.done = expire_done;
	delete_start(&expiring->errand, NULL);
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
