#include "sched/ops/standing-approvals.h"

#include <string.h>

#include "sched/context/volume-task.h"
#include "sched/jobs/standing.h"

struct revocation {
	struct volume_task task;
	struct principal author;
	uid_t uid;
	char id[];
};

static int list_work(struct volume_task *task)
{
	AUTO(context_close) struct context *context = NULL;

	if (context_open_state(task->node->volume, task->context, &context, &task->fault) < 0)
		return task->fault.code;
	return standing_read(context, &task->result, &task->fault);
}

int approvals_list(struct scheduler *scheduler, const char *context, struct caller *caller,
		   struct fault *fault)
{
	return volume_task_start(&scheduler->node, caller, context, list_work, fault);
}

static int revoke_work(struct volume_task *task)
{
	struct revocation *revocation = CONTAINER_OF(task, struct revocation, task);
	AUTO(context_close) struct context *context = NULL;

	if (context_open_state(task->node->volume, task->context, &context, &task->fault) < 0)
		return task->fault.code;
	return standing_revoke(context, revocation->id, principal_name(&revocation->author, revocation->uid),
			       &task->result, &task->fault);
}

int approvals_revoke(struct scheduler *scheduler, const char *context, const char *id, struct caller *caller,
		     struct fault *fault)
{
	size_t size = strlen(id) + 1;
	struct revocation *revocation =
		volume_task_new(sizeof(*revocation) + size, &scheduler->node, caller, context, fault);

	if (!revocation)
		return fault->code;
	revocation->author = caller->principal;
	revocation->uid = caller->uid;
	memcpy(revocation->id, id, size);
	volume_task_send(&revocation->task, revoke_work, NULL);
	return 0;
}
