#include "fs/view/server/jobs.h"

#include <string.h>

#include "base/clock.h"
#include "base/guard.h"
#include "base/jsonx.h"
#include "base/thread.h"
#include "fs/view/cache/ahead.h"
#include "fs/view/cache/cache-policy.h"
#include "fs/view/common/workers.h"
#include "fs/view/gate/edit.h"
#include "fs/view/gate/quota.h"
#include "fs/view/gate/step.h"
#include "fs/view/inodes/deferred.h"
#include "fs/view/inodes/silly-rename.h"
#include "fs/view/server/daemon-link.h"
#include "fs/view/server/setup.h"
#include "fs/view/stage/stage.h"

/* The kernel sends a dead process's closes at once. Files open after this long were passed to someone else.
 */
#define RELEASE_WAIT_MS 1000
#define DRAIN_TICK_US 5000
#define STUCK_TICKS 40
#define STACK_SIZE (512 * 1024)

struct job {
	struct list link; /* while requests can reach it */
	json_t *id;
	struct view *view;
	struct actor *actor;
	bool has_own_rules; /* which the kernel's caches know nothing of */
	pthread_cond_t asked;
	json_t *request; /* "begin" or "end", until the thread takes it; a copy, as threads share no JSON */
};

static pthread_mutex_t jobs_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list jobs = { &jobs, &jobs };

static struct job *job_find(const json_t *request)
{
	LIST_EACH (job, &jobs, struct job, link) {
		if (json_equal(job->id, json_object_get(request, "job")))
			return job;
	}
	return NULL;
}

static void job_free(struct job *job)
{
	if (job->actor)
		actors_remove(job->actor);
	actor_put(job->actor);
	json_decref(job->id);
	json_decref(job->request);
	free(job);
}
DEFINE_AUTO(job, job_free)

static int job_catch_up(struct job *job, const json_t *request, json_t *reply, struct fault *fault)
{
	bool is_alone = json_is_true(json_object_get(request, "alone"));
	const json_t *step = json_object_get(request, "step");
	struct view *view = job->view;

	stage_begin_job(view, json_object_get(step, "undoes"));
	if ((job->has_own_rules && cache_invalidate_all(view, fault) < 0) ||
	    cache_sync(view, is_alone, 1, fault) < 0)
		return fault->code;
	if (job->actor->kind == ACTOR_JOB)
		ahead_recall(is_alone);
	json_object_set_new(reply, "thread", json_integer(gettid()));
	if (job->actor->kind == ACTOR_READER)
		return 0;
	quota_begin_job(view->quota, is_alone, cache_saw_outside_change(view));
	steps_switch(step);
	job->actor->is_undo = json_object_get(step, "undoes");
	job->actor->rolls_back = json_is_true(json_object_get(step, "rolls_back"));
	if (step && step_begin(view, job->actor, step, fault) < 0)
		return fault->code;
	return gate_begin_log(view, job->actor, json_object_get(request, "watches"), fault);
}

/* A file's locks are free on the volume before it counts as released. */
static void job_close(struct job *job, json_t *reply, struct fault *fault)
{
	struct actor *actor = job->actor;
	struct view *view = job->view;

	edit_end(actor);
	handles_await_actor(view->handles, actor, RELEASE_WAIT_MS);
	if (actors_count() == 1)
		ahead_end();
	stage_end_job(view, actor, reply);
	handles_flush(view->handles, actor);
	if (actor->kind != ACTOR_READER || actors_count() == 1) {
		silly_rename_sweep(view);
		quota_end_job(view->quota, actor->kind != ACTOR_JOB);
	}
	json_object_set_new(reply, "history", step_end(actor) ?: json_null());
	if (gate_end_log(view, actor, reply, fault) == 0 && actor->write_error < 0)
		fault_set(fault, actor->write_error, "close the files that the job wrote");
}

static void job_drain(struct job *job)
{
	uint64_t seen[VIEW_THREADS_MAX] = { 0 };

	edit_end(job->actor);
	for (unsigned tick = 0; actor_is_alive(job->actor) || job->actor->requests > 0; tick++) {
		if (tick % STUCK_TICKS == 0)
			workers_fail_stuck(job->view, job->actor, seen);
		usleep(DRAIN_TICK_US);
	}
}

/* NULL once it is aborted. */
static json_t *job_next_request(struct job *job)
{
	GUARD(&jobs_lock);

	while (!job->request && !job->actor->is_aborted) {
		if (job->view->volume->is_local) {
			pthread_cond_wait(&job->asked, &jobs_lock);
		} else if (thread_wait(&job->asked, &jobs_lock, clock_steady_us() + STAGE_TICK_US) < 0) {
			pthread_mutex_unlock(&jobs_lock);
			stage_tick(job->view, job->actor);
			ahead_expire();
			deferred_open_overdue(job->view, job->actor);
			pthread_mutex_lock(&jobs_lock);
		}
	}
	return job->actor->is_aborted ? NULL : TAKE(job->request);
}

/* False once the job is over, and freed. */
static bool job_serve(struct job *job)
{
	AUTO(json_decref) json_t *request = job_next_request(job);
	AUTO(json_decref) json_t *reply = json_object();
	bool begins = request && strcmp(json_string_value(json_object_get(request, "op")), "begin") == 0;
	struct fault fault = { 0 }, unheard = { 0 };

	if (begins && job_catch_up(job, request, reply, &fault) == 0) {
		daemon_link_answer(request, reply, &fault);
		return true;
	}
	if (!request)
		job_drain(job);
	job_close(job, reply, begins ? &unheard : &fault);
	pthread_mutex_lock(&jobs_lock);
	list_remove(&job->link);
	pthread_mutex_unlock(&jobs_lock);
	job_free(job);
	if (request)
		daemon_link_answer(request, reply, &fault);
	return false;
}

static void *job_run(void *job)
{
	while (job_serve(job))
		continue;
	return NULL;
}

static int kind_read(const json_t *request, enum actor_kind *ret, struct fault *fault)
{
	static const char *const names[] = {
		[ACTOR_JOB] = "", [ACTOR_READER] = "read", [ACTOR_WRITER] = "write", [ACTOR_EDITOR] = "edit"
	};
	const char *call = json_string_value(json_object_get(request, "call")) ?: "";

	for (*ret = 0; *ret < COUNT_OF(names); ++*ret) {
		if (strcmp(call, names[*ret]) == 0)
			return 0;
	}
	return fault_say(fault, -EINVAL, "\"call\" must be \"read\", \"write\" or \"edit\"");
}

/* Jobs nearly always have the rules of the one before. A mount's are the daemon's to change. */
static int rules_take(struct job *job, const json_t *request, struct rules **ret, struct fault *fault)
{
	const json_t *wanted = json_object_get(request, "rules");
	bool is_special = json_is_true(json_object_get(request, "special"));
	struct view *view = job->view;

	if (wanted && !is_special && !view->is_mounted && view_set_rules(view, wanted, fault) < 0)
		return fault->code;
	job->has_own_rules = wanted && !view_has_rules(view, wanted);
	if (!job->has_own_rules) {
		*ret = rules_hold(view->rules);
		return 0;
	}
	view->had_rules = true;
	if (rules_parse(wanted, ret, fault) < 0)
		return fault->code;
	if (rules_deny_reading(*ret))
		view->had_read_rules = true;
	return 0;
}

static int job_read_actor(struct job *job, const json_t *request, struct fault *fault)
{
	const json_t *cap = json_object_get(request, "max_added_bytes");
	struct rules *rules = NULL;
	enum actor_kind kind;
	bool is_alone;

	if (cap && (!json_is_integer(cap) || json_integer_value(cap) < 0))
		return fault_say(fault, -EINVAL, "\"max_added_bytes\" must be a whole number, 0 or more");
	if (request_flag(request, "alone", &is_alone, fault) < 0 || kind_read(request, &kind, fault) < 0 ||
	    rules_take(job, request, &rules, fault) < 0)
		return fault->code;
	job->actor = actor_new(kind, rules);
	if (!job->actor)
		return fault_set(fault, -ENOMEM, "begin the job");
	job->actor->is_aside = json_is_true(json_object_get(request, "aside"));
	job->actor->max_added_bytes = json_integer_value(cap);
	actor_set_pid(job->actor, (pid_t)json_integer_value(json_object_get(request, "pid")));
	if (actors_add(job->actor) < 0)
		return fault_say(fault, -EBUSY, "%d jobs are already running in this view", ACTORS_MAX);
	return 0;
}

/* -ENOENT, without a fault: the job has not begun. */
static int job_ask(json_t *request, struct fault *fault)
{
	GUARD(&jobs_lock);
	struct job *job = job_find(request);

	if (!job)
		return -ENOENT;
	if (job->request)
		return fault_say(fault, -EBUSY, "the job's last request has not been answered");
	job->request = json_deep_copy(request);
	if (!job->request)
		return fault_set(fault, -ENOMEM, "take the request");
	pthread_cond_signal(&job->asked);
	return ANSWERED_LATER;
}

int jobs_begin(struct view *view, json_t *request, struct fault *fault)
{
	AUTO(job_free) struct job *job = NULL;
	int r = job_ask(request, fault);

	if (r != -ENOENT)
		return r;
	job = malloc(sizeof(*job));
	if (!job)
		return fault_set(fault, -ENOMEM, "begin the job");
	*job = (struct job){ .id = json_deep_copy(json_object_get(request, "job")),
			     .view = view,
			     .asked = PTHREAD_COND_INITIALIZER,
			     .request = json_deep_copy(request) };
	if (!job->id || !job->request)
		return fault_set(fault, -ENOMEM, "begin the job");
	if (job_read_actor(job, request, fault) < 0)
		return fault->code;

	GUARD(&jobs_lock);
	r = thread_start(job_run, job, STACK_SIZE);
	if (r < 0)
		return fault_set(fault, r, "start a thread");
	list_append(&jobs, &TAKE(job)->link);
	return ANSWERED_LATER;
}

int jobs_attach(const json_t *request, struct fault *fault)
{
	GUARD(&jobs_lock);
	struct job *job = job_find(request);

	if (!job)
		return fault_say(fault, -ENOENT, "the job has not begun");
	actor_set_pid(job->actor, (pid_t)json_integer_value(json_object_get(request, "pid")));
	return 0;
}

int jobs_end(json_t *request, struct fault *fault)
{
	int r = job_ask(request, fault);

	return r == -ENOENT ? fault_say(fault, r, "the job has not begun") : r;
}

void jobs_abort(const json_t *request)
{
	GUARD(&jobs_lock);

	LIST_EACH (job, &jobs, struct job, link) {
		if (request && !json_equal(job->id, json_object_get(request, "job")))
			continue;
		list_remove(&job->link);
		job->actor->is_aborted = true;
		pthread_cond_signal(&job->asked);
	}
}
