#include "sched/jobs/forward.h"

#include <string.h>

#include "base/clock.h"
#include "base/frame.h"
#include "base/jsonx.h"
#include "fs/volume/mail.h"
#include "sched/jobs/errand.h"
#include "sched/jobs/history.h"
#include "sched/jobs/job.h"
#include "sched/jobs/reading.h"

#define FIRST_WAIT_MS 500
#define LONGEST_WAIT_MS 8000 /* CephFS may take 5 s to open a request */
#define AGAIN_MS 100

struct forward {
	struct errand errand;
	json_t *request;
	int64_t silent_since_us;
	struct buffer answer;
};

/* A short first wait notices soon that the holder has died; longer ones give a slow one its chance. */
int forward_call(const struct scheduler *scheduler, const struct holder *holder, const json_t *request,
		 int64_t *silent_since_us, struct buffer *ret, struct fault *fault)
{
	int64_t now_us = clock_steady_us(),
		silent_ms = *silent_since_us ? (now_us - *silent_since_us) / 1000 : 0;
	int64_t wait_ms = silent_ms < LONGEST_WAIT_MS ? FIRST_WAIT_MS + silent_ms : LONGEST_WAIT_MS;
	int r = -ETIMEDOUT;

	/* There is nobody to ask, so nobody is silent. */
	if (holder->is_leaving) {
		*silent_since_us = 0;
		usleep(AGAIN_MS * 1000 / 4);
		return 0;
	}
	if (silent_ms > scheduler->options.config->lease_timeout_ms) {
		fault_say(fault, -EHOSTUNREACH,
			  "context \"%s\" is leased to node \"%s\", which does not answer",
			  json_string_value(json_object_get(request, "context")), holder->node);
		return fault_remedy(fault, "try again: if that node is dead, the storage will free its lock");
	}
	if (holder->inbox[0])
		r = mail_call(scheduler->options.volume, holder->inbox, request, wait_ms, ret, fault);
	else
		usleep(AGAIN_MS * 1000 / 4);
	if (r < 0 && r != -ETIMEDOUT && r != -ENOMSG)
		return fault_wrap(fault, "ask node \"%s\"", holder->node);
	if (r >= 0)
		*silent_since_us = 0;
	else if (!*silent_since_us)
		*silent_since_us = now_us;
	return r >= 0;
}

int forward_read(struct buffer *answer, struct caller *caller, json_t **ret, struct fault *fault)
{
	struct frame frame;

	while (frame_take(answer, buffer_size(answer), &frame) > 0) {
		bool is_output = frame.type == FORWARD_STDOUT || frame.type == FORWARD_STDERR;
		AUTO(json_decref) json_t *value = is_output ? NULL : frame_json(&frame);

		if (is_output && caller) {
			caller->methods->output(caller,
						frame.type == FORWARD_STDOUT ? STREAM_OUT : STREAM_ERR,
						frame.data, frame.size);
		} else if (frame.type == FORWARD_FAULT) {
			return jsonx_fault_get(value, fault);
		} else if (frame.type == FORWARD_RESULT && value) {
			*ret = TAKE(value);
			return 0;
		}
	}
	return fault_say(fault, -EPROTO, "another node's answer makes no sense");
}

static const char *request_text(const json_t *request, const char *key)
{
	const char *text = json_string_value(json_object_get(request, key));

	return text ? text : "";
}

static bool request_waits(const json_t *request)
{
	const json_t *action = json_object_get(request, "action");

	return action && history_action_waits(json_integer_value(action));
}

static int call_work(struct errand *errand)
{
	struct forward *forward = CONTAINER_OF(errand, struct forward, errand);

	return forward_call(errand->scheduler, &errand->holder, forward->request, &forward->silent_since_us,
			    &forward->answer, &errand->fault);
}

static int pause_work(struct errand *errand)
{
	(void)errand;
	usleep(AGAIN_MS * 1000);
	return 0;
}

static void call_done(struct errand *errand)
{
	struct forward *forward = CONTAINER_OF(errand, struct forward, errand);
	struct caller *caller = errand->caller;
	bool answered = errand->status > 0;

	caller->silent_since_us = forward->silent_since_us;
	if (answered)
		errand->status = forward_read(&forward->answer, caller, &errand->result, &errand->fault);
	buffer_clear(&forward->answer);
	if (errand->status == -EREMOTE ||
	    (errand->result && request_waits(forward->request) && !receipt_json_is_final(errand->result))) {
		json_decref(TAKE(errand->result));
		errand_run(errand, pause_work, call_done);
		return;
	}
	if (errand->status == 0 && !answered && (caller->left || errand->scheduler->stopping))
		errand->status = fault_say(&errand->fault, -ECONNABORTED, "the daemon was stopped");
	if (errand->status < 0 && !answered && strcmp(request_text(forward->request, "op"), "submit") == 0)
		fault_wrap(&errand->fault, "job %s may or may not have been accepted",
			   request_text(forward->request, "job"));
	if (errand->status < 0 && !answered && json_object_get(forward->request, "approval"))
		fault_wrap(&errand->fault, "the decision on job %s may or may not have been recorded",
			   request_text(forward->request, "job"));
	if (errand->status == 0 && !answered)
		forward_dispatch(errand->scheduler, forward->request, caller);
	else
		errand_answer(errand);
	json_decref(forward->request);
}

static void forward_start(struct scheduler *scheduler, const struct holder *holder, json_t *request,
			  struct caller *caller, int (*work)(struct errand *))
{
	struct forward *forward = NULL;
	struct fault fault;

	if (caller->is_remote)
		fault_say(&fault, -EREMOTE, "this node does not hold the lease");
	else if (!request)
		fault_set(&fault, -ENOMEM, "ask node \"%s\"", holder->node);
	else
		forward = errand_new(sizeof(*forward), scheduler, caller, NULL, &fault);
	if (!forward) {
		json_decref(request);
		caller_fail(caller, &fault);
		return;
	}
	forward->errand.holder = *holder;
	forward->request = request;
	forward->silent_since_us = caller->silent_since_us;
	errand_send(&forward->errand, work, call_done);
}

void forward_send(struct scheduler *scheduler, const struct holder *holder, json_t *request,
		  struct caller *caller)
{
	forward_start(scheduler, holder, request, caller, call_work);
}

void forward_fail_stopped(struct caller *caller)
{
	struct fault fault;

	fault_say(&fault, caller->is_remote ? -EREMOTE : -ECONNABORTED, "the daemon was stopped");
	caller_fail(caller, &fault);
}

static int list_dispatch(struct scheduler *scheduler, const json_t *request, struct caller *caller,
			 struct fault *fault)
{
	struct page_request page = {
		.cursor = json_integer_value(json_object_get(request, "cursor")),
		.limit = json_integer_value(json_object_get(request, "limit")) ?: -1,
		.with_output = json_is_true(json_object_get(request, "output")),
		.newest_first = json_is_true(json_object_get(request, "newest_first")),
	};

	return history_list(scheduler, request_text(request, "context"), &page, caller, fault);
}

void forward_dispatch(struct scheduler *scheduler, const json_t *request, struct caller *caller)
{
	const char *op = request_text(request, "op"), *context = request_text(request, "context");
	json_int_t action = json_integer_value(json_object_get(request, "action"));
	const json_t *approval = json_object_get(request, "approval");
	struct fault fault;
	int r;

	if (strcmp(op, "list") == 0)
		r = list_dispatch(scheduler, request, caller, &fault);
	else if (strcmp(op, "find") == 0)
		r = history_find(scheduler, context, request_text(request, "key"), caller, &fault);
	else if (strcmp(op, "read") == 0)
		r = reading_start_json(scheduler, request, caller, &fault);
	else if (strcmp(op, "ask") == 0 && action >= HISTORY_SHOW && action <= HISTORY_CANCEL)
		r = history_ask(scheduler, context, request_text(request, "job"), action, caller, &fault);
	else if (strcmp(op, "reject") == 0 && json_is_object(approval))
		r = history_reject(scheduler, context, request_text(request, "job"), approval, caller,
				   &fault);
	else if (strcmp(op, "submit") == 0 || (strcmp(op, "approve") == 0 && json_is_object(approval)))
		r = job_submit_json(scheduler, request, caller, &fault);
	else if (strcmp(op, "want") == 0)
		r = handover_answer_want(scheduler, context, request, caller, &fault);
	else
		r = fault_say(&fault, -ENOSYS, "node \"%s\" does not know the request \"%.32s\"",
			      scheduler->node, op);
	if (r < 0)
		caller_fail(caller, &fault);
}
