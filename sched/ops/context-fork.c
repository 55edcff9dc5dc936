/*
 * A fork is an import whose tree workfs-pack copies straight from another context.
 *
 * It runs in the new context's lane, and only reads the source, without its lease. So any number of forks, on
 * any nodes, copy one template at once. That the copy shows one moment is checked afterwards.
 */
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/clock.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"
#include "sched/context/trusted-commits.h"
#include "sched/context/worktree-transfer.h"
#include "sched/files/files.h"
#include "sched/ops/context-delete.h"
#include "sched/ops/context-draft.h"
#include "sched/ops/pack-task.h"

#define FORK_LOCK "fork.lock" /* in the source's state */
#define PAUSE_US 10000
#define ENDING_WAIT_US 2000000 /* a job's mark goes a moment after its caller has been answered */

struct fork {
	struct pack_task pack;
	char source_id[CONTEXT_ID_MAX + 1];
	struct context_settings settings;
	struct files_bar bar;

	/* The worker's. */
	struct context *source;
	int64_t total_bytes;
	bool is_alone;
};

static struct fork *fork_of(struct volume_task *task)
{
	return CONTAINER_OF(task, struct fork, pack.task);
}

static int fork_pause(struct fork *fork, struct fault *fault)
{
	usleep(PAUSE_US);
	return fork->pack.progress.gives_up ? fault_say(fault, -ECANCELED, "it was interrupted") : 0;
}

/* A job's files may be half written, and on network storage not yet sent. */
static int source_check_idle(struct fork *fork, struct fault *fault)
{
	int64_t deadline_us = clock_steady_us() + ENDING_WAIT_US;
	struct holder holder;

	while (lease_find_live(fork->source->volume, fork->source_id, &holder)) {
		if (clock_steady_us() > deadline_us) {
			fault_say(fault, -EBUSY, "it is in use by a job on node \"%s\"", holder.node);
			return fault_remedy(fault, "wait for it, or find it with: workfs job list %s",
					    fork->source_id);
		}
		if (fork_pause(fork, fault) < 0)
			return fault->code;
	}
	return state_check_settled(fork->source->volume, fork->source_id, fork->source->state_fd, fault);
}

/*
 * Without root's rights, reading an entry of mode 000 means changing its mode for a while, which another fork
 * would copy. So only a fork that has the lock alone does that.
 */
static int source_lock(struct fork *fork, struct fault *fault)
{
	const struct context *source = fork->source;
	int fd, operation = (fork->is_alone ? LOCK_EX : LOCK_SH) | LOCK_NB;

	while ((fd = storage_lock(source->volume, source->state_fd, FORK_LOCK, operation)) == -EWOULDBLOCK) {
		if (fork_pause(fork, fault) < 0)
			return fault->code;
	}
	return fd < 0 ? fault_set(fault, fd, "lock \"%s/" FORK_LOCK "\"", source->state_path) : fd;
}

static struct pack_request fork_request(const struct fork *fork, const struct pack *pack)
{
	struct pack_request request = pack_task_request(&fork->pack, PACK_COPY);

	snprintf(request.context_id, sizeof(request.context_id), "%s", fork->source_id);
	request.files_fd = fork->source->fd;
	request.state_fd = fork->source->state_fd;
	request.tree_fd = pack->tree_fd;
	request.is_fork = true;
	request.keeps_modes = !fork->is_alone;
	request.total_bytes = fork->total_bytes;
	request.job_limit = draft_job_limit(fork->pack.task.node->config, &fork->settings.limits);
	request.other_limit = (struct amount){ AMOUNT_MAX, AMOUNT_MAX };
	return request;
}

/* The check comes last, so that what the bases had of the source is of the same moment as its files. */
static int fork_fill(struct volume_task *task, const struct pack *pack, struct context **ret_draft,
		     json_t **ret)
{
	struct fork *fork = fork_of(task);
	struct pack_request request = fork_request(fork, pack);
	AUTO(json_decref) json_t *checked = NULL;
	struct fault *fault = &task->fault;
	AUTO(storage_unlock) int lock_fd = source_lock(fork, fault);

	if (lock_fd < 0 || source_check_idle(fork, fault) < 0 ||
	    pack_call(&request, &fork->pack.progress, ret, fault) < 0 ||
	    import_open_draft(pack, ret_draft, fault) < 0 ||
	    worktree_transfer_fork(task->node, fork->source, *ret_draft, fault) < 0)
		return fault->code;
	request.op = PACK_CHECK;
	request.tree_fd = -1;
	request.total_bytes = 0;
	snprintf(request.stamp, sizeof(request.stamp), "%s",
		 json_string_value(json_object_get(*ret, "stamp")) ?: "");
	if (source_check_idle(fork, fault) < 0 ||
	    pack_call(&request, &fork->pack.progress, &checked, fault) < 0)
		return fault->code;
	return import_seed_draft(*ret_draft, fork->source_id, &task->node->config->context_defaults, fault);
}

static int fork_work(struct volume_task *task)
{
	struct fork *fork = fork_of(task);
	struct limits *limits = &fork->settings.limits;
	struct volume *volume = task->node->volume;
	AUTO(context_close) struct context *source = NULL;
	struct usage usage;
	int r;

	if (import_check_free(volume, task->context, &task->fault) < 0 ||
	    context_open(volume, fork->source_id, &source, &task->fault) < 0 ||
	    quota_store_read(volume, fork->source_id, &usage, &task->fault) < 0)
		return task->fault.code;
	context_note_use(source, &task->node->config->context_defaults);
	trusted_commits_take_in_unleased(task->node, source);
	limits->bytes = limits->bytes < 0 ? usage.limits.bytes : limits->bytes;
	limits->inodes = limits->inodes < 0 ? usage.limits.inodes : limits->inodes;
	fork->total_bytes = amount_clamp(usage.bytes);
	fork->source = source;
	r = draft_make_context(task, &fork->settings, fork_fill);
	if (r == -EACCES) {
		fork->is_alone = true;
		r = draft_make_context(task, &fork->settings, fork_fill);
	}
	fork->source = NULL;
	return r;
}

static void fork_done(struct volume_task *task)
{
	struct fork *fork = fork_of(task);

	files_bar_stop(&fork->bar);
	if (task->status == -EEXIST)
		fault_wrap(&task->fault, "make context \"%s\"", task->context);
	if (task->status < 0 && task->status != CONTEXT_PACKED)
		fault_wrap(&task->fault, "fork context \"%s\"", fork->source_id);
	volume_task_answer(task);
}

static bool fork_gives_up(struct pack_task *pack)
{
	return pack->task.caller->left || pack->task.caller->canceled;
}

int contexts_fork(struct scheduler *scheduler, const char *source_id, const char *id,
		  const struct context_settings *settings, struct caller *caller, struct fault *fault)
{
	struct fork *fork;

	if (context_check_id(source_id, fault) < 0)
		return fault->code;
	if (strcmp(source_id, id) == 0)
		return fault_say(fault, -EINVAL, "a fork needs another id than its source's");
	fork = volume_task_new_in_lane(sizeof(*fork), &scheduler->contexts, caller, id, fault);
	if (!fork)
		return fault->code;
	snprintf(fork->source_id, sizeof(fork->source_id), "%s", source_id);
	fork->settings = *settings;
	files_bar_start(scheduler->files, &fork->bar, fork->pack.task.context);
	pack_task_watch(&fork->pack, "Copying the context, in MiB", fork_gives_up);
	delete_send(&fork->pack.task, fork_work, fork_done, false);
	return 0;
}
