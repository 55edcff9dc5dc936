#include "sched/jobs/inbox.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/frame.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "sched/jobs/forward.h"
#include "sched/jobs/receipt.h"

/* One request is usually followed by more. */
#define QUIET_POLL_MS 100
#define BUSY_POLL_MS 10
#define BUSY_FOR_US 2000000

struct letter {
	struct inquiry inquiry;
	struct scheduler *scheduler;
	struct task task;
	char id[MAIL_NAME_SIZE];
};

static void inquiry_accepted(struct caller *caller, const char *job_id)
{
	(void)caller;
	(void)job_id;
}

static void inquiry_output(struct caller *caller, int stream, const char *data, size_t size)
{
	struct inquiry *inquiry = CONTAINER_OF(caller, struct inquiry, caller);

	if (frame_put(&inquiry->answer, stream == STREAM_OUT ? FORWARD_STDOUT : FORWARD_STDERR, data, size) <
	    0)
		inquiry->is_spoiled = true;
}

static void inquiry_finish(struct caller *caller, const json_t *result, const struct fault *fault)
{
	struct inquiry *inquiry = CONTAINER_OF(caller, struct inquiry, caller);
	AUTO(json_decref) json_t *error = fault ? jsonx_fault(fault) : NULL;
	int r = frame_put_json(&inquiry->answer, fault ? FORWARD_FAULT : FORWARD_RESULT,
			       fault ? error : result);

	inquiry->reply(inquiry, r >= 0 && !inquiry->is_spoiled);
}

void inquiry_start(struct inquiry *inquiry, struct scheduler *scheduler, const json_t *request)
{
	/* No forwarded operation streams, takes input or shows progress. */
	static const struct caller_methods methods = {
		.accepted = inquiry_accepted,
		.output = inquiry_output,
		.finish = inquiry_finish,
	};

	inquiry->caller = (struct caller){ .methods = &methods, .is_remote = true };
	if (scheduler->stopping)
		forward_fail_stopped(&inquiry->caller);
	else
		forward_dispatch(scheduler, request, &inquiry->caller);
}

static void answer_work(struct task *task)
{
	struct letter *letter = CONTAINER_OF(task, struct letter, task);
	const struct buffer *answer = &letter->inquiry.answer;
	struct fault fault;

	if (buffer_size(answer) > 0 &&
	    mail_answer(letter->scheduler->options.volume, letter->id, answer, &fault) < 0)
		log_fault(&fault);
}

static void answer_done(struct task *task)
{
	struct letter *letter = CONTAINER_OF(task, struct letter, task);

	buffer_clear(&letter->inquiry.answer);
	free(letter);
}

static void letter_reply(struct inquiry *inquiry, bool is_whole)
{
	struct letter *letter = CONTAINER_OF(inquiry, struct letter, inquiry);

	if (!is_whole)
		buffer_clear(&inquiry->answer);
	letter->task = (struct task){ .work = answer_work, .done = answer_done };
	task_submit(letter->scheduler->workers, NULL, &letter->task);
}

static void letter_open(struct scheduler *scheduler, const char *id, const json_t *request)
{
	struct letter *letter = calloc(1, sizeof(*letter));

	if (!letter)
		return;
	letter->inquiry.reply = letter_reply;
	letter->scheduler = scheduler;
	snprintf(letter->id, sizeof(letter->id), "%s", id);
	inquiry_start(&letter->inquiry, scheduler, request);
}

static void look_work(struct task *task)
{
	struct scheduler *scheduler = CONTAINER_OF(task, struct scheduler, inbox.task);
	struct inbox *inbox = &scheduler->inbox;
	int64_t began_us = clock_steady_us();
	struct fault fault;
	bool failed = mail_collect(scheduler->options.volume, inbox->name, &inbox->requests, &fault) < 0;

	if (failed && !inbox->has_complained)
		log_fault(&fault);
	inbox->has_complained = failed;
	inbox->rest_ms = mail_rest_ms(began_us);
}

static void look_done(struct task *task)
{
	struct scheduler *scheduler = CONTAINER_OF(task, struct scheduler, inbox.task);
	struct inbox *inbox = &scheduler->inbox;
	const json_t *request;
	const char *id;

	json_object_foreach (inbox->requests, id, request) {
		inbox->last_request_us = clock_steady_us();
		letter_open(scheduler, id, request);
	}
	json_decref(TAKE(inbox->requests));
	inbox->is_looking = false;
	inbox_wake(scheduler);
}

static void inbox_look(void *data)
{
	struct scheduler *scheduler = data;

	scheduler->inbox.is_looking = true;
	scheduler->inbox.task = (struct task){ .work = look_work, .done = look_done };
	task_submit(scheduler->workers, NULL, &scheduler->inbox.task);
}

void inbox_wake(struct scheduler *scheduler)
{
	struct inbox *inbox = &scheduler->inbox;
	bool is_busy = inbox->last_request_us && clock_steady_us() - inbox->last_request_us < BUSY_FOR_US;

	if (scheduler->seat_count > 0 && !scheduler->stopping && !inbox->is_looking &&
	    !loop_timer_is_running(&inbox->timer))
		loop_timer_start(&inbox->timer, scheduler->options.loop,
				 inbox->rest_ms + (is_busy ? BUSY_POLL_MS : QUIET_POLL_MS), inbox_look,
				 scheduler);
}
