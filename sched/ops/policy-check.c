#include "sched/ops/policy-check.h"

#include <string.h>

#include "base/jsonx.h"
#include "base/path.h"
#include "sched/context/volume-task.h"
#include "sched/jobs/standing.h"

struct check {
	struct volume_task task;
	struct policy *policy;
	json_t *inert_rules;
	bool reaches_any_host;
	char script[];
};

static json_t *notes_list(json_t *notes)
{
	json_t *list = json_array();

	for (void *at = json_object_iter(notes); at; at = json_object_iter_next(notes, at))
		json_array_append_new(list, jsonx_string(json_object_iter_key(at)));
	return list;
}

static int check_work(struct volume_task *task)
{
	struct check *check = CONTAINER_OF(task, struct check, task);
	struct volume *volume = task->node->volume;
	const char *id = task->context;
	AUTO(judgement_clear) struct judgement judgement = { 0 };
	AUTO(free) char *workspace = path_join(volume->path, id[0] ? id : "ID");
	AUTO(context_close) struct context *context = NULL;
	struct subject subject = {
		.command = check->script,
		.command_size = strlen(check->script),
		.workspace = workspace,
		.workspace_fd = -1,
		.reaches_any_host = check->reaches_any_host,
	};
	int r = id[0] ? context_open(volume, id, &context, &task->fault) : 0;

	if (r == -ENOENT)
		return fault_say(&task->fault, r, "there is no context \"%s\"", id);
	if (r < 0)
		return r;
	if (context)
		subject.workspace_fd = context->fd;
	if (!workspace)
		return fault_set(&task->fault, -ENOMEM, "check the script");
	if (standing_judge(context, check->policy, &subject, &judgement, &task->fault) < 0)
		return task->fault.code;
	task->result = judgement_to_json(&judgement);
	if (json_object_set_new(task->result, "inert_rules", TAKE(check->inert_rules)) < 0 ||
	    (judgement.notes && json_object_set_new(task->result, "notes", notes_list(judgement.notes)) < 0))
		return fault_set(&task->fault, -ENOMEM, "check the script");
	return 0;
}

static void check_done(struct volume_task *task)
{
	struct check *check = CONTAINER_OF(task, struct check, task);

	policy_unref(check->policy);
	json_decref(check->inert_rules);
	volume_task_answer(task);
}

int policy_check(struct scheduler *scheduler, const char *context, const char *script, struct caller *caller,
		 struct fault *fault)
{
	struct policy *policy = node_policy(&scheduler->node);
	const struct fault *malformed = policy_watch_fault(scheduler->node.policy_watch);
	size_t size = strlen(script) + 1;
	struct check *check;

	if (malformed) {
		*fault = *malformed;
		if (fault->remedy[0])
			return fault->code;
		return fault_remedy(fault, "jobs keep the last good policy until that is put right");
	}
	check = volume_task_new(sizeof(*check) + size, &scheduler->node, caller, context, fault);
	if (!check)
		return fault->code;
	check->policy = policy_ref(policy);
	check->inert_rules = json_deep_copy(policy_watch_inert_rules(scheduler->node.policy_watch));
	check->reaches_any_host =
		policy_reaches_any_host(policy, scheduler->node.config->network.allows_public);
	memcpy(check->script, script, size);
	volume_task_send(&check->task, check_work, check_done);
	return 0;
}
