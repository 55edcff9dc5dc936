#include "sched/daemon/lifecycle.h"

#include "base/clock.h"
#include "base/log.h"
#include "fs/volume/reserve.h"
#include "sched/cluster/cluster.h"
#include "sched/context/volume-task.h"
#include "sched/ops/mounts.h"
#include "sched/peers/peer-forward.h"
#include "sched/peers/peer-serve.h"

#define CONFIG_WAIT_US 1000000 /* at a stop, for a config folder that hangs */

static int sweep_work(struct volume_task *task)
{
	struct volume *volume = task->node->volume;

	stage_dir_sweep(&task->node->stage);
	reserve_fill(volume);
	if (volume_sweep(volume, &task->fault) < 0 || mail_sweep(volume, &task->fault) < 0)
		log_fault(&task->fault);
	return 0;
}

static void scheduler_answer_want(struct peers *peers, const json_t *message, struct caller *caller)
{
	handover_answer(&scheduler_of(peers->node)->contexts, message, caller);
}

int scheduler_new(const struct node *given, struct scheduler **ret, struct fault *fault)
{
	struct scheduler *scheduler = calloc(1, sizeof(*scheduler));
	struct node *node;

	if (!scheduler)
		return fault_set(fault, -ENOMEM, "start the scheduler");
	node = &scheduler->node;
	*node = *given;
	peers_init(&scheduler->peers, node, scheduler_answer_want);
	active_contexts_init(&scheduler->contexts, &scheduler->peers);
	jobs_init(&scheduler->jobs, &scheduler->contexts);
	list_init(&scheduler->mounts);
	/* A local disk can be full before the sweep has begun. */
	if (node->volume->is_local)
		reserve_fill(node->volume);
	if (node_open(node, fault) < 0 || files_new(&scheduler->contexts, &scheduler->files, fault) < 0 ||
	    cluster_new(node, &node->cluster, fault) < 0 ||
	    volume_task_start(node, NULL, NULL, sweep_work, fault) < 0) {
		scheduler_free(scheduler);
		return fault->code;
	}
	scheduler->jobs.files = scheduler->files;
	fence_reclaim_all(&scheduler->contexts);
	mounts_resume(scheduler);
	gc_start_timers(scheduler);
	*ret = scheduler;
	return 0;
}

void scheduler_free(struct scheduler *scheduler)
{
	peer_requests_clear(&scheduler->peers.requests);
	cluster_free(scheduler->node.cluster);
	files_free(scheduler->files);
	jobs_clear(&scheduler->jobs);
	node_close(&scheduler->node);
	free(scheduler);
}

/* These are no reason for an idle daemon to stay. */
static size_t timers_tasks(const struct scheduler *scheduler)
{
	return scheduler->peers.inbox.is_looking + scheduler->gc.timed_task_pending +
	       scheduler->gc.reads_clock + cluster_tasks(scheduler->node.cluster);
}

static bool scheduler_is_busy(const struct scheduler *scheduler)
{
	return scheduler->contexts.count > scheduler->contexts.idle_count ||
	       !list_is_empty(&scheduler->mounts) || files_are_busy(scheduler->files) ||
	       scheduler->peers.requests.count > 0 || !list_is_empty(&scheduler->peers.forwards) ||
	       !list_is_empty(&scheduler->peers.served) ||
	       workers_pending(scheduler->node.workers) > timers_tasks(scheduler);
}

int64_t scheduler_idle_ms(const struct scheduler *scheduler)
{
	return scheduler_is_busy(scheduler) ? 0 : (clock_steady_us() - scheduler->node.last_busy_us) / 1000;
}

static void scheduler_check_stopped(void *data)
{
	struct scheduler *scheduler = data;

	if (scheduler->contexts.count > 0 || scheduler->gc.runs > 0 || timers_tasks(scheduler) > 0 ||
	    scheduler_is_busy(scheduler) ||
	    (workers_pending(scheduler->node.config_workers) > 0 &&
	     clock_steady_us() - scheduler->stopping_since_us < CONFIG_WAIT_US))
		loop_timer_start(&scheduler->stop_timer, scheduler->node.loop, 2, scheduler_check_stopped,
				 scheduler);
	else
		scheduler->on_stopped(scheduler->on_stopped_data);
}

void scheduler_stop(struct scheduler *scheduler, const char *reason, bool keeps_mounts,
		    void (*on_stopped)(void *data), void *data)
{
	struct fault fault;

	fault_say(&fault, -ECONNABORTED, "%s", reason);
	gc_stop_timers(scheduler);
	cluster_stop(scheduler->node.cluster);
	scheduler->node.stopping = true;
	scheduler->stopping_since_us = clock_steady_us();
	scheduler->on_stopped = on_stopped;
	scheduler->on_stopped_data = data;
	LIST_EACH (active, &scheduler->contexts.all, struct active_context, link) {
		watches_wake(active, NULL);
		handover_fail(active, &fault);
	}
	jobs_stop(&scheduler->jobs, fault.text);
	look_fail_waits(&scheduler->node.policy_look, &fault);
	files_stop(scheduler->files);
	peer_forward_stop(&scheduler->peers);
	peer_serve_stop(&scheduler->peers);
	mounts_end_all(scheduler, keeps_mounts);
	loop_timer_start(&scheduler->stop_timer, scheduler->node.loop, 0, scheduler_check_stopped, scheduler);
}
