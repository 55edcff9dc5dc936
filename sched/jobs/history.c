#include "sched/jobs/history.h"

#include <stdio.h>
#include <string.h>

#include "base/jsonx.h"
#include "sched/jobs/approvals.h"
#include "sched/jobs/errand.h"
#include "sched/jobs/forward.h"
#include "sched/jobs/job.h"

#define PAGE_JOBS 200
#define PAGE_BYTES (1024 * 1024)

struct question {
	struct errand errand;
	unsigned open_flags;
	enum history_action action;
	char job_id[JOB_ID_SIZE];
	json_t *rejection; /* optional */
	struct receipt *receipt;
};

struct page {
	struct errand errand;
	unsigned open_flags;
	int64_t cursor;
	bool with_output;
};

int history_explain_no_job(const char *context, const char *job_id, struct fault *fault)
{
	fault_say(fault, -ENOENT, "context \"%s\" has no job \"%.64s\"", context, job_id);
	return fault_remedy(fault, "see its jobs with: workfs job list %s", context);
}

static int question_work(struct errand *errand)
{
	struct question *question = CONTAINER_OF(errand, struct question, errand);
	struct records *records = &errand->seat->records;
	int r = records_open(records, question->open_flags, &errand->fault);

	approval_sign(question->rejection);
	if (r < 0)
		return r;
	r = store_find(records->store, question->job_id, &question->receipt, &errand->fault);
	if (r == -ENOENT)
		return history_explain_no_job(errand->context, question->job_id, &errand->fault);
	if (r < 0)
		return r;
	approval_expire(records, question->receipt);
	if (question->rejection)
		return approval_reject(records, question->receipt, question->rejection, &errand->fault);
	if (question->action == HISTORY_CANCEL)
		return approval_cancel(records, question->receipt, &errand->fault);
	return 0;
}

static json_t *request_new(const char *context, const char *job_id, enum history_action action,
			   json_t *rejection)
{
	return json_pack("{s:s, s:s, s:o, s:i, s:O*}", "op", rejection ? "reject" : "ask", "context", context,
			 "job", jsonx_string(job_id), "action", action, "approval", rejection);
}

void history_ask_later(struct scheduler *scheduler, const char *context, const char *job_id,
		       enum history_action action, struct caller *caller)
{
	forward_retry(scheduler, request_new(context, job_id, action, NULL), caller);
}

/* A running job's output is only in memory. */
static int receipt_add_live_output(struct receipt *receipt, const struct job *job, struct fault *fault)
{
	for (int i = 0; i < STREAM_COUNT; i++) {
		free(TAKE(receipt->output[i].data));
		if (capture_copy(&job->relay.streams[i].capture, &receipt->output[i]) < 0)
			return fault_set(fault, -ENOMEM, "copy the output of job %s", job->id);
	}
	return 0;
}

/* Returns 1 if the caller now waits for the job. */
static int question_follow(struct question *question, struct receipt *receipt)
{
	struct errand *errand = &question->errand;
	struct job *job = job_find(errand->seat, receipt->id);
	bool waits = history_action_waits(question->action);

	if (receipt->state == JOB_INPUT_REQUIRED || (job && job->is_parking)) {
		if (!waits || errand->caller->is_remote)
			return 0;
		history_ask_later(errand->scheduler, errand->context, receipt->id, question->action,
				  errand->caller);
		return 1;
	}
	if (!job)
		return records_explain_unsaved(receipt->id, &errand->fault);
	if (question->action == HISTORY_CANCEL)
		job_interrupt(job, JOB_CANCELED, "canceled on request");
	if (waits && errand->caller->is_remote && job->phase != PHASE_FINISHING)
		return 0;
	/* While it finishes, its output is on the way to the store. */
	if (errand->caller->left || (!waits && job->phase != PHASE_FINISHING))
		return receipt_add_live_output(receipt, job, &errand->fault);
	job_add_caller(job, errand->caller);
	return 1;
}

static void question_done(struct errand *errand)
{
	struct question *question = CONTAINER_OF(errand, struct question, errand);
	AUTO(receipt_free) struct receipt *receipt = question->receipt;
	AUTO(json_decref) json_t *rejection = question->rejection;
	int r = errand->status < 0 ? errand->status : 0;

	if (r == -EREMOTE) {
		forward_send(errand->scheduler, &errand->holder,
			     request_new(errand->context, question->job_id, question->action, rejection),
			     errand->caller);
		return;
	}
	if (r == 0 && !job_state_is_final(receipt->state))
		r = question_follow(question, receipt);
	if (r < 0)
		caller_fail(errand->caller, &errand->fault);
	else if (r == 0)
		caller_reply_receipt(errand->caller, receipt);
}

static int question_send(struct scheduler *scheduler, const char *context, const char *job_id,
			 enum history_action action, json_t *rejection, struct caller *caller,
			 struct fault *fault)
{
	struct question *question;

	if (strlen(job_id) >= JOB_ID_SIZE)
		return context_check_id(context, fault) < 0 ? fault->code
							    : history_explain_no_job(context, job_id, fault);
	question = errand_new_seated(sizeof(*question), scheduler, caller, context, fault);
	if (!question)
		return fault->code;
	question->open_flags = seat_renew_flag(question->errand.seat);
	question->action = action;
	question->rejection = json_incref(rejection);
	snprintf(question->job_id, sizeof(question->job_id), "%s", job_id);
	caller->delivery = action == HISTORY_LOGS ? DELIVER_STORED : DELIVER_IN_RECEIPT;
	errand_send(&question->errand, question_work, question_done);
	return 0;
}

int history_ask(struct scheduler *scheduler, const char *context, const char *job_id,
		enum history_action action, struct caller *caller, struct fault *fault)
{
	return question_send(scheduler, context, job_id, action, NULL, caller, fault);
}

int history_reject(struct scheduler *scheduler, const char *context, const char *job_id,
		   const json_t *approval, struct caller *caller, struct fault *fault)
{
	AUTO(json_decref) json_t *rejection = json_deep_copy(approval);

	if (!rejection)
		return fault_set(fault, -ENOMEM, "record the decision");
	return question_send(scheduler, context, job_id, HISTORY_SHOW, rejection, caller, fault);
}

/* Returns 1 if there may be more. */
static int page_fill(struct page *page, json_t *jobs, struct fault *fault)
{
	enum store_filter filter = page->with_output ? STORE_ALL : STORE_ALL_WITHOUT_OUTPUT;
	size_t bytes = 0;

	while (json_array_size(jobs) < PAGE_JOBS && bytes < PAGE_BYTES) {
		AUTO(receipt_free) struct receipt *receipt = NULL;
		int r = store_next(page->errand.seat->records.store, filter, &page->cursor, &receipt, fault);

		if (r <= 0)
			return r;
		approval_expire(&page->errand.seat->records, receipt);
		if (json_array_append_new(jobs, receipt_to_json(receipt, page->with_output)) < 0)
			return fault_set(fault, -ENOMEM, "list jobs");
		bytes += receipt->command_size;
		if (page->with_output)
			bytes += receipt->output[STREAM_OUT].size + receipt->output[STREAM_ERR].size;
	}
	return 1;
}

static int page_work(struct errand *errand)
{
	struct page *page = CONTAINER_OF(errand, struct page, errand);
	AUTO(json_decref) json_t *jobs = json_array();
	int r = records_open(&errand->seat->records, page->open_flags, &errand->fault);

	if (r >= 0)
		r = page_fill(page, jobs, &errand->fault);
	if (r >= 0)
		errand->result = json_pack("{s:O, s:o}", "jobs", jobs, "next",
					   r > 0 ? json_integer(page->cursor) : json_null());
	return r;
}

static void page_done(struct errand *errand)
{
	const struct page *page = CONTAINER_OF(errand, struct page, errand);

	if (errand->status != -EREMOTE)
		errand_answer(errand);
	else
		forward_send(errand->scheduler, &errand->holder,
			     json_pack("{s:s, s:s, s:I, s:b}", "op", "list", "context", errand->context,
				       "cursor", (json_int_t)page->cursor, "output", page->with_output),
			     errand->caller);
}

int history_list(struct scheduler *scheduler, const char *context, int64_t cursor, bool with_output,
		 struct caller *caller, struct fault *fault)
{
	struct page *page = errand_new_seated(sizeof(*page), scheduler, caller, context, fault);

	if (!page)
		return fault->code;
	page->open_flags = seat_renew_flag(page->errand.seat);
	page->cursor = cursor;
	page->with_output = with_output;
	errand_send(&page->errand, page_work, page_done);
	return 0;
}
