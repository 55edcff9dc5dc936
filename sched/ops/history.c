#include "sched/ops/history.h"

#include <string.h>

#include "base/jsonx.h"
#include "fs/context/expiry.h"
#include "fs/context/former-ids.h"
#include "fs/history/history.h"
#include "sched/context/prune.h"
#include "sched/ops/git-task.h"
#include "sched/ops/job-query.h"
#include "worktree/layout.h"

struct diff_task {
	struct git_task git;
	struct policy *policy;
};

struct listing {
	struct volume_task task;
	char cursor[STEP_ID_SIZE]; /* or "" */
	size_t limit;
};

int history_check_available(const struct node *node, struct fault *fault)
{
	if (node->config->binds) {
		fault_say(fault, -EOPNOTSUPP,
			  "there is no history with " BIND_SETTING
			  ", because only FUSE shows workfs each change");
		return fault_remedy(fault, "use git in a job, " BIND_OR_FUSE);
	}
	if (!node->config->keeps_history) {
		fault_say(fault, -EOPNOTSUPP, "history is turned off");
		return fault_remedy(fault, "set \"history\" to true in workfs.json");
	}
	return 0;
}

static int context_use(struct volume_task *task, struct context **ret)
{
	if (context_open(task->node->volume, task->context, ret, &task->fault) < 0)
		return task->fault.code;
	context_note_use(*ret, &task->node->config->context_defaults);
	return 0;
}

static int list_work(struct volume_task *task)
{
	const struct listing *listing = CONTAINER_OF(task, struct listing, task);
	AUTO(context_close) struct context *context = NULL;

	if (context_use(task, &context) < 0)
		return task->fault.code;
	return history_list(context, listing->cursor[0] ? listing->cursor : NULL, listing->limit,
			    &task->result, &task->fault);
}

int history_ask_list(struct scheduler *scheduler, const char *context, const char *cursor, int64_t limit,
		     struct caller *caller, struct fault *fault)
{
	struct listing *listing;

	if (history_check_available(&scheduler->node, fault) < 0 || page_check_limit(limit, fault) < 0)
		return fault->code;
	if (cursor && strlen(cursor) != STEP_ID_SIZE - 1)
		return fault_say(fault, -EINVAL, "the cursor is not one that a page of steps gave");
	listing = volume_task_new(sizeof(*listing), &scheduler->node, caller, context, fault);
	if (!listing)
		return fault->code;
	listing->limit = limit < 0 ? PAGE_LIMIT_MAX : limit;
	snprintf(listing->cursor, sizeof(listing->cursor), "%s", cursor ?: "");
	volume_task_send(&listing->task, list_work, NULL);
	return 0;
}

static int clear_work(struct volume_task *task)
{
	AUTO(context_close) struct context *context = NULL;

	if (context_use(task, &context) < 0)
		return task->fault.code;
	return history_clear(context, &task->result, &task->fault);
}

int history_ask_clear(struct scheduler *scheduler, const char *context, struct caller *caller,
		      struct fault *fault)
{
	return volume_task_start(&scheduler->node, caller, context, clear_work, fault);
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
	json_t *members = json_pack("{s:s, s:o, s:b, s:o*, s:b, s:b, s:o*}", "op",
				    request->worktree ? "worktree.diff" : "history.diff", "step",
				    jsonx_string(request->step), "since", request->since, "paths",
				    json_deep_copy(request->paths), "stat", request->is_summary, "text_only",
				    request->is_text_only, "max_bytes",
				    request->max_bytes < 0 ? NULL : json_integer(request->max_bytes));

	return json_object_update_new(json, members) < 0 ? NULL : TAKE(json);
}

/* The rules depend on the context's former ids, which are on the volume. */
static int diff_add_rules(struct diff_task *diff, struct fault *fault)
{
	const struct volume_task *task = &diff->git.task;
	AUTO(context_close) struct context *context = NULL;
	AUTO(json_decref) json_t *ids = NULL;
	struct volume *volume = task->node->volume;

	if (context_open(volume, task->context, &context, fault) < 0 ||
	    former_ids_read(volume, context->state_fd, context->id, &ids, fault) < 0)
		return fault->code;
	if (json_object_set_new(diff->git.request, "rules",
				policy_file_rules(diff->policy, volume->path, context->id, ids)) < 0)
		return fault_set(fault, -ENOMEM, "list the file rules");
	return 0;
}

static int diff_work(struct volume_task *task)
{
	struct diff_task *diff = CONTAINER_OF(task, struct diff_task, git.task);

	context_note_use_by_id(task->node, task->context);
	return diff_add_rules(diff, &task->fault) < 0 ? task->fault.code : git_task_call(&diff->git, NULL);
}

static void diff_done(struct volume_task *task)
{
	policy_unref(CONTAINER_OF(task, struct diff_task, git.task)->policy);
	git_task_answer(task);
}

/* Takes json, which may be NULL for lack of memory. */
static int diff_send(struct node *node, const char *context, json_t *json, struct caller *caller,
		     struct fault *fault)
{
	AUTO(json_decref) json_t *request = json;
	struct diff_task *diff = volume_task_new(sizeof(*diff), node, caller, context, fault);

	if (!diff)
		return fault->code;
	if (git_task_init(&diff->git, TAKE(request), fault) < 0) {
		volume_task_release(&diff->git.task);
		return fault->code;
	}
	diff->git.may_give_up = true;
	diff->policy = policy_ref(node_policy(node));
	volume_task_send(&diff->git.task, diff_work, diff_done);
	return 0;
}

int history_ask_diff(struct scheduler *scheduler, const struct diff_request *request, struct caller *caller,
		     struct fault *fault)
{
	struct node *node = &scheduler->node;

	return diff_check(node, request, fault)
		       ?: diff_send(node, request->context, diff_to_json(node, request), caller, fault);
}

int history_ask_worktrees(struct scheduler *scheduler, const char *context, bool is_brief,
			  struct caller *caller, struct fault *fault)
{
	json_t *json = git_request_new(&scheduler->node, context, NULL);

	if (json_object_update_new(json, json_pack("{s:s, s:b, s:b}", "op", "worktree.list", "brief",
						   is_brief, "stat", true)) < 0)
		json_decref(TAKE(json));
	return diff_send(&scheduler->node, context, json, caller, fault);
}
