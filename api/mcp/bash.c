/*
 * The tool bash: submits a detached job, and follows it to its end. The job's key is made from the session
 * and the request's id, so every step can be repeated, by any node, without running the command twice.
 */
#include <stdio.h>

#include "api/common/text.h"
#include "api/mcp/tools.h"

#define FAILURES_MAX 3
#define FIND_TRIES 8 /* a cancellation can overtake its request on the way to another node */

static mcp_done bash_on_receipt;

static bool bash_state_is(const struct mcp_request *request, const char *state)
{
	return string_is(request->job.receipt, "state", state);
}

static void bash_call_job(struct mcp_request *request, const char *operation, mcp_done *done)
{
	request_call(request, operation, json_pack("{s:s}", "job", request->job.id), done);
}

static void bash_give_up(struct mcp_request *request, const struct fault *fault)
{
	const char *id = request->job.id;

	elicit_withdraw(request);
	request_say(
		request, "uncertain", json_pack("{s:s*}", "job", id[0] ? id : NULL),
		"Outcome uncertain: %s. The command may have run, in part or in full, or may still be "
		"running. Check its effects before you run it again. Its receipt, if any, has the key %s.",
		FAULT_MESSAGE(fault), request->job.key);
}

static void bash_retry(struct mcp_request *request, void (*step)(struct mcp_request *),
		       const struct fault *fault)
{
	if (++request->job.failures > FAILURES_MAX)
		bash_give_up(request, fault);
	else
		request->job.retry = step;
}

static void bash_send_cancel(struct mcp_request *request);

static void bash_on_canceled(struct mcp_request *request, const json_t *result, const struct fault *fault)
{
	(void)result;
	if (fault)
		bash_retry(request, bash_send_cancel, fault);
	else
		request_free(request);
}

static void bash_send_cancel(struct mcp_request *request)
{
	bash_call_job(request, "job.cancel", bash_on_canceled);
}

static void bash_wait(struct mcp_request *request);

static void bash_on_waited(struct mcp_request *request, const json_t *receipt, const struct fault *fault)
{
	request->job.is_waiting = false;
	if (request->job.is_canceled)
		return;
	if (fault)
		bash_retry(request, bash_wait, fault);
	else
		bash_on_receipt(request, receipt, NULL);
}

static void bash_wait(struct mcp_request *request)
{
	if (request->job.is_waiting)
		return;
	request->job.is_waiting = true;
	bash_call_job(request, "job.wait", bash_on_waited);
}

static void bash_note_receipt(struct mcp_request *request, const json_t *receipt)
{
	struct mcp_job *job = &request->job;

	snprintf(job->id, sizeof(job->id), "%s", string_at(receipt, "id"));
	job->is_replayed |= request->session->is_shared && json_is_true(json_object_get(receipt, "replayed"));
	json_decref(job->receipt);
	job->receipt = json_incref((json_t *)receipt);
}

static void bash_on_receipt(struct mcp_request *request, const json_t *receipt, const struct fault *fault)
{
	struct mcp_session *session = request->session;
	bool is_first = !request->job.id[0], asks;

	(void)fault;
	bash_note_receipt(request, receipt);
	if (request->job.is_canceled) {
		bash_send_cancel(request);
		return;
	}
	asks = bash_state_is(request, "input_required") && elicit_is_possible(session);
	if (json_is_true(json_object_get(receipt, "background")) &&
	    !bash_state_is(request, "input_required")) {
		elicit_withdraw(request);
		if (!request->following.is_started)
			follow_started(request);
		return;
	}
	if (!asks && !bash_state_is(request, "submitted") && !bash_state_is(request, "working")) {
		elicit_withdraw(request);
		report_job(request);
		return;
	}
	if (is_first && !request->batch && session->transport->accepted)
		session->transport->accepted(session, request->id);
	if (asks && !request->job.asked_us)
		elicit_ask(request);
	/* A background job is not waited for, so the ticks look for its approval. */
	if (!json_is_true(json_object_get(receipt, "background")))
		bash_wait(request);
}

static void bash_on_probed(struct mcp_request *request, const json_t *receipt, const struct fault *fault)
{
	request->job.is_probing = false;
	if (fault || request->job.is_canceled)
		return;
	if (request->job.asked_us && string_is(receipt, "state", "input_required") &&
	    !elicit_is_open(request)) {
		bash_note_receipt(request, receipt);
		elicit_withdraw(request);
		report_job(request);
		return;
	}
	bash_on_receipt(request, receipt, NULL);
}

static const char *bash_describe(const struct mcp_request *request)
{
	if (bash_state_is(request, "working") || request->following.is_started)
		return "running";
	return bash_state_is(request, "input_required") ? "waiting for approval" : "waiting for its turn";
}

/* job.wait is silent when a queued job comes to need approval, so a job is looked at until it runs. */
static void bash_tick(struct mcp_request *request)
{
	struct mcp_job *job = &request->job;
	bool is_due = request_show_progress(request, bash_describe(request));
	bool may_probe = job->id[0] && !job->is_probing && !job->is_canceled &&
			 !bash_state_is(request, "working") && !request->following.is_started;
	bool has_lapsed =
		job->asked_us && bash_state_is(request, "input_required") && !elicit_is_open(request);

	if (job->retry) {
		TAKE(job->retry)(request);
	} else if (may_probe &&
		   (is_due || has_lapsed || json_is_true(json_object_get(job->receipt, "background")))) {
		job->is_probing = true;
		bash_call_job(request, "job.show", bash_on_probed);
	}
}

static void bash_submit(struct mcp_request *request);
static void bash_find(struct mcp_request *request);

static void bash_on_submitted(struct mcp_request *request, const json_t *receipt, const struct fault *fault)
{
	if (!fault)
		bash_on_receipt(request, receipt, NULL);
	else if (fault->code == MCP_LOST || fault->code == -ECONNABORTED)
		bash_retry(request, request->job.is_canceled ? bash_find : bash_submit, fault);
	else if (fault->code == -EHOSTUNREACH || request->job.failures > 0)
		bash_give_up(request, fault);
	else if (fault->code == -EEXIST)
		request_say(request, "error", NULL,
			    "Not run: this session has used the request's id for another command.");
	else
		request_fail(request, fault);
}

/* A terminal can be typed at only between calls, so its job is in the background. A pager would only be in
 * the way. */
static void bash_submit(struct mcp_request *request)
{
	const json_t *arguments = request->arguments;
	bool tty = json_is_true(json_object_get(arguments, "tty"));
	bool background = tty || json_is_true(json_object_get(arguments, "background"));

	request_call(request, "job.run",
		     json_pack("{s:O, s:O*, s:O*, s:s, s:b, s:b, s:b, s:b, s:o*}", "script",
			       json_object_get(arguments, "command"), "timeout_seconds",
			       json_object_get(arguments, "timeout_seconds"), "cwd",
			       json_object_get(arguments, "cwd"), "key", request->job.key, "detach", true,
			       "background", background, "stdin", background, "tty", tty, "env",
			       tty ? json_pack("{s:s, s:s}", "PAGER", "cat", "GIT_PAGER", "cat") : NULL),
		     bash_on_submitted);
}

static void bash_on_found(struct mcp_request *request, const json_t *receipt, const struct fault *fault)
{
	if (!fault)
		bash_on_receipt(request, receipt, NULL);
	else if (++request->job.failures < FIND_TRIES)
		request->job.retry = bash_find;
	else
		bash_give_up(request, fault);
}

static void bash_find(struct mcp_request *request)
{
	request_call(request, "job.find", json_pack("{s:s}", "key", request->job.key), bash_on_found);
}

static void bash_begin(struct mcp_request *request, const json_t *id)
{
	session_make_key(request->session, id, request->job.key);
	request->tick = bash_tick;
}

void bash_run(struct mcp_request *request)
{
	bash_begin(request, request->id);
	bash_submit(request);
}

void bash_resume(struct mcp_request *request)
{
	bash_begin(request, request->id);
	bash_find(request);
}

void bash_cancel(struct mcp_request *request)
{
	struct mcp_job *job = &request->job;

	elicit_withdraw(request);
	request_disown(request);
	job->is_canceled = true;
	if (job->id[0]) {
		job->retry = NULL;
		bash_send_cancel(request);
	} else if (job->retry) {
		job->retry = bash_find;
	} else if (!request->tick) {
		/* An undo's call tells the job's id only when it has ended. */
		request->tick = bash_tick;
		bash_find(request);
	}
}

void bash_cancel_elsewhere(struct mcp_session *session, const json_t *id)
{
	struct mcp_request *request = request_new(session, NULL, NULL);

	if (!request)
		return;
	bash_begin(request, id);
	request->job.is_canceled = true;
	bash_find(request);
}
