#include "sched/ops/history.h"

#include <string.h>

#include "base/jsonx.h"
#include "sched/context/prune.h"
#include "sched/ops/git-task.h"
#include "worktree/layout.h"

int history_check_available(const struct node *node, struct fault *fault)
{
	if (node->config->binds) {
		fault_say(fault, -EOPNOTSUPP,
			  "there is no history with " BIND_SETTING
			  ", because only FUSE shows workfs each change");
		return fault_remedy(fault, "use git in a job, " BIND_OR_FUSE);
	}
	return 0;
}

static int diff_check(const struct node *node, const struct diff_request *request, struct fault *fault)
{
	if (request->paths && !json_is_array(request->paths))
		return fault_say(fault, -EINVAL, "paths must be a list");
	if (!request->worktree)
		return history_check_available(node, fault);
	if (request->step || request->since)
		return fault_say(fault, -EINVAL, "a diff is of either steps or a worktree");
	return repo_check_name(request->worktree, fault);
}

static json_t *diff_to_json(struct node *node, const struct diff_request *request)
{
	AUTO(json_decref) json_t *json = git_request_new(node, request->context, request->worktree);
	json_t *members = json_pack(
		"{s:s, s:o, s:b, s:o*, s:b, s:b, s:o*, s:o}", "op",
		request->worktree ? "worktree.diff" : "history.diff", "step", jsonx_string(request->step),
		"since", request->since, "paths", json_deep_copy(request->paths), "stat", request->is_summary,
		"text_only", request->is_text_only, "max_bytes",
		request->max_bytes < 0 ? NULL : json_integer(request->max_bytes), "rules",
		policy_file_rules(node_policy(node), node->volume->path, request->context));

	return json_object_update_new(json, members) < 0 ? NULL : TAKE(json);
}

static int diff_work(struct volume_task *task)
{
	context_note_use_by_id(task->node, task->context);
	return git_task_call(CONTAINER_OF(task, struct git_task, task), NULL);
}

int history_ask_diff(struct scheduler *scheduler, const struct diff_request *request, struct caller *caller,
		     struct fault *fault)
{
	struct node *node = &scheduler->node;
	struct git_task *git;

	if (diff_check(node, request, fault) < 0)
		return fault->code;
	git = volume_task_new(sizeof(*git), node, caller, request->context, fault);
	if (!git)
		return fault->code;
	if (git_task_init(git, diff_to_json(node, request), fault) < 0) {
		volume_task_release(&git->task);
		return fault->code;
	}
	git->may_give_up = true;
	volume_task_send(&git->task, diff_work, git_task_answer);
	return 0;
}
