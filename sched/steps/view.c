/* Tells the view when a job begins and ends. */
#include "sched/steps/steps.h"

void job_give_up_view(struct job *job)
{
	job->machine.view_was_retried = true;
	active_context_abort_view(job->active);
}

static void job_on_view_begun(void *data, const json_t *reply, const struct fault *fault)
{
	struct job *job = data;

	if (!reply)
		job->view.link = NULL;
	job_advance(job, reply ? EVENT_DONE : job_fail(job, fault));
}

enum job_event step_begin_view(struct job *job)
{
	struct job_view *view = &job->view;
	struct fault fault;

	if (active_context_need_view(job->active, view->opening, &fault) < 0)
		return job_fail(job, &fault);
	view->link = job->active->view;
	view_link_send(view->link, &view->request, job_begin_message(job), job_on_view_begun, job);
	return EVENT_NONE;
}

static void job_on_view_ended(void *data, const json_t *reply, const struct fault *fault)
{
	struct job *job = data;

	job->view.link = NULL;
	job->view.touched = json_deep_copy(json_object_get(reply, "touched"));
	job_limits_note_view(job, reply);
	if (job->machine.may_have_run && reply)
		job->receipt->changes = json_deep_copy(json_object_get(reply, "changes"));
	else if (job->machine.may_have_run)
		job_doubt_writes(job, fault);
	job_advance(job, EVENT_DONE);
}

enum job_event step_end_view(struct job *job)
{
	struct job_view *view = &job->view;

	if (!view->link)
		return EVENT_DONE;
	view_link_send(view->link, &view->request, json_pack("{s:s, s:s}", "op", "end", "job", job->id),
		       job_on_view_ended, job);
	return EVENT_NONE;
}
