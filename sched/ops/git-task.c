#include "sched/ops/git-task.h"

#include "worktree/helper.h"

static json_t *progress_swap(struct git_task *git, json_t *progress)
{
	json_t *old;

	pthread_mutex_lock(&git->lock);
	old = git->progress;
	git->progress = progress;
	pthread_mutex_unlock(&git->lock);
	return old;
}

static json_t *git_task_tick(struct volume_task *task)
{
	struct git_task *git = CONTAINER_OF(task, struct git_task, task);

	git->gives_up = task->caller->left || task->node->stopping;
	return progress_swap(git, NULL);
}

int git_task_init(struct git_task *git, json_t *request, struct fault *fault)
{
	if (!request)
		return fault_set(fault, -ENOMEM, "take the request");
	git->request = request;
	pthread_mutex_init(&git->lock, NULL);
	volume_task_watch(&git->task, git_task_tick);
	return 0;
}

static void observe_progress(void *data, const json_t *progress)
{
	json_decref(progress_swap(data, json_deep_copy(progress)));
}

static int observe_check(void *data, const struct stall *stall, struct fault *fault)
{
	struct git_task *git = data;

	if (git->may_give_up && git->gives_up)
		return fault_set(fault, -ECANCELED, "wait for the git helper");
	return helper_wait_check(&git->wait, stall, fault);
}

int git_task_call(struct git_task *git, const char *op)
{
	struct git_observer observer = { observe_progress, observe_check, git };
	struct volume_task *task = &git->task;

	git->wait = (struct helper_wait){ .node = task->node, .program = GIT_PROGRAM };
	json_decref(TAKE(task->result));
	if (op && json_object_set_new(git->request, "op", json_string(op)) < 0)
		return fault_set(&task->fault, -ENOMEM, "call the git helper");
	return git_helper_call(task->node->git, git->request, &observer, &task->result, &task->fault);
}

void git_task_answer(struct volume_task *task)
{
	struct git_task *git = CONTAINER_OF(task, struct git_task, task);

	json_decref(git->request);
	json_decref(git->progress);
	pthread_mutex_destroy(&git->lock);
	volume_task_answer(task);
}
