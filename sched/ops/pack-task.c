#include "sched/ops/pack-task.h"

#include <stdio.h>

#include "fs/context/quota-store.h"

static json_t *pack_task_tick(struct volume_task *task)
{
	struct pack_task *pack = CONTAINER_OF(task, struct pack_task, task);
	json_int_t done = pack->progress.done >> 20, total = pack->progress.total >> 20;

	if (pack->gives_up(pack) || task->node->stopping)
		pack->progress.gives_up = true;
	/* Over HTTP, a download takes progress for its file's description. */
	if (!task->caller || task->caller->principal.role != ROLE_SOCKET)
		return NULL;
	return json_pack("{s:s, s:I, s:I}", "step", pack->step, "done", done, "total",
			 total < done ? done : total);
}

static int pack_task_check(struct pack_progress *progress, struct stall *stall, struct fault *fault)
{
	struct pack_task *pack = CONTAINER_OF(progress, struct pack_task, progress);

	if (pack->awaits_caller)
		stall->still_us = 0;
	return helper_wait_check(&pack->wait, stall, fault);
}

void pack_task_watch(struct pack_task *pack, const char *step, bool (*gives_up)(struct pack_task *pack))
{
	pack->wait = (struct helper_wait){ .node = pack->task.node, .program = "workfs-pack" };
	pack->progress.check = pack_task_check;
	pack->step = step;
	pack->gives_up = gives_up;
	volume_task_watch(&pack->task, pack_task_tick);
}

struct pack_request pack_task_request(const struct pack_task *pack, enum pack_op op)
{
	struct pack_request request = { .op = op,
					.archive_fd = -1,
					.files_fd = -1,
					.state_fd = -1,
					.tree_fd = -1,
					.is_local = pack->task.node->volume->is_local };

	snprintf(request.context_id, sizeof(request.context_id), "%s", pack->task.context);
	return request;
}

int pack_task_write(struct pack_task *pack, enum pack_op op, int archive_fd, json_t **ret)
{
	struct context_state *state = &pack->task.active->state;
	struct pack_request request = pack_task_request(pack, op);
	struct fault *fault = &pack->task.fault;
	struct usage usage;
	int r;

	if (quota_store_read(state->context->volume, state->id, &usage, fault) < 0)
		return fault->code;
	request.archive_fd = archive_fd;
	request.files_fd = state->context->fd;
	request.state_fd = state->context->state_fd;
	request.total_bytes = amount_clamp(usage.bytes);
	r = context_state_close_store(state, fault);
	if (r >= 0)
		r = pack_call(&request, &pack->progress, ret, fault);
	context_state_close(state);
	return r;
}
