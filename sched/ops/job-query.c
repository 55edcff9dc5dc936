#include "sched/ops/job-query.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "sched/context/volume-task.h"
#include "sched/jobs/approvals.h"
#include "sched/jobs/job.h"
#include "sched/jobs/replay.h"
#include "sched/peers/peer-forward.h"

#define PAGE_JOBS 200
#define PAGE_BYTES (1024 * 1024)
#define LOOK_AGAIN_MS 10000 /* a caller may have left, or the lease been lost */

struct question {
	struct volume_task task;
	enum job_query_action action;
	char job_id[JOB_ID_SIZE];
	json_t *rejection; /* optional */
	struct receipt *receipt;
	struct watch watch;
};

struct search {
	struct volume_task task;
	char key[JOB_KEY_MAX + 1];
};

struct page {
	struct volume_task task;
	struct page_request request;
};

int job_query_look_up(struct context_state *state, const char *job_id, struct receipt **ret,
		      struct fault *fault)
{
	int r = store_find(state->store, job_id, ret, fault);

	if (r < 0)
		return r == -ENOENT ? receipt_explain_missing(state->id, job_id, fault) : r;
	approval_expire(state, *ret);
	return 0;
}

int64_t job_query_pending_ms(const struct receipt *receipt)
{
	int64_t left_us = receipt->expires_us - clock_wall_us();

	return left_us > 0 ? left_us / 1000 + 1 : 1;
}

static int question_work(struct volume_task *task)
{
	struct question *question = CONTAINER_OF(task, struct question, task);
	struct context_state *state = &task->active->state;
	int r = volume_task_open(task, STATE_OPEN_READ);

	approval_sign(question->rejection);
	if (r >= 0)
		r = job_query_look_up(state, question->job_id, &question->receipt, &task->fault);
	if (r < 0)
		return r;
	if (question->rejection)
		return approval_reject(state, question->receipt, question->rejection, &task->fault);
	if (question->action == QUERY_CANCEL)
		return approval_cancel(state, question->receipt, &task->fault);
	return 0;
}

/* A running job's output is only in memory. */
static int receipt_add_live_output(struct receipt *receipt, const struct job *job, struct fault *fault)
{
	for (int i = 0; i < STREAM_COUNT; i++) {
		free(TAKE(receipt->output[i].data));
		if (capture_copy(&job->callers.relay.streams[i].capture, &receipt->output[i]) < 0)
			return fault_set(fault, -ENOMEM, "copy the output of job %s", job->id);
	}
	return 0;
}

/* Returns 1, or 0 if it is time to answer with a receipt that is not final. */
static int question_watch(struct question *question, int64_t wait_ms)
{
	struct volume_task *task = &question->task;

	if (task->caller->left)
		return 0;
	task->holds++;
	watch_start(&question->watch, task->active, wait_ms < LOOK_AGAIN_MS ? wait_ms : LOOK_AGAIN_MS);
	return 1;
}

static void job_wait_stored(struct job *job, struct caller *caller)
{
	struct fault fault;

	if (job_query_ask(scheduler_of(job->node), job->active->id, job->id, QUERY_WAIT, caller, &fault) < 0)
		caller_fail(caller, &fault);
}

/* Returns 1 if the caller is seen to. */
static int question_follow(struct question *question, struct receipt *receipt)
{
	struct volume_task *task = &question->task;
	struct job *job = job_find(task->active, receipt->id);
	bool waits = question->action == QUERY_WAIT || question->action == QUERY_CANCEL;

	if (job && job_is_at(job, STEP_ASK))
		return waits ? question_watch(question, LOOK_AGAIN_MS) : 0;
	if (receipt->state == JOB_INPUT_REQUIRED && waits && task->node->stopping) {
		forward_fail_stopped(task->caller);
		return 1;
	}
	if (receipt->state == JOB_INPUT_REQUIRED)
		return waits ? question_watch(question, job_query_pending_ms(receipt)) : 0;
	if (!job)
		return context_state_explain_unsaved(receipt->id, &task->fault);
	if (question->action == QUERY_CANCEL)
		job_interrupt(job, JOB_CANCELED, "canceled on request");
	if (task->caller->left || !waits)
		return receipt_add_live_output(receipt, job, &task->fault);
	job->callers.wait_stored = job_wait_stored;
	job_add_caller(job, task->caller);
	return 1;
}

static void question_done(struct volume_task *task)
{
	struct question *question = CONTAINER_OF(task, struct question, task);
	AUTO(receipt_free) struct receipt *receipt = TAKE(question->receipt);
	AUTO(json_decref) json_t *rejection = TAKE(question->rejection);
	int r = task->status < 0 ? task->status : 0;

	if (r == -EREMOTE) {
		peer_forward(task->active->contexts->peers, &task->holder, FORWARD_QUERY, task->caller);
		return;
	}
	if (r == 0 && !job_state_is_final(receipt->state))
		r = question_follow(question, receipt);
	else if (r == 0 && (rejection || question->action == QUERY_CANCEL))
		watches_wake(task->active, receipt->id);
	if (r < 0)
		caller_fail(task->caller, &task->fault);
	else if (r == 0)
		caller_reply_receipt(task->caller, receipt);
}

static void question_look(struct watch *watch)
{
	struct question *question = CONTAINER_OF(watch, struct question, watch);

	volume_task_send(&question->task, question_work, question_done);
}

static int question_send(struct scheduler *scheduler, const char *context, const char *job_id,
			 enum job_query_action action, json_t *rejection, struct caller *caller,
			 struct fault *fault)
{
	struct question *question;

	if (strlen(job_id) >= JOB_ID_SIZE)
		return context_check_id(context, fault) < 0 ? fault->code
							    : receipt_explain_missing(context, job_id, fault);
	question = volume_task_new_in_lane(sizeof(*question), &scheduler->contexts, caller, context, fault);
	if (!question)
		return fault->code;
	question->watch = (struct watch){ .job_id = question->job_id, .callback = question_look };
	question->task.is_query = !rejection;
	question->action = action;
	question->rejection = json_incref(rejection);
	snprintf(question->job_id, sizeof(question->job_id), "%s", job_id);
	caller->delivery = action == QUERY_LOGS ? DELIVER_STORED : DELIVER_IN_RECEIPT;
	question_look(&question->watch);
	return 0;
}

int job_query_ask(struct scheduler *scheduler, const char *context, const char *job_id,
		  enum job_query_action action, struct caller *caller, struct fault *fault)
{
	return question_send(scheduler, context, job_id, action, NULL, caller, fault);
}

int job_query_reject(struct scheduler *scheduler, const char *context, const char *job_id,
		     const json_t *approval, struct caller *caller, struct fault *fault)
{
	AUTO(json_decref) json_t *rejection = json_deep_copy(approval);

	if (!rejection)
		return fault_set(fault, -ENOMEM, "record the decision");
	return question_send(scheduler, context, job_id, QUERY_SHOW, rejection, caller, fault);
}

static int search_work(struct volume_task *task)
{
	const struct search *search = CONTAINER_OF(task, struct search, task);
	struct context_state *state = &task->active->state;
	AUTO(receipt_free) struct receipt *receipt = NULL;

	if (volume_task_open(task, STATE_OPEN_READ) < 0 ||
	    store_find_key(state->store, search->key, &receipt, &task->fault) < 0)
		return task->fault.code;
	approval_expire(state, receipt);
	task->result = receipt_to_json(receipt, true);
	return 0;
}

int job_query_find(struct scheduler *scheduler, const char *context, const char *key, struct caller *caller,
		   struct fault *fault)
{
	struct search *search;

	if (!key[0] || strlen(key) > JOB_KEY_MAX || !jsonx_is_utf8(key, strlen(key)))
		return fault_say(fault, -EINVAL, "a key is 1 to %d bytes of UTF-8 text", JOB_KEY_MAX);
	search = volume_task_new_in_lane(sizeof(*search), &scheduler->contexts, caller, context, fault);
	if (!search)
		return fault->code;
	snprintf(search->key, sizeof(search->key), "%s", key);
	search->task.is_forwarded = true;
	search->task.is_query = true;
	volume_task_send(&search->task, search_work, NULL);
	return 0;
}

static int page_next(const struct page *page, bool with_output, int64_t *cursor, struct receipt **ret,
		     struct fault *fault)
{
	return (page->request.newest_first ? store_previous : store_next)(
		page->task.active->state.store, with_output ? STORE_ALL : STORE_ALL_WITHOUT_OUTPUT, cursor,
		ret, fault);
}

/* Returns 1 if there are more. */
static int page_fill(struct page *page, json_t *jobs, struct fault *fault)
{
	struct page_request *request = &page->request;
	AUTO(receipt_free) struct receipt *beyond = NULL;
	size_t bytes = 0;

	while ((int64_t)json_array_size(jobs) < request->limit && bytes < PAGE_BYTES) {
		AUTO(receipt_free) struct receipt *receipt = NULL;
		int r = page_next(page, request->with_output, &request->cursor, &receipt, fault);

		if (r <= 0)
			return r;
		approval_expire(&page->task.active->state, receipt);
		if (json_array_append_new(jobs, receipt_to_json(receipt, request->with_output)) < 0)
			return fault_set(fault, -ENOMEM, "list jobs");
		bytes += receipt->command_size;
		if (request->with_output)
			bytes += receipt->output[STREAM_OUT].size + receipt->output[STREAM_ERR].size;
	}
	return page_next(page, false, &(int64_t){ request->cursor }, &beyond, fault);
}

static int page_work(struct volume_task *task)
{
	struct page *page = CONTAINER_OF(task, struct page, task);
	AUTO(json_decref) json_t *jobs = json_array();
	int r = volume_task_open(task, STATE_OPEN_READ);

	if (r >= 0)
		r = page_fill(page, jobs, &task->fault);
	if (r >= 0)
		task->result = json_pack("{s:O, s:o}", "jobs", jobs, "next",
					 r > 0 ? json_integer(page->request.cursor) : json_null());
	return r;
}

int page_check_limit(int64_t limit, struct fault *fault)
{
	if (limit == 0 || limit < -1 || limit > PAGE_LIMIT_MAX)
		return fault_say(fault, -EINVAL, "limit must be a whole number from 1 to %d", PAGE_LIMIT_MAX);
	return 0;
}

int job_query_list(struct scheduler *scheduler, const char *context, const struct page_request *request,
		   struct caller *caller, struct fault *fault)
{
	struct page *page;

	if (page_check_limit(request->limit, fault) < 0)
		return fault->code;
	page = volume_task_new_in_lane(sizeof(*page), &scheduler->contexts, caller, context, fault);
	if (!page)
		return fault->code;
	page->request = *request;
	if (request->limit < 0)
		page->request.limit = PAGE_JOBS;
	page->task.is_forwarded = true;
	page->task.is_query = true;
	volume_task_send(&page->task, page_work, NULL);
	return 0;
}
