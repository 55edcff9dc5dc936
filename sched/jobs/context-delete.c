#include "sched/jobs/context-delete.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "fs/volume/storage.h"
#include "sched/jobs/contexts.h"
#include "sched/jobs/files.h"
#include "sched/jobs/mounts.h"
#include "sched/jobs/publishing.h"
#include "sched/jobs/seat.h"
#include "worktree/layout.h"
#include "worktree/manifest.h"

int delete_publish(const struct scheduler *scheduler, const struct context *context, struct fault *fault)
{
	AUTO(json_decref) json_t *manifest = NULL, *accounts = NULL;
	const char *name, *error;

	if (manifest_read(context, &manifest, fault) < 0) {
		fault_wrap(fault, "it is not known whether its commits are published");
		return fault->remedy[0] ? fault->code
					: fault_remedy(fault, "to give them up, remove %s/worktrees.json",
						       context->state_path);
	}
	accounts = publishing_run(scheduler, context, manifest, NULL);
	name = json_string_value(json_object_get(publishing_failure(accounts), "worktree"));
	error = json_string_value(json_object_get(publishing_failure(accounts), "error"));
	if (!name)
		return 0;
	fault_say(fault, -EBUSY, "the commits of worktree \"%s\" can't be published: %s", name,
		  error ? error : "the repo refuses the name of a ref");
	return fault_remedy(fault,
			    "keep them with: workfs context export; or to give them up: workfs worktree "
			    "remove %s %s --force",
			    context->id, name);
}

/* Every view makes the folder, so only its entries tell. */
static bool may_have_bases(const struct volume *volume)
{
	AUTO(close) int fd = openat(volume->fd, REPOS_DIR, O_PATH | O_DIRECTORY | O_CLOEXEC);
	AUTO(closedir) DIR *dir = fd < 0 ? NULL : storage_scan(fd);

	if (!dir)
		return errno != ENOENT;
	return storage_next(dir, &(struct dirent *){ NULL }) != 0;
}

void delete_traces(const struct errand *errand)
{
	struct fault fault;

	if (may_have_bases(errand->scheduler->options.volume) &&
	    publishing_call(errand->scheduler, "worktree.prune", errand->context, &fault) < 0)
		log_fault(&fault);
}

int64_t delete_deadline_us(void)
{
	return clock_steady_us() + INT64_C(3000) * FILE_VIEW_IDLE_MS;
}

/*
 * Only the receipts can say whether an uncertain job may still be writing. Where they can't be opened, as on
 * a full volume, the in-use lock is all there is; but publishing does without them. A context is packed only
 * once it has passed both checks.
 */
static int delete_check_safe(struct records *records, struct fault *fault)
{
	struct volume *volume = records->scheduler->options.volume;
	AUTO(context_close) struct context *context = NULL;
	int r = records_open(records, RECORDS_RENEW, fault);

	if (r >= 0)
		r = records_check_free(records, fault);
	if (r == -EREMOTE || r == -EBUSY || r == -EPROTONOSUPPORT)
		return r;
	r = context_open(volume, records->id, &context, fault);
	if (r == -ENOENT || r == -ENOTDIR || r == CONTEXT_PACKED)
		return 0;
	return r < 0 ? r : delete_publish(records->scheduler, context, fault);
}

static int delete_work(struct errand *errand)
{
	struct volume *volume = errand->scheduler->options.volume;
	struct records *records = &errand->seat->records;
	struct fault *fault = &errand->fault;
	int64_t deadline_us;
	bool had_worktrees;
	int r = context_check_own(volume, errand->context, fault);

	if (r < 0 || (r = delete_check_safe(records, fault)) < 0)
		return r == -EREMOTE ? r : fault_wrap(fault, "delete context \"%s\"", errand->context);
	had_worktrees =
		!records->manifest || json_object_size(json_object_get(records->manifest, "worktrees")) > 0;
	records_close(records);
	deadline_us = delete_deadline_us();
	do
		r = context_delete(volume, errand->context, fault);
	while (r == -EBUSY && clock_steady_us() < deadline_us);
	if (had_worktrees && (r >= 0 || r == -ENOENT))
		delete_traces(errand);
	if (r < 0)
		return r;
	errand->result = json_pack("{s:s, s:b}", "context_id", errand->context, "deleted", true);
	return 0;
}

static int delete_check(struct seat *seat, bool allows_mounts, struct fault *fault)
{
	const char *mount_path = allows_mounts ? NULL : mounts_find_context(seat->scheduler, seat->id);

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
static void delete_resume_mounted(struct lease_wait *wait, const struct fault *fault);

/* Runs again after each wait for the lease, since a job may have come meanwhile. */
static void delete_start(struct errand *errand, bool allows_mounts, const struct fault *refusal)
{
	if (refusal)
		errand->fault = *refusal;
	if (refusal || delete_check(errand->seat, allows_mounts, &errand->fault) < 0) {
		errand->status = errand->fault.code;
		errand->done(errand);
		errand_release(errand);
		return;
	}
	seat_end_view(errand->seat);
	files_give_way(errand->scheduler->files, errand->context);
	errand_need_lease(errand, 0, true);
	errand->wait.resume = allows_mounts ? delete_resume_mounted : delete_resume;
	watches_wake(errand->seat, NULL);
	errand_send(errand, errand->work, errand->done);
}

static void delete_resume(struct lease_wait *wait, const struct fault *fault)
{
	delete_start(CONTAINER_OF(wait, struct errand, wait), false, fault);
}

static void delete_resume_mounted(struct lease_wait *wait, const struct fault *fault)
{
	delete_start(CONTAINER_OF(wait, struct errand, wait), true, fault);
}

void delete_send(struct errand *errand, int (*work)(struct errand *), void (*done)(struct errand *),
		 bool allows_mounts)
{
	errand->work = work;
	errand->done = done;
	delete_start(errand, allows_mounts, NULL);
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
	/* It would be unpacked only to be deleted. */
	caller->retry.run = NULL;
	files_bar_start(scheduler->files, &deletion->bar, deletion->errand.context);
	delete_send(&deletion->errand, delete_work, delete_done, false);
	return 0;
}
