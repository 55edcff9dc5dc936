#include "sched/jobs/spare.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/path.h"
#include "sched/helpers/host-snapshot.h"
#include "sched/helpers/sandbox-cleanup.h"

#define SNAPSHOT_AGAIN_MS 50
/* Their number follows the limit on descriptors, of which a spare takes 11. */
#define IDLE_CONTEXTS_PER_SPARE 4

struct spare {
	struct node *node;
	struct job_queue *queue; /* NULL once it is taken or discarded */
	struct list link;
	struct loop_timer start_timer, life_timer;
	struct loop_watch exit_watch;
	struct sandbox *sandbox;

	/* What it is for. */
	const struct config *config;
	struct policy *policy;
	struct job_access access;
	json_t *manifest;
	char scratch[CONTEXT_ID_MAX + sizeof("/" CONTEXT_SCRATCH)]; /* within the view */
	int view_fd;                                                /* its root */

	/* Its task's, while is_snapshotting. */
	bool is_snapshotting;
	struct task task;
	int status;
	struct limit_group *limit_group;

	/* Handed from one spare to the next. */
	struct host_snapshot *snapshot; /* the task's too */
	int64_t snapshot_us;
	int tree_fd; /* built after the snapshot was taken; or -1 */
};

void spare_free(struct spare *spare)
{
	sandbox_cleanup_start(spare->node, spare->sandbox, spare->limit_group, spare->tree_fd);
	host_snapshot_free(spare->snapshot);
	policy_unref(spare->policy);
	job_access_clear(&spare->access);
	json_decref(spare->manifest);
	fd_close(&spare->view_fd);
	free(spare);
}

static void spare_detach(struct spare *spare)
{
	spare->queue->jobs->spare_count--;
	TAKE(spare->queue)->spare = NULL;
	list_remove(&spare->link);
	loop_timer_stop(&spare->start_timer);
	loop_timer_stop(&spare->life_timer);
	loop_watch_stop(&spare->exit_watch);
}

static void spare_end(void *data)
{
	struct spare *spare = data;

	spare_detach(spare);
	if (!spare->is_snapshotting)
		spare_free(spare);
}

void spare_discard(struct job_queue *queue)
{
	if (queue->spare)
		spare_end(queue->spare);
}

static void spare_on_exit(void *data, unsigned ready)
{
	struct spare *spare = data;

	(void)ready;
	if (poll(&(struct pollfd){ .fd = spare->sandbox->pid_fd, .events = POLLIN }, 1, 0) > 0)
		spare_end(spare);
}

static int spare_build(struct spare *spare)
{
	struct fault fault;

	if (job_sandbox_start(spare->queue, spare->config, spare->policy, &spare->access, spare->limit_group,
			      NULL, &spare->tree_fd, &spare->sandbox, &fault) < 0)
		return fault.code;
	return loop_watch_start(&spare->exit_watch, spare->node->loop, spare->sandbox->pid_fd, POLLIN,
				spare_on_exit, spare);
}

/* Before process 1 starts, so that no change can fall between what it saw and what the snapshot did. */
static void snapshot_work(struct task *task)
{
	struct spare *spare = CONTAINER_OF(task, struct spare, task);
	struct fault fault;

	if (!spare->snapshot) {
		spare->snapshot_us = clock_steady_us();
		spare->status = host_snapshot_new(spare->node, policy_masks(spare->policy), &spare->snapshot);
		if (spare->status < 0)
			return;
	}
	spare->access.hidden = credentials_hidden_paths(spare->config->credentials);
	spare->status = job_limits_enclose(spare->node, spare->policy, &spare->limit_group, &fault);
}

static void spare_start(void *data);

static void snapshot_done(struct task *task)
{
	struct spare *spare = CONTAINER_OF(task, struct spare, task);

	spare->is_snapshotting = false;
	if (!spare->queue)
		spare_free(spare);
	else if (spare->status == -EAGAIN && !spare->snapshot)
		loop_timer_start(&spare->start_timer, spare->node->loop, SNAPSHOT_AGAIN_MS, spare_start,
				 spare);
	else if (spare->status < 0 || spare_build(spare) < 0)
		spare_end(spare);
}

static void spare_start(void *data)
{
	struct spare *spare = data;

	spare->is_snapshotting = true;
	spare->task = (struct task){ .work = snapshot_work, .done = snapshot_done };
	task_submit(spare->node->config_workers, NULL, &spare->task);
}

static bool is_same(const json_t *one, const json_t *other)
{
	return one == other || json_equal(one, other);
}

static bool access_is_same(const struct job_access *one, const struct job_access *other)
{
	return is_same(one->credentials, other->credentials) && is_same(one->endpoints, other->endpoints) &&
	       is_same(one->env, other->env) && is_same(one->files, other->files);
}

/* A spare outlives neither its view nor the node's settings. */
static bool spare_fits(const struct spare *spare, const struct job *job)
{
	return spare->policy == job->ruling.policy && access_is_same(&spare->access, &job->grants.access) &&
	       is_same(spare->manifest, job->view.manifest);
}

static struct spare *spare_new(const struct job *job)
{
	struct spare *spare = calloc(1, sizeof(*spare));

	if (!spare)
		return NULL;
	spare->node = job->node;
	spare->config = job->node->config;
	spare->tree_fd = -1;
	spare->policy = policy_ref(job->ruling.policy);
	spare->access = (struct job_access){
		.credentials = json_incref(job->grants.access.credentials),
		.endpoints = json_incref(job->grants.access.endpoints),
		.env = json_incref(job->grants.access.env),
		.files = json_incref(job->grants.access.files),
	};
	spare->manifest = json_incref(job->view.manifest);
	snprintf(spare->scratch, sizeof(spare->scratch), "%s/" CONTEXT_SCRATCH, job->active->id);
	spare->view_fd = fcntl(job->active->view_user.view->root_fd, F_DUPFD_CLOEXEC, 0);
	if (spare->view_fd < 0)
		spare_free(TAKE(spare));
	return spare;
}

static int64_t spare_limit(const struct jobs *jobs)
{
	const struct node *node = jobs->node;
	int64_t wanted = node->config->max_spare_sandboxes;
	int64_t affordable = (int64_t)jobs->contexts->idle_limit / IDLE_CONTEXTS_PER_SPARE;

	/* A mount on one of a context's files comes off when that is replaced, as .context.json is. */
	if (node->config->binds)
		return 0;
	return wanted < affordable ? wanted : affordable;
}

static bool spare_is_wanted(const struct job *job)
{
	const struct active_context *active = job->active;
	const struct shared_view *view = active->view_user.view;
	const struct job_queue *queue = job->slot.queue;
	int64_t limit = spare_limit(queue->jobs);

	if (job_has_runtime(job))
		return false;
	if (active->own_volume_path || !view || !view->is_ready || limit == 0)
		return false;
	if (queue->spare)
		return !spare_fits(queue->spare, job);
	if (queue->jobs->spare_count < limit)
		return true;
	/* Only a context that has come back takes another's place, and not while its next job is waiting. */
	return queue->has_run_job && queue->queued_count == 0;
}

/*
 * The job has just confirmed the snapshot, and each later one does so again. What no snapshot shows, such as
 * a new Java installation's keystore, is found when the tree has had its time.
 */
static void spare_inherit(struct spare *spare, const struct job *job)
{
	struct spare *last = job->sandbox.spare;

	if (!last || last->config != spare->config ||
	    clock_steady_us() - last->snapshot_us > spare->config->spare_sandbox_ms * 1000)
		return;
	spare->snapshot = TAKE(last->snapshot);
	spare->snapshot_us = last->snapshot_us;
	spare->tree_fd = fd_take(last->tree_fd < 0 ? &job->sandbox.process->tree_fd : &last->tree_fd);
}

static void spare_extend_life(struct spare *spare)
{
	list_remove(&spare->link);
	list_append(&spare->queue->jobs->spares, &spare->link);
	loop_timer_start(&spare->life_timer, spare->node->loop, spare->config->spare_sandbox_ms, spare_end,
			 spare);
}

void spare_prepare(const struct job *job)
{
	struct job_queue *queue = job->slot.queue;
	struct jobs *jobs = queue->jobs;
	bool is_wanted = spare_is_wanted(job);
	struct spare *spare;

	queue->has_run_job = true;
	if (!is_wanted) {
		if (queue->spare)
			spare_extend_life(queue->spare);
		return;
	}
	spare_discard(queue);
	spare = spare_new(job);
	if (!spare)
		return;
	spare->queue = queue;
	queue->spare = spare;
	spare_inherit(spare, job);
	spare_extend_life(spare);
	spare_start(spare);
	if (++jobs->spare_count > spare_limit(jobs))
		spare_end(LIST_FRONT(&jobs->spares, struct spare, link));
}

bool spare_take(struct job *job)
{
	struct spare *spare = job->slot.queue->spare;

	if (!spare || job->checkout)
		return false;
	if (!spare_fits(spare, job)) {
		spare_end(spare);
		return false;
	}
	/* It is left for the next job, or jobs that follow each other closely would never get one. */
	if (!spare->sandbox)
		return false;
	spare_detach(spare);
	job->sandbox.spare = spare;
	job->sandbox.process = TAKE(spare->sandbox);
	job->limits.limit_group = TAKE(spare->limit_group);
	return true;
}

/*
 * Looking scratch up makes the kernel check its entry with the view. If that has gone or moved, the mount
 * table shows another path for the root of /tmp.
 */
static bool spare_has_scratch(const struct spare *spare, int mounts_fd)
{
	AUTO(close) int fd = open_beneath(spare->view_fd, spare->scratch, O_PATH | O_DIRECTORY, 0);
	AUTO(free) char *table = NULL;
	char columns[sizeof(spare->scratch) + sizeof(" / /tmp ")];

	snprintf(columns, sizeof(columns), " /%s /tmp ", spare->scratch);
	return fd >= 0 && mount_table_read(mounts_fd, &table) == 0 && strstr(table, columns);
}

bool spare_confirm(const struct spare *spare, int mounts_fd)
{
	return host_snapshot_is_current(spare->snapshot) && spare_has_scratch(spare, mounts_fd);
}
