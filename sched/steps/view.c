/* Tells the view when a job begins and ends. */
#include "sched/steps/steps.h"

void job_give_up_view(struct job *job)
{
	struct fault fault;

	if (!job->view.user.view)
		return;
	fault_say(&fault, -ETIMEDOUT, "the view server did not answer");
	fault_remedy(&fault, "check that the volume responds");
	job->machine.view_was_retried = true;
	shared_view_give_up(&job->view.user, &fault);
}

/* A view that died while idle is noticed late, and is no reason for a job to fail. */
static void job_on_view_lost(struct view_user *user, const struct fault *cause, bool may_retry)
{
	struct job *job = CONTAINER_OF(user, struct job, view.user);

	job_lose_view(job, cause, may_retry && !job->active->fence.is_down);
}

static void job_leave_view(struct job *job)
{
	job->view.link = NULL;
	shared_view_leave(&job->view.user);
}

static void job_on_view_begun(void *data, const json_t *reply, const struct fault *fault)
{
	struct job *job = data;

	job->view.thread = (pid_t)json_integer_value(json_object_get(reply, "thread"));
	if (!reply)
		job_leave_view(job);
	job_advance(job, reply ? EVENT_DONE : job_fail(job, fault));
}

enum job_event step_begin_view(struct job *job)
{
	static const struct view_user_methods methods = { .kind = VIEW_JOB, .lost = job_on_view_lost };
	struct job_view *view = &job->view;
	struct fault fault;

	if (active_context_need_view(job->active, &view->key, view->opening, &fault) < 0)
		return job_fail(job, &fault);
	view->user.methods = &methods;
	shared_view_add(job->active->view_user.view, &view->user);
	view->link = view->user.view->link;
	shared_view_ask(&view->user, "begin", job_begin_fields(job), job_on_view_begun, job);
	return EVENT_NONE;
}

static void job_on_view_attached(void *data, const json_t *reply, const struct fault *fault)
{
	struct job *job = data;

	if (!reply)
		job_fail(job, fault);
	if (job_is_at(job, STEP_ATTACH_VIEW))
		job_advance(job, EVENT_DONE);
}

void job_attach_view(struct job *job)
{
	shared_view_ask(&job->view.user, "attach", json_pack("{s:i}", "pid", job->sandbox.process->pid),
			job_on_view_attached, job);
}

enum job_event step_attach_view(struct job *job)
{
	return list_is_empty(&job->view.user.request.link) ? EVENT_DONE : EVENT_NONE;
}

static void job_note_writes(struct job *job, const json_t *reply)
{
	const json_t *send_us = json_object_get(reply, "send_us");
	struct receipt *receipt = job->receipt;
	struct fault fault;

	receipt->changes = json_deep_copy(json_object_get(reply, "changes"));
	if (json_is_integer(send_us))
		receipt->send_us = json_integer_value(send_us);
	if (view_reply_check_sent(reply, &fault) < 0) {
		receipt->unsent = json_deep_copy(json_object_get(reply, "unsent"));
		job_lose_writes(job, &fault);
	}
}

static void job_on_view_ended(void *data, const json_t *reply, const struct fault *fault)
{
	struct job *job = data;

	job->view.touched = json_deep_copy(json_object_get(reply, "touched"));
	job_limits_note_view(job, reply);
	if (job->checkout)
		job->checkout->room_error = -(int)json_integer_value(json_object_get(reply, "room_errno"));
	if (json_is_object(json_object_get(reply, "history")))
		job->receipt->history = json_deep_copy(json_object_get(reply, "history"));
	if (job->machine.may_have_run && reply)
		job_note_writes(job, reply);
	else if (job->machine.may_have_run)
		job_doubt_writes(job, fault);
	job_leave_view(job);
	job_advance(job, EVENT_DONE);
}

enum job_event step_end_view(struct job *job)
{
	if (!job->view.link)
		return EVENT_DONE;
	shared_view_ask(&job->view.user, "end", json_object(), job_on_view_ended, job);
	return EVENT_NONE;
}
