#include "api/calls/call.h"

#include <string.h>

#include "fs/context/expiry.h"
#include "fs/context/profile.h"
#include "sched/context/volume-task.h"

struct setting {
	struct volume_task task;
	char text[];
};

static int show_work(struct volume_task *task)
{
	struct volume *volume = task->node->volume;
	AUTO(json_decref) json_t *description = NULL, *profile = NULL;
	AUTO(context_close) struct context *context = NULL;
	struct fault *fault = &task->fault;
	struct holder holder;

	if (context_open_state(volume, task->context, &context, fault) < 0 ||
	    context_describe(volume, task->context, &description, fault) < 0 ||
	    profile_read(volume, task->context, &profile, fault) < 0 ||
	    lease_read_holder(context, &holder, fault) < 0)
		return fault->code;
	task->result =
		json_pack("{s:O, s:O, s:b}", "context", description, "profile", profile, "held_elsewhere",
			  holder.node[0] && strcmp(holder.node, task->node->name) != 0);
	return 0;
}

int profile_show_call(const struct call *call, struct fault *fault)
{
	return volume_task_start(&call->scheduler->node, call->caller, call->params->context, show_work,
				 fault);
}

static int set_work(struct volume_task *task)
{
	const struct context_defaults *defaults = &task->node->config->context_defaults;
	struct volume *volume = task->node->volume;
	AUTO(context_close) struct context *context = NULL;
	struct fault *fault = &task->fault;

	if (context_create(volume, task->context, defaults, fault) < 0 ||
	    context_open(volume, task->context, &context, fault) < 0 ||
	    profile_write(context, CONTAINER_OF(task, struct setting, task)->text, fault) < 0)
		return fault->code;
	context_note_use(context, defaults);
	return show_work(task);
}

int profile_set_call(const struct call *call, struct fault *fault)
{
	size_t size = strlen(call->params->profile) + 1;
	struct setting *setting = volume_task_new_in_lane(sizeof(*setting) + size, &call->scheduler->contexts,
							  call->caller, call->params->context, fault);

	if (!setting)
		return fault->code;
	memcpy(setting->text, call->params->profile, size);
	volume_task_send(&setting->task, set_work, NULL);
	return 0;
}

static int list_work(struct volume_task *task)
{
	const struct volume *volume = task->node->volume;
	AUTO(json_decref) json_t *profile = NULL;

	if (!task->context[0])
		return profile_list(volume, &task->result, &task->fault);
	if (profile_read(volume, task->context, &profile, &task->fault) < 0)
		return task->fault.code;
	task->result = json_object_size(profile) ? json_pack("{s:O}", task->context, profile) : json_object();
	return 0;
}

int profile_list_call(const struct call *call, struct fault *fault)
{
	return volume_task_start(&call->scheduler->node, call->caller, call->params->context, list_work,
				 fault);
}
