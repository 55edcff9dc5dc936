#include "sched/jobs/git-errand.h"

#include "base/jsonx.h"
#include "worktree/helper.h"

#define TICK_MS 100

json_t *git_request_new(const struct scheduler *scheduler, const char *context, const char *name)
{
	return json_pack("{s:o, s:s*, s:s*}", "volume", jsonx_bytes(scheduler->options.volume->path),
			 "context", context, "name", name);
}

static json_t *progress_swap(struct git_errand *git, json_t *progress)
{
	json_t *old;

	pthread_mutex_lock(&git->lock);
	old = git->progress;
	git->progress = progress;
	pthread_mutex_unlock(&git->lock);
	return old;
}

static void git_errand_tick(void *data)
{
	struct git_errand *git = data;
	struct caller *caller = git->errand.caller;
	AUTO(json_decref) json_t *progress = progress_swap(git, NULL);

	if (progress && caller->methods->backlog(caller) == 0)
		caller->methods->progress(caller, progress);
	git->gives_up = caller->left || git->errand.scheduler->stopping;
	loop_timer_start(&git->timer, git->errand.scheduler->options.loop, TICK_MS, git_errand_tick, git);
}

int git_errand_init(struct git_errand *git, json_t *request, struct fault *fault)
{
	if (!request)
		return fault_set(fault, -ENOMEM, "take the request");
	git->request = request;
	pthread_mutex_init(&git->lock, NULL);
	git_errand_tick(git);
	return 0;
}

static void observe_progress(void *data, const json_t *progress)
{
	json_decref(progress_swap(data, json_deep_copy(progress)));
}

static bool observe_gives_up(void *data)
{
	struct git_errand *git = data;

	return git->may_give_up && git->gives_up;
}

int git_errand_call(struct git_errand *git, const char *op)
{
	struct git_observer observer = { observe_progress, observe_gives_up, git };
	struct errand *errand = &git->errand;

	json_decref(TAKE(errand->result));
	if (op && json_object_set_new(git->request, "op", json_string(op)) < 0)
		return fault_set(&errand->fault, -ENOMEM, "call the git helper");
	return git_helper_call(errand->scheduler->git, git->request, &observer, &errand->result,
			       &errand->fault);
}

void git_errand_answer(struct errand *errand)
{
	struct git_errand *git = CONTAINER_OF(errand, struct git_errand, errand);

	loop_timer_stop(&git->timer);
	json_decref(git->request);
	json_decref(git->progress);
	pthread_mutex_destroy(&git->lock);
	errand_answer(errand);
}
