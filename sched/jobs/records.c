#include "sched/jobs/records.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "fs/volume/tree.h"
#include "sched/audit/audit.h"
#include "sched/jobs/counters.h"
#include "sched/jobs/marks.h"
#include "sched/jobs/publishing.h"
#include "sched/jobs/witness.h"
#include "sched/jobs/worktree-transfer.h"
#include "worktree/manifest.h"

#define YIELD_US 3000000 /* for the node that asked, which may have died since */
#define VOUCHED_FOR_US 5000000
/* The jobs of a daemon that was just killed need a moment to die. */
#define DYING_WAIT_MS 3000
#define CREATE_TRIES 3

static struct volume *records_volume(const struct records *records)
{
	return records->own_volume ? records->own_volume : records->scheduler->options.volume;
}

/* Nobody watched this job end, so only what was stored before it started is known. */
static void receipt_orphan(struct receipt *receipt)
{
	bool may_have_run = receipt->state == JOB_WORKING;

	receipt->state = may_have_run ? JOB_UNCERTAIN : JOB_FAILED;
	free(receipt->reason);
	receipt->reason = strdup(may_have_run ? "its daemon ended before it had stored the job's result"
					      : "its daemon ended before the job started");
}

static int receipt_release_context(struct receipt *receipt, const char *by, const char *known)
{
	char now[CLOCK_TEXT_SIZE];

	json_decref(TAKE(receipt->witness));
	json_decref(receipt->recovery);
	receipt->recovery = json_pack("{s:o, s:s, s:o}", "by", jsonx_string(by), "at",
				      clock_format(clock_wall_us(), now), "known", jsonx_string(known));
	return receipt->recovery ? 0 : -ENOMEM;
}

/* An error means that those writes were refused, so they won't come later either. */
static void volume_flush_leftovers(const struct volume *volume)
{
	if (!volume->is_local)
		syncfs(volume->fd);
}

int records_prove(const struct records *records, const json_t *witness, int wait_ms, struct fault *doubt)
{
	const struct volume *volume = records_volume(records);

	if (witness_check(witness, volume->is_local, wait_ms, doubt) < 0)
		return doubt->code;
	volume_flush_leftovers(volume);
	return 0;
}

struct settling {
	bool found_orphan;
	bool orphans;           /* no job is live here, so an unfinished one is an earlier holder's */
	int wait_ms;            /* for processes that are dying */
	bool asks_cluster;      /* which may take seconds, so only for a caller that would be refused */
	const char *decided_by; /* frees the context without proof */
	json_t *freed;          /* collects receipts */
	struct fault hindrance; /* why the context stays reserved */
};

static int records_settle_one(struct records *records, struct receipt *receipt, struct settling *settling,
			      struct fault *fault)
{
	bool orphan = !job_state_is_final(receipt->state);
	struct fault doubt;
	int r = 0;

	if (receipt->state == JOB_INPUT_REQUIRED || (orphan && !settling->orphans))
		return 0;
	if (orphan) {
		receipt_orphan(receipt);
		settling->found_orphan = true;
		publishing_abandon(records->context);
	}
	if (!receipt->witness)
		return store_update(records->store, receipt, fault);
	if (records_prove(records, receipt->witness, settling->wait_ms, &doubt) >= 0) {
		r = receipt_release_context(receipt, records->scheduler->node, "its processes are gone");
	} else if (cluster_prove(records->scheduler->cluster, receipt->witness, settling->asks_cluster,
				 &doubt) >= 0) {
		volume_flush_leftovers(records_volume(records));
		r = receipt_release_context(receipt, records->scheduler->node, doubt.text);
	} else if (settling->decided_by) {
		r = receipt_release_context(receipt, settling->decided_by, doubt.text);
	} else {
		fault_say(&settling->hindrance, -EBUSY, "context \"%s\" is reserved by uncertain job %s: %s",
			  records->id, receipt->id, doubt.text);
		settling->wait_ms = 0;
		return orphan ? store_update(records->store, receipt, fault) : 0;
	}
	if (!orphan)
		publishing_abandon(records->context);
	if (r < 0 ||
	    (settling->freed && json_array_append_new(settling->freed, receipt_to_json(receipt, false)) < 0))
		return fault_set(fault, -ENOMEM, "record the recovery");
	if (store_update(records->store, receipt, fault) < 0)
		return fault->code;
	audit_recovery(receipt);
	return 0;
}

static int records_settle(struct records *records, struct settling *settling, struct fault *fault)
{
	int64_t cursor = 0;

	for (;;) {
		AUTO(receipt_free) struct receipt *receipt = NULL;
		int r = store_next(records->store, STORE_UNSETTLED, &cursor, &receipt, fault);

		if (r == 0)
			break;
		if (r < 0 || records_settle_one(records, receipt, settling, fault) < 0)
			return fault_wrap(fault, "settle unfinished jobs");
	}
	records->is_reserved = settling->hindrance.code < 0;
	return 0;
}

static int records_confirm(struct records *records, bool asks_storage, struct fault *fault)
{
	int64_t now_us = clock_steady_us();
	int r;

	if (!records->lease)
		return 0;
	if (records->is_lost)
		return fault_say(fault, -ENOLINK, "this node has lost the lease of context \"%s\"",
				 records->id);
	asks_storage |= now_us - records->confirmed_us > VOUCHED_FOR_US;
	r = lease_confirm(records->context, records->lease, asks_storage, fault);
	if (r == -ENOLINK)
		counters.leases_lost += !atomic_exchange(&records->is_lost, true);
	else if (r >= 0 && asks_storage)
		records->confirmed_us = now_us;
	return r;
}

int records_confirm_aside(struct records *records, struct fault *fault)
{
	int r;

	pthread_mutex_lock(&records->lease_lock);
	r = records_confirm(records, true, fault);
	pthread_mutex_unlock(&records->lease_lock);
	return r == -ENOLINK ? r : 0;
}

/* If the lease goes between the check and the commit, the storage refuses the commit: SQLite's lock went too.
 */
int records_update(struct records *records, const struct receipt *receipt, struct fault *fault)
{
	struct fault loss;

	if (records_confirm(records, false, fault) < 0)
		return fault->code;
	if (store_update(records->store, receipt, fault) >= 0)
		return 0;
	if (records_confirm(records, true, &loss) == -ENOLINK)
		*fault = loss;
	return fault->code;
}

/* The outcome matters more than the output, which may be what doesn't fit. */
static int records_store_final(struct records *records, const struct receipt *receipt, struct fault *fault)
{
	struct receipt bare = *receipt;

	if (receipt->witness)
		records->is_reserved = true;
	if (records_update(records, receipt, fault) >= 0)
		return 0;
	if (fault->code != -ENOSPC && fault->code != -EDQUOT)
		return fault->code;
	for (int i = 0; i < STREAM_COUNT; i++)
		bare.output[i] = (struct output){ .total = receipt->output[i].total };
	return records_update(records, &bare, fault);
}

int records_flush(struct records *records, struct fault *fault)
{
	for (; records->unsaved_count > 0; records->unsaved_count--) {
		struct receipt *receipt = records->unsaved[records->unsaved_count - 1];

		if (records_store_final(records, receipt, fault) < 0)
			return fault_wrap(fault, "store the receipt of job %s", receipt->id);
		receipt_free(receipt);
	}
	return 0;
}

int records_save_final(struct records *records, struct receipt **receipt, struct fault *fault)
{
	struct receipt **unsaved;

	if (records_store_final(records, *receipt, fault) >= 0)
		return 0;
	if (fault->code == -ENOLINK) {
		fault_wrap(fault, "the outcome of job %s is uncertain", (*receipt)->id);
		return fault_remedy(fault, "see: workfs job show %s %s", records->id, (*receipt)->id);
	}
	fault_wrap(fault, "job %s has ended, but its receipt could not be stored", (*receipt)->id);
	unsaved = reallocarray(records->unsaved, records->unsaved_count + 1, sizeof(void *));
	if (unsaved) {
		records->unsaved = unsaved;
		unsaved[records->unsaved_count++] = TAKE(*receipt);
	}
	return fault_remedy(fault, "once the volume takes writes again, see: workfs job list %s",
			    records->id);
}

int records_explain_unsaved(const char *job_id, struct fault *fault)
{
	fault_say(fault, -EIO, "job %s has ended, but its receipt could not be stored", job_id);
	return fault_remedy(fault, "check that the volume has room and takes writes");
}

bool records_have_yielded(const struct records *records)
{
	return records->yielded_us && clock_steady_us() - records->yielded_us < YIELD_US;
}

static int records_take_lease(struct records *records, struct fault *fault)
{
	const struct scheduler *scheduler = records->scheduler;
	struct holder *holder = &records->holder;
	struct lease *lease;

	if (records_have_yielded(records)) {
		if (lease_read_holder(records->context, holder, fault) < 0)
			return fault->code;
		if (holder->generation == records->yielded_generation) {
			holder->is_leaving = true;
			return fault_say(fault, -EREMOTE, "context \"%s\" is passing to another node",
					 records->id);
		}
	}
	if (lease_take(records->context, scheduler->node, scheduler->inbox.name, scheduler->inbox.address,
		       &lease, fault) < 0) {
		if (fault->code == -EBUSY && lease_read_holder(records->context, holder, fault) >= 0)
			fault->code = -EREMOTE;
		return fault->code;
	}
	pthread_mutex_lock(&records->lease_lock);
	records->lease = lease;
	counters.leases_taken++;
	records->confirmed_us = clock_steady_us();
	pthread_mutex_unlock(&records->lease_lock);
	return 0;
}

static int records_read_manifest(struct records *records, struct fault *fault)
{
	json_t *manifest;

	if (manifest_read(records->context, &manifest, fault) < 0)
		return fault->code;
	json_decref(records->manifest);
	records->manifest = manifest;
	return 0;
}

/* A worktree that can't be settled keeps its routes, so jobs are safe to run. */
int records_load_worktrees(struct records *records, bool settle, struct fault *fault)
{
	if (records_read_manifest(records, fault) < 0)
		return fault->code;
	if (!settle || !publishing_is_unsettled(records->manifest))
		return 0;
	if (publishing_call(records->scheduler, "worktree.settle", records->id, fault) < 0)
		log_fault(fault);
	return records_read_manifest(records, fault);
}

json_t *records_publish(struct records *records, const json_t *only)
{
	json_t *accounts = publishing_run(records->scheduler, records->context, records->manifest,
					  records->owes_publish ? NULL : only);

	records->owes_publish = publishing_failure(accounts);
	return accounts;
}

/* The runtime folder is often small and in memory, and the daemon needs room there too. */
static struct context_defaults records_defaults(const struct records *records)
{
	struct context_defaults defaults = records->scheduler->context_defaults;
	struct statvfs room;
	int64_t half;

	if (!records->own_volume || fstatvfs(records->own_volume->fd, &room) < 0 || room.f_blocks == 0)
		return defaults;
	half = (int64_t)(room.f_bavail * room.f_frsize / 2) + 1;
	if (defaults.quota_bytes == 0 || defaults.quota_bytes > half)
		defaults.quota_bytes = half;
	return defaults;
}

static int records_open_context(struct records *records, unsigned flags, struct fault *fault)
{
	struct context_defaults defaults;

	if (records->own_volume_path &&
	    volume_open(records->own_volume_path, &records->own_volume, fault) < 0)
		return fault->code;
	defaults = records_defaults(records);
	/* A context that is deleted or expires between the two steps is made afresh. */
	for (int tries = 1;; tries++) {
		int r = flags & RECORDS_CREATE
				? context_create(records_volume(records), records->id, &defaults, fault)
				: 0;

		if (r >= 0)
			r = context_open(records_volume(records), records->id, &records->context, fault);
		if (r != -ENOENT || !(flags & RECORDS_CREATE) || tries == CREATE_TRIES)
			return r;
	}
}

static int records_acquire(struct records *records, unsigned flags, struct fault *fault)
{
	struct settling settling = { .orphans = true, .wait_ms = DYING_WAIT_MS };
	bool stateless = records->own_volume_path;

	if (records->context && !context_is_current(records->context))
		context_close(TAKE(records->context));
	if (!records->context)
		records_open_context(records, flags, fault);
	if (!records->context || (!stateless && records_take_lease(records, fault) < 0))
		return fault->code;
	if (!records_volume(records)->is_local)
		store_drop_cache(records->context->state_fd);
	if (store_open(stateless ? NULL : records->context->state_path, records->id, &records->store, fault) <
	    0)
		return fault->code;
	records->openings++;
	if (records_settle(records, &settling, fault) < 0 ||
	    worktree_transfer_import(records, &records->imported, fault) < 0 ||
	    records_load_worktrees(records, true, fault) < 0)
		return fault->code;
	records->owes_publish = publishing_is_owed(records->context);
	if (settling.found_orphan || (records->owes_publish && publishing_is_abandoned(records->context)))
		json_decref(records_publish(records, NULL));
	return 0;
}

int records_open(struct records *records, unsigned flags, struct fault *fault)
{
	int r = records->store ? records_confirm(records, false, fault) : 0;
	struct fault ignored;

	if (records->store && (flags & RECORDS_RENEW) &&
	    (r == -ENOLINK || !context_is_current(records->context)))
		records_close(records);
	else if (r < 0)
		return r;
	if (!records->store && records_acquire(records, flags, fault) < 0) {
		if (fault->code != -EREMOTE || !(flags & RECORDS_LINGER))
			records_close(records);
		return fault->code;
	}
	/* Reading goes on while the volume is full. A new job finds out in records_check_free. */
	records_flush(records, &ignored);
	if ((flags & RECORDS_MARK) && records->lease && !records->is_marked) {
		mark_add(records->scheduler, records->id);
		records->is_marked = true;
	}
	return 0;
}

/* A receipt that is only in memory would be lost with the lease. The other node asks again. */
void records_yield(struct records *records)
{
	struct fault fault;

	if (!records->lease || (records_flush(records, &fault) < 0 && !records->is_lost))
		return;
	records->yielded_generation = records->lease->generation;
	records->yielded_us = records->is_lost ? 0 : clock_steady_us();
	records_close(records);
}

static int folder_remove(const char *path, struct fault *fault)
{
	const char *slash = strrchr(path, '/');
	AUTO(free) char *parent = strndup(path, slash - path);
	AUTO(close) int parent_fd = parent ? open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

	if (parent_fd < 0)
		return fault_set(fault, -errno, "remove \"%s\"", path);
	return tree_remove(parent_fd, slash + 1, fault);
}

int records_close_store(struct records *records, struct fault *fault)
{
	if (records_confirm(records, true, fault) < 0 || records_flush(records, fault) < 0)
		return fault->code;
	store_close(TAKE(records->store));
	return 0;
}

void records_close(struct records *records)
{
	struct fault fault;

	/* Closing writes to the database, and an idle node may have been cut off for any length of time. */
	if (records->store &&
	    (records_confirm(records, false, &fault) < 0 || records_flush(records, &fault) < 0))
		log_fault(&fault);
	if (records->is_marked && !records->is_lost && !records->is_reserved && records->unsaved_count == 0)
		mark_remove(records->scheduler, records->id);
	records->is_marked = false;
	while (records->unsaved_count > 0)
		receipt_free(records->unsaved[--records->unsaved_count]);
	free(TAKE(records->unsaved));
	json_decref(TAKE(records->manifest));
	json_decref(TAKE(records->imported));
	if (records->store)
		(records->is_lost ? store_abandon : store_close)(TAKE(records->store));
	pthread_mutex_lock(&records->lease_lock);
	counters.leases_released += records->lease != NULL;
	lease_release(TAKE(records->lease));
	records->is_lost = false;
	pthread_mutex_unlock(&records->lease_lock);
	context_close(TAKE(records->context));
	if (records->own_volume)
		volume_close(TAKE(records->own_volume));
	if (records->own_volume_path && folder_remove(records->own_volume_path, &fault) < 0)
		log_fault(&fault);
}

int records_check_current(const struct records *records, struct fault *fault)
{
	if (context_is_current(records->context))
		return 0;
	fault_say(fault, -ESTALE, "the folder of context \"%s\" was moved, removed or replaced while in use",
		  records->id);
	return fault_remedy(fault, "try again once its earlier jobs have ended");
}

int records_check_free(struct records *records, struct fault *fault)
{
	struct settling settling = { .asks_cluster = true };

	if (records_flush(records, fault) < 0 ||
	    (records->is_reserved && records_settle(records, &settling, fault) < 0))
		return fault->code;
	if (!records->is_reserved)
		return 0;
	*fault = settling.hindrance;
	return fault_remedy(fault, "when you are sure that they have ended: workfs context recover %s",
			    records->id);
}

int records_recover(struct records *records, const char *decided_by, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *freed = json_array();
	struct settling settling = { .asks_cluster = true, .decided_by = decided_by, .freed = freed };

	if (!freed)
		return fault_set(fault, -ENOMEM, "recover context \"%s\"", records->id);
	if (records_settle(records, &settling, fault) < 0)
		return fault->code;
	*ret = TAKE(freed);
	return 0;
}
