/* A file call goes to the node where its context has a live job, so that both use one view. */
#include <string.h>

#include "api/calls/call.h"
#include "base/clock.h"
#include "sched/context/volume-task.h"
#include "sched/files/files.h"
#include "sched/peers/peer-forward.h"

#define SEARCHES_MAX 1024
#define READER_PATIENCE_US 400000 /* after the first request that had no answer */

/* For the node that has a live job. */
struct search {
	struct volume_task task;
	struct service *service;
	struct loop_timer deadline;
	bool changes;
};

static int search_work(struct volume_task *task)
{
	return lease_find_live(task->node->volume, task->context, &task->holder) &&
	       strcmp(task->holder.inbox, task->node->inbox) != 0;
}

/* If the volume hangs, the call here has a deadline of its own, and names the cause. */
static void search_stay(void *data)
{
	struct search *search = data;
	struct caller *caller = TAKE(search->task.caller);

	caller->forwarding.stays_here = true;
	caller->retry.run(caller);
}

static void search_done(struct volume_task *task)
{
	struct search *search = CONTAINER_OF(task, struct search, task);
	struct fault fault;

	loop_timer_stop(&search->deadline);
	search->service->file_searches--;
	if (!task->caller)
		return;
	if (task->caller->left || task->caller->canceled) {
		fault_say(&fault, -ECANCELED, "canceled by its caller");
		caller_fail(task->caller, &fault);
	} else if (task->node->stopping) {
		forward_fail_stopped(task->caller);
	} else if (task->status > 0) {
		peer_forward(&search->service->scheduler->peers, &task->holder,
			     search->changes ? FORWARD_CHANGE : FORWARD_QUERY, task->caller);
	} else {
		search_stay(search);
	}
}

static int search_start(const struct call *call, struct fault *fault)
{
	struct node *node = &call->scheduler->node;
	struct search *search;

	if (call->service->file_searches >= SEARCHES_MAX)
		return fault_say(fault, -EAGAIN, "this node is already serving %d file calls", SEARCHES_MAX);
	search = volume_task_new(sizeof(*search), node, call->caller, call->params->context, fault);
	if (!search)
		return fault->code;
	search->service = call->service;
	search->changes = call->variant >= FILE_WRITE;
	call->service->file_searches++;
	loop_timer_start(&search->deadline, node->loop, node->config->lease_timeout_ms, search_stay, search);
	volume_task_send(&search->task, search_work, search_done);
	return 0;
}

/* Reading here does no harm to the jobs of a node that is silent. A change might, so that fails in the end.
 */
static bool call_stays_here(const struct call *call)
{
	const struct caller *caller = call->caller;
	int64_t silent_since_us = caller->forwarding.silent_since_us;

	if (call->variant < FILE_WRITE && silent_since_us &&
	    clock_steady_us() - silent_since_us > READER_PATIENCE_US)
		return true;
	return caller->is_remote || caller->forwarding.stays_here ||
	       handover_live_job(&call->scheduler->contexts, call->params->context);
}

int file_call(const struct call *call, struct fault *fault)
{
	const struct params *params = call->params;
	struct file_request request = {
		.verb = call->variant,
		.context = params->context,
		.path = params->path ? params->path : "",
		.to = params->to,
		.cursor = params->cursor,
		.pattern = params->pattern,
		.glob = params->glob,
		.if_match = params->if_match,
		.if_none_match = params->if_none_match,
		.content = params->content,
		.old_text = params->old_text,
		.new_text = params->new_text,
		.offset = params->offset,
		.length = params->length,
		.limit = params->limit,
		.mode = params->mode,
		.follow = params->follow,
		.parents = params->parents,
		.all = params->all,
		.regex = params->regex,
		.ignore_case = params->ignore_case,
		.no_ignore = params->no_ignore,
		.context_lines = params->context_lines,
		.overwrite = params->overwrite,
		.recursive = params->recursive,
		.no_folder = params->no_folder,
		.as_text = params->as_text,
	};

	if (!call_stays_here(call))
		return search_start(call, fault);
	return files_call(call->scheduler->files, &request, call->caller, fault);
}
