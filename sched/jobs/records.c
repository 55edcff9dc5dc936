#include "sched/jobs/records.h"

#include <fcntl.h>
#include <string.h>
#include <sys/statvfs.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "base/path.h"
#include "fs/volume/tree.h"
#include "sched/jobs/publishing.h"
#include "sched/jobs/witness.h"
#include "worktree/manifest.h"

/* A daemon that was just killed needs a moment to drop its locks, and its jobs to die. */
#define LEASE_TRIES 25
#define LEASE_PAUSE_US 20000
#define DYING_WAIT_MS 3000
#define OWES_PUBLISH_FILE "publish.owed"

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

struct settling {
	bool found_orphan;
	bool orphans;           /* no job is live here, so an unfinished one is an earlier holder's */
	int wait_ms;            /* for processes that are dying */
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

	if (orphan && !settling->orphans)
		return 0;
	if (orphan) {
		receipt_orphan(receipt);
		settling->found_orphan = true;
	}
	if (!receipt->witness)
		return store_update(records->store, receipt, fault);
	if (witness_check(receipt->witness, records_volume(records)->is_local, settling->wait_ms, &doubt) >=
	    0) {
		r = receipt_release_context(receipt, records->scheduler->node, "its processes are gone");
	} else if (settling->decided_by) {
		r = receipt_release_context(receipt, settling->decided_by, doubt.text);
	} else {
		fault_say(&settling->hindrance, -EBUSY, "context \"%s\" is reserved by uncertain job %s: %s",
			  records->id, receipt->id, doubt.text);
		settling->wait_ms = 0;
		return orphan ? store_update(records->store, receipt, fault) : 0;
	}
	if (r < 0 ||
	    (settling->freed && json_array_append_new(settling->freed, receipt_to_json(receipt, false)) < 0))
		return fault_set(fault, -ENOMEM, "record the recovery");
	return store_update(records->store, receipt, fault);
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

/* The outcome matters more than the output, which may be what doesn't fit. */
static int records_store_final(struct records *records, const struct receipt *receipt, struct fault *fault)
{
	struct receipt bare = *receipt;

	if (receipt->witness)
		records->is_reserved = true;
	if (store_update(records->store, receipt, fault) >= 0)
		return 0;
	if (fault->code != -ENOSPC && fault->code != -EDQUOT)
		return fault->code;
	for (int i = 0; i < STREAM_COUNT; i++)
		bare.output[i] = (struct output){ .total = receipt->output[i].total };
	return store_update(records->store, &bare, fault);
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

static int records_take_lease(struct records *records, struct fault *fault)
{
	for (int tries = 1;; tries++) {
		int r = lease_take(records->context, records->scheduler->node, &records->lease, fault);

		if (r != -EBUSY || tries == LEASE_TRIES)
			return r;
		usleep(LEASE_PAUSE_US);
	}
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
	json_t *accounts = publishing_run(records->scheduler, records->id, records->manifest,
					  records->owes_publish ? NULL : only);
	bool failed = publishing_failure(accounts);
	AUTO(close) int fd = -1;

	if (failed)
		fd = open_beneath(records->context->state_fd, OWES_PUBLISH_FILE, O_WRONLY | O_CREAT, 0600);
	else if (records->owes_publish)
		unlinkat(records->context->state_fd, OWES_PUBLISH_FILE, 0);
	records->owes_publish = failed;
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

static int records_acquire(struct records *records, unsigned flags, struct fault *fault)
{
	struct settling settling = { .orphans = true, .wait_ms = DYING_WAIT_MS };
	const char *stateless = records->own_volume_path;
	struct context_defaults defaults;
	struct volume *volume;

	if (stateless && volume_open(stateless, &records->own_volume, fault) < 0)
		return fault->code;
	volume = records_volume(records);
	defaults = records_defaults(records);
	if ((flags & RECORDS_CREATE) && context_create(volume, records->id, &defaults, fault) < 0)
		return fault->code;
	if (context_open(volume, records->id, &records->context, fault) < 0 ||
	    (!stateless && records_take_lease(records, fault) < 0) ||
	    store_open(stateless ? NULL : records->context->state_path, records->id, &records->store, fault) <
		    0)
		return fault->code;
	records->openings++;
	if (records_settle(records, &settling, fault) < 0 || records_load_worktrees(records, true, fault) < 0)
		return fault->code;
	records->owes_publish = faccessat(records->context->state_fd, OWES_PUBLISH_FILE, F_OK, 0) == 0;
	if (settling.found_orphan)
		json_decref(records_publish(records, NULL));
	return 0;
}

int records_open(struct records *records, unsigned flags, struct fault *fault)
{
	struct fault ignored;

	if (records->store && (flags & RECORDS_RENEW) && !context_is_current(records->context))
		records_close(records);
	if (records->store) {
		/* Reading goes on while the volume is full. A new job finds out in records_check_free. */
		records_flush(records, &ignored);
		return 0;
	}
	if (records_acquire(records, flags, fault) >= 0)
		return 0;
	records_close(records);
	return fault->code;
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

void records_close(struct records *records)
{
	struct fault fault;

	if (records->store && records_flush(records, &fault) < 0)
		log_fault(&fault);
	while (records->unsaved_count > 0)
		receipt_free(records->unsaved[--records->unsaved_count]);
	free(TAKE(records->unsaved));
	json_decref(TAKE(records->manifest));
	if (records->store)
		store_close(TAKE(records->store));
	if (records->lease)
		lease_release(TAKE(records->lease));
	if (records->context)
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
	struct settling settling = { 0 };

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
	struct settling settling = { .decided_by = decided_by, .freed = freed };

	if (!freed)
		return fault_set(fault, -ENOMEM, "recover context \"%s\"", records->id);
	if (records_settle(records, &settling, fault) < 0)
		return fault->code;
	*ret = TAKE(freed);
	return 0;
}
