#include "sched/peers/inbox.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "sched/peers/peer-serve.h"
#include "sched/peers/peers.h"

/* One request is usually followed by more. */
#define QUIET_POLL_MS 100
#define BUSY_POLL_MS 10
#define BUSY_FOR_US 2000000

struct mailed_call {
	struct peer_call call;
	struct peers *peers;
	struct task task;
	char id[MAIL_NAME_SIZE];
};

static void answer_work(struct task *task)
{
	struct mailed_call *mailed = CONTAINER_OF(task, struct mailed_call, task);
	const struct buffer *answer = &mailed->call.answer;
	struct fault fault;

	if (buffer_size(answer) > 0 &&
	    mail_answer(mailed->peers->node->volume, mailed->id, answer, &fault) < 0)
		log_fault(&fault);
}

static void answer_done(struct task *task)
{
	struct mailed_call *mailed = CONTAINER_OF(task, struct mailed_call, task);

	buffer_clear(&mailed->call.answer);
	free(mailed);
}

static void mailed_call_reply(struct peer_call *call, bool is_whole)
{
	struct mailed_call *mailed = CONTAINER_OF(call, struct mailed_call, call);

	if (!is_whole)
		buffer_clear(&call->answer);
	mailed->task = (struct task){ .work = answer_work, .done = answer_done };
	task_submit(mailed->peers->node->workers, NULL, &mailed->task);
}

static void mailed_call_open(struct peers *peers, const char *id, const json_t *request)
{
	struct mailed_call *mailed = calloc(1, sizeof(*mailed));

	if (!mailed)
		return;
	mailed->call.reply = mailed_call_reply;
	mailed->peers = peers;
	snprintf(mailed->id, sizeof(mailed->id), "%s", id);
	peer_call_start(&mailed->call, peers, request);
}

static void look_work(struct task *task)
{
	struct peers *peers = CONTAINER_OF(task, struct peers, inbox.task);
	struct inbox *inbox = &peers->inbox;
	int64_t began_us = clock_steady_us();
	struct fault fault;
	bool failed = mail_collect(peers->node->volume, peers->node->inbox, &inbox->requests, &fault) < 0;

	if (failed && !inbox->has_complained)
		log_fault(&fault);
	inbox->has_complained = failed;
	inbox->rest_ms = mail_rest_ms(began_us);
}

static void inbox_wake(struct peers *peers);

static void look_done(struct task *task)
{
	struct peers *peers = CONTAINER_OF(task, struct peers, inbox.task);
	struct inbox *inbox = &peers->inbox;
	const json_t *request;
	const char *id;

	json_object_foreach (inbox->requests, id, request) {
		inbox->last_request_us = clock_steady_us();
		mailed_call_open(peers, id, request);
	}
	json_decref(TAKE(inbox->requests));
	inbox->is_looking = false;
	inbox_wake(peers);
}

static void inbox_look(void *data)
{
	struct peers *peers = data;

	peers->inbox.is_looking = true;
	peers->inbox.task = (struct task){ .work = look_work, .done = look_done };
	task_submit(peers->node->workers, NULL, &peers->inbox.task);
}

static void inbox_wake(struct peers *peers)
{
	struct inbox *inbox = &peers->inbox;
	bool is_busy = inbox->last_request_us && clock_steady_us() - inbox->last_request_us < BUSY_FOR_US;
	bool is_needed = peers->node->stopping ? !list_is_empty(&peers->served) : inbox->holds > 0;

	if (is_needed && !inbox->is_looking && !loop_timer_is_running(&inbox->timer))
		loop_timer_start(&inbox->timer, peers->node->loop,
				 inbox->rest_ms + (is_busy ? BUSY_POLL_MS : QUIET_POLL_MS), inbox_look,
				 peers);
}

void inbox_hold(struct peers *peers)
{
	peers->inbox.holds++;
	inbox_wake(peers);
}

void inbox_release(struct peers *peers)
{
	peers->inbox.holds--;
	if (peers->node->stopping && list_is_empty(&peers->served))
		loop_timer_stop(&peers->inbox.timer);
}
