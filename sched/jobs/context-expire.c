/* Packs a context that has passed its TTL, or purges one that has been packed for long enough. */
#include <stdio.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "fs/volume/pack.h"
#include "sched/jobs/approvals.h"
#include "sched/jobs/context-delete.h"
#include "sched/jobs/contexts.h"
#include "sched/jobs/pack-errand.h"
#include "sched/jobs/seat.h"

struct expiring {
	struct pack_errand pack;
	bool is_dry_run;
	struct expiry_outcome outcome;
	json_t *written; /* the result of PACK_WRITE */
	void (*on_outcome)(void *data, const struct expiry_outcome *outcome);
	void *data;
};

static struct volume *expiring_volume(const struct expiring *expiring)
{
	return expiring->pack.errand.scheduler->options.volume;
}

/* Unlike a delete that someone asked for, it gives up where the receipts can't be opened. */
static int expire_check(struct expiring *expiring, struct records *records, struct fault *fault)
{
	int r = records_open(records, RECORDS_RENEW, fault);

	if (r < 0)
		return r;
	r = records_check_free(records, fault);
	if (r == -EBUSY)
		expiring->outcome.obstacle = "reserved";
	if (r >= 0 && (r = approvals_count(records, fault)) > 0)
		r = fault_say(fault, -EBUSY, "it has a job that awaits approval");
	if (r < 0)
		return r;
	if (!expiring->is_dry_run)
		r = delete_publish(records->scheduler, records->context, fault);
	else if (records->owes_publish)
		r = fault_say(fault, -EBUSY, "its commits could not be published at the last try");
	if (r < 0)
		expiring->outcome.obstacle = "unpublished";
	return r;
}

static int expire_check_unchanged(void *data, int files_fd, int state_fd, struct fault *fault)
{
	struct expiring *expiring = data;
	struct pack_request request = pack_errand_request(&expiring->pack, PACK_CHECK);
	AUTO(json_decref) json_t *result = NULL;

	request.files_fd = files_fd;
	request.state_fd = state_fd;
	snprintf(request.stamp, sizeof(request.stamp), "%s",
		 json_string_value(json_object_get(expiring->written, "stamp")) ?: "");
	return pack_call(&request, &expiring->pack.progress, &result, fault);
}

static int expire_check_unused(const struct expiring *expiring, struct fault *fault)
{
	int64_t deadline_us = delete_deadline_us();
	int r;

	do
		r = expiry_check_unused(expiring_volume(expiring), expiring->pack.errand.context, fault);
	while (r == -EBUSY && clock_steady_us() < deadline_us);
	return r;
}

/* Others may open the context while its archive is written. It is they who win. */
static int expire_pack(struct expiring *expiring, struct records *records, struct fault *fault)
{
	struct expiry *expiry = &expiring->outcome.expiry;
	struct volume *volume = expiring_volume(expiring);
	AUTO(pack_close) struct pack pack = PACK_CLOSED;
	int r = 0;

	if (!expiring->is_dry_run || expiry_has_receipts(volume, records->id))
		r = expire_check(expiring, records, fault);
	if (records->unsaved_count == 0)
		records_close(records);
	if (r < 0 || (r = expire_check_unused(expiring, fault)) < 0 ||
	    expiry_judge(volume, records->id, expiry) != VERDICT_DUE)
		return r;
	expiry->is_done = expiring->is_dry_run;
	if (expiring->is_dry_run)
		return 0;
	if (pack_begin(&pack, volume, records->id, fault) < 0 || expire_check(expiring, records, fault) < 0 ||
	    pack_errand_write(&expiring->pack, PACK_WRITE, pack.archive_fd, &expiring->written) < 0)
		return fault->code;
	return pack_commit(&pack, expiry, expire_check_unchanged, expiring, fault);
}

static int expire_purge(struct expiring *expiring, struct fault *fault)
{
	const struct errand *errand = &expiring->pack.errand;
	struct expiry *expiry = &expiring->outcome.expiry;
	int r;

	expiry->is_done = expiring->is_dry_run;
	if (expiring->is_dry_run)
		return 0;
	r = context_purge(expiring_volume(expiring), errand->context, expiry, fault);
	if (expiry->is_done)
		delete_traces(errand);
	return r;
}

static int expire_work(struct errand *errand)
{
	struct expiring *expiring = CONTAINER_OF(errand, struct expiring, pack.errand);
	struct expiry *expiry = &expiring->outcome.expiry;
	struct records *records = &errand->seat->records;
	enum verdict verdict = expiry_judge(expiring_volume(expiring), errand->context, expiry);
	int r = verdict == VERDICT_DUE ? expire_pack(expiring, records, &errand->fault) : 0;

	if (records->unsaved_count == 0 && r != -EREMOTE)
		records_close(records);
	if (verdict == VERDICT_PURGE)
		r = expire_purge(expiring, &errand->fault);
	/* Whatever went wrong doesn't matter if someone has used, packed or deleted it meanwhile. */
	if (r < 0 && !expiry->is_done &&
	    expiry_judge(expiring_volume(expiring), errand->context, expiry) != verdict) {
		expiring->outcome.obstacle = NULL;
		return 0;
	}
	return r;
}

static void expire_done(struct errand *errand)
{
	struct expiring *expiring = CONTAINER_OF(errand, struct expiring, pack.errand);
	struct expiry_outcome *outcome = &expiring->outcome;
	int r = errand->status;

	pack_errand_unwatch(&expiring->pack);
	json_decref(expiring->written);
	outcome->fault = errand->fault;
	if (outcome->expiry.is_done) {
		outcome->is_error = r < 0;
	} else if (r == CONTEXT_PACKED) {
		outcome->expiry.verdict = VERDICT_PACKED;
		outcome->expiry.reason = errand->fault;
	} else if (r < 0 && !outcome->obstacle) {
		outcome->is_error = r != -EBUSY && r != -EREMOTE && r != -EHOSTUNREACH &&
				    r != -ECONNABORTED && r != -ECANCELED;
		outcome->obstacle = outcome->is_error ? "failed" : "in_use";
	}
	if (outcome->is_error)
		fault_wrap(&outcome->fault, "expire context \"%s\"", errand->context);
	expiring->on_outcome(expiring->data, outcome);
}

/* A job, or another node's request for the lease, must not wait in the lane while an archive is written. */
static bool expire_is_in_the_way(struct pack_errand *pack)
{
	return pack->progress.done > 0 && pack->errand.seat->holds > 1;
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
	expiring->outcome.expiry.purge_days = scheduler->options.config->purge_days;
	expiring->is_dry_run = is_dry_run;
	expiring->on_outcome = on_outcome;
	expiring->data = data;
	pack_errand_watch(&expiring->pack, NULL, expire_is_in_the_way);
	delete_send(&expiring->pack.errand, expire_work, expire_done, false);
}
