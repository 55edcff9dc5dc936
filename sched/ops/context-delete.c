#include "sched/ops/context-delete.h"

#include <fcntl.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"
#include "sched/context/active-context.h"
#include "sched/context/publishing.h"
#include "sched/files/files.h"
#include "sched/helpers/view-linger.h"
#include "sched/ops/contexts.h"
#include "sched/ops/mounts.h"
#include "sched/ops/worktrees.h"
#include "worktree/layout.h"
#include "worktree/manifest.h"

/* Says why the account is a failure. A symbolic ref is skipped too, but holds no work. */
static void delete_explain(const json_t *account, struct fault *fault)
{
	const char *ref, *error = json_string_value(json_object_get(account, "error"));
	const json_t *reason;

	fault_say(fault, -EBUSY, "%s", error ? error : "a ref was left out");
	json_object_foreach (json_object_get(account, "skipped"), ref, reason) {
		if (json_is_string(reason) && strcmp(json_string_value(reason), SKIPPED_SYMBOLIC) != 0) {
			fault_say(fault, -EBUSY, "%s: %s", ref, json_string_value(reason));
			return;
		}
	}
}

int delete_publish(const struct node *node, const struct context *context, json_t *kept, struct fault *fault)
{
	AUTO(json_decref) json_t *manifest = NULL, *accounts = NULL;
	const char *name;

	if (manifest_read(context, &manifest, fault) < 0) {
		fault_wrap(fault, "it is not known whether its commits are published");
		return fault->remedy[0] ? fault->code
					: fault_remedy(fault, "to give them up, remove %s/worktrees.json",
						       context->state_path);
	}
	accounts = publishing_run(node, context, manifest, NULL);
	name = json_string_value(json_object_get(publishing_failure(accounts), "worktree"));
	if (!name)
		return json_array_size(accounts) ? publishing_keep(node, context->id, accounts, kept, fault)
						 : 0;
	delete_explain(publishing_failure(accounts), fault);
	fault_wrap(fault, "the commits of worktree \"%s\" can't be published", name);
	return fault_remedy(fault,
			    "keep them with: workfs context export; or to give them up: workfs worktree "
			    "remove %s %s --force",
			    context->id, name);
}

/* Every view makes the folder, so only its entries tell. */
static bool may_have_bases(const struct volume *volume)
{
	AUTO(close) int fd = openat(volume->fd, REPOS_DIR, O_PATH | O_DIRECTORY | O_CLOEXEC);
	AUTO(closedir) DIR *dir = fd < 0 ? NULL : dir_open(fd);

	if (!dir)
		return errno != ENOENT;
	return dir_next(dir, &(struct dirent *){ NULL }) != 0;
}

void delete_traces(const struct volume_task *task, json_t *kept)
{
	struct fault fault;

	if (may_have_bases(task->node->volume) &&
	    publishing_prune(task->node, task->context, kept, &fault) < 0)
		log_fault(&fault);
}

int delete_retry(struct volume_task *task, int (*step)(struct volume *, const char *id, struct fault *))
{
	int64_t deadline_us = clock_steady_us() + INT64_C(3000) * VIEW_GIVE_WAY_MS;
	int r;

	while ((r = step(task->node->volume, task->context, &task->fault)) == -EBUSY &&
	       clock_steady_us() < deadline_us)
		state_knock(task->node->volume, task->context);
	return r;
}

/* The folder may live on under another name, and nothing can be published without it. */
static int delete_check_missing(struct volume *volume, const char *id, struct fault *fault)
{
	AUTO(json_decref) json_t *manifest = NULL;

	if (manifest_peek(volume, id, &manifest, fault) < 0)
		return fault->code;
	if (json_object_size(json_object_get(manifest, "worktrees")) == 0)
		return 0;
	fault_say(fault, -EBUSY,
		  "its folder is missing, and its worktrees may have stashes or unpublished commits");
	return fault_remedy(fault,
			    "if you moved the folder, move it back, and rename it with context export and "
			    "import; otherwise first run: workfs context create %s",
			    id);
}

/*
 * Only the receipts can say whether an uncertain job may still be writing. Where they can't be opened, as on
 * a full volume, the in-use lock is all there is; but publishing does without them. A context is packed only
 * once it has passed both checks.
 */
static int delete_check_safe(struct context_state *state, json_t *kept, struct fault *fault)
{
	struct volume *volume = state->node->volume;
	AUTO(context_close) struct context *context = NULL;
	int r = context_state_open(state, STATE_OPEN_RENEW, fault);

	if (r >= 0)
		r = context_state_check_free(state, fault);
	if (r == -EREMOTE || r == -EBUSY || r == -EPROTONOSUPPORT || r == -EROFS)
		return r;
	r = context_open(volume, state->id, &context, fault);
	if (r == -ENOENT)
		return delete_check_missing(volume, state->id, fault);
	if (r == -ENOTDIR || r == CONTEXT_PACKED)
		return 0;
	return r < 0 ? r : delete_publish(state->node, context, kept, fault);
}

static int delete_work(struct volume_task *task)
{
	struct volume *volume = task->node->volume;
	struct context_state *state = &task->active->state;
	struct fault *fault = &task->fault;
	AUTO(json_decref) json_t *kept = json_object();
	bool had_worktrees;
	int r = context_check_own(volume, task->context, fault);

	if (r < 0 || (r = delete_check_safe(state, kept, fault)) < 0)
		return r == -EREMOTE ? r : fault_wrap(fault, "delete context \"%s\"", task->context);
	had_worktrees =
		!state->manifest || json_object_size(json_object_get(state->manifest, "worktrees")) > 0;
	context_state_close(state);
	r = delete_retry(task, context_delete);
	if (had_worktrees && (r >= 0 || r == -ENOENT))
		delete_traces(task, kept);
	if (r < 0)
		return r;
	task->result = json_pack("{s:s, s:b, s:O*}", "context_id", task->context, "deleted", true, "kept",
				 json_object_size(kept) > 0 ? kept : NULL);
	return 0;
}

static int delete_check_idle(struct volume_task *task)
{
	struct active_context *active = task->active;
	struct fault *fault = &task->fault;

	if (jobs_check_none(active, fault) < 0)
		return fault->code;
	if (worktrees_are_edited(active))
		return fault_say(fault, -EBUSY,
				 "context \"%s\" is in use: a worktree is being added or removed",
				 active->id);
	if (lease_user_find(&active->users, LEASE_FILE_CALL))
		return fault_say(fault, -EBUSY, "context \"%s\" is in use: a file is being written",
				 active->id);
	shared_views_give_way(task->node, task->context);
	active_context_end_view(active);
	watches_wake(active, NULL);
	return 0;
}

static int delete_check_unmounted(struct volume_task *task)
{
	const char *path = mounts_find_context(scheduler_of(task->node), task->context);

	if (!path)
		return delete_check_idle(task);
	fault_say(&task->fault, -EBUSY, "context \"%s\" is in use: it is mounted at \"%s\"", task->context,
		  path);
	return fault_remedy(&task->fault, "unmount it first with: workfs unmount DIR");
}

void delete_send(struct volume_task *task, int (*work)(struct volume_task *),
		 void (*done)(struct volume_task *), bool allows_mounts)
{
	task->check = allows_mounts ? delete_check_idle : delete_check_unmounted;
	volume_task_need_lease(task, 0, true);
	volume_task_send(task, work, done);
}

/* Without the bar, a client that polls a file would keep the context in use for ever. */
struct deletion {
	struct volume_task task;
	struct files_bar bar;
};

static void delete_done(struct volume_task *task)
{
	files_bar_stop(&CONTAINER_OF(task, struct deletion, task)->bar);
	volume_task_answer(task);
}

int contexts_delete(struct scheduler *scheduler, const char *id, struct caller *caller, struct fault *fault)
{
	struct deletion *deletion =
		volume_task_new_in_lane(sizeof(*deletion), &scheduler->contexts, caller, id, fault);

	if (!deletion)
		return fault->code;
	/* It would be unpacked only to be deleted. */
	caller->retry.unpack = NULL;
	deletion->task.makes_room = true;
	files_bar_start(scheduler->files, &deletion->bar, deletion->task.context);
	delete_send(&deletion->task, delete_work, delete_done, false);
	return 0;
}
