#include "sched/peers/peer-request.h"

#include <string.h>

#include "base/clock.h"
#include "sched/peers/peers.h"

#define FIRST_WAIT_MS 500
#define LONGEST_WAIT_MS 8000 /* CephFS may take 5 s to open a request */
#define ANSWER_WAIT_MS 10000
#define NOBODY_MS 25
#define PAUSE_MIN_MS 2
#define PAUSE_MAX_MS 25

static void peer_request_set_timer(struct peer_request *request, int64_t delay_ms,
				   void (*callback)(void *data))
{
	loop_timer_start(&request->timer, request->peers->node->loop, delay_ms, callback, request);
}

static void peer_request_on_over(void *data)
{
	struct peer_request *request = data;

	list_remove(&request->link);
	if (--request->peers->requests.count == 0)
		loop_timer_stop(&request->peers->requests.timer);
	free(TAKE(request->text));
	request->done(request);
}

static void peer_request_end(struct peer_request *request, int status, int64_t delay_ms)
{
	request->status = status;
	if (status > 0)
		request->silent_since_us = 0;
	else if (status == 0 && !request->silent_since_us && !request->holder->is_leaving)
		request->silent_since_us = clock_steady_us();
	peer_request_set_timer(request, delay_ms, peer_request_on_over);
}

/* Through the volume. One scan of the folder serves all requests that wait. */

static void peer_requests_watch(struct peers *peers);

static void peer_request_run(struct peer_request *request, void (*work)(struct task *),
			     void (*done)(struct task *))
{
	request->is_waiting = false;
	loop_timer_stop(&request->timer);
	request->task = (struct task){ .work = work, .done = done };
	task_submit(request->peers->node->workers, NULL, &request->task);
}

/* -ETIMEDOUT: the request has been withdrawn. -ENOENT: the holder has taken it, and owes the answer. */
static void fetch_work(struct task *task)
{
	struct peer_request *request = CONTAINER_OF(task, struct peer_request, task);
	const struct volume *volume = request->peers->node->volume;

	request->status = mail_fetch(volume, request->id, &request->answer, &request->fault);
	if (request->status == -ENOENT && !request->was_taken &&
	    mail_withdraw(volume, request->holder->inbox, request->id))
		request->status = -ETIMEDOUT;
}

static void fetch_done(struct task *task);

static void peer_request_fetch(void *data)
{
	peer_request_run(data, fetch_work, fetch_done);
}

static void peer_request_on_overdue(void *data)
{
	struct peer_request *request = data;

	request->is_last = request->was_taken;
	peer_request_fetch(request);
}

static void peer_request_await(struct peer_request *request, int64_t wait_ms)
{
	request->is_waiting = true;
	peer_request_set_timer(request, request->is_cut ? 0 : wait_ms, peer_request_on_overdue);
	peer_requests_watch(request->peers);
}

static void peer_request_fail(struct peer_request *request)
{
	peer_request_end(request, fault_wrap(&request->fault, "ask node \"%s\"", request->holder->node), 0);
}

static void fetch_done(struct task *task)
{
	struct peer_request *request = CONTAINER_OF(task, struct peer_request, task);

	request->may_have_arrived = request->status != -ETIMEDOUT;
	if (request->status == -ENOENT && !request->is_last) {
		request->was_taken = true;
		peer_request_await(request,
				   request->hold_ms ? request->hold_ms + request->wait_ms : ANSWER_WAIT_MS);
	} else if (request->status >= 0 || request->status == -ENOENT || request->status == -ETIMEDOUT) {
		peer_request_end(request, request->status >= 0, 0);
	} else {
		peer_request_fail(request);
	}
}

static void look_work(struct task *task)
{
	struct peers *peers = CONTAINER_OF(task, struct peers, requests.task);
	int64_t began_us = clock_steady_us();

	peers->requests.answered = mail_list_answers(peers->node->volume);
	peers->requests.rest_ms = mail_rest_ms(began_us);
}

static void look_done(struct task *task)
{
	struct peers *peers = CONTAINER_OF(task, struct peers, requests.task);
	struct peer_requests *requests = &peers->requests;
	bool some_wait = false;

	LIST_EACH (request, &requests->all, struct peer_request, link) {
		if (request->is_waiting && json_object_get(requests->answered, request->id))
			peer_request_fetch(request);
		some_wait |= request->is_waiting;
	}
	json_decref(TAKE(requests->answered));
	requests->is_looking = false;
	if (requests->pause_ms < PAUSE_MAX_MS)
		requests->pause_ms += PAUSE_MIN_MS;
	if (some_wait)
		peer_requests_watch(peers);
}

static void peer_requests_look(void *data)
{
	struct peers *peers = data;

	peers->requests.is_looking = true;
	peers->requests.task = (struct task){ .work = look_work, .done = look_done };
	task_submit(peers->node->workers, NULL, &peers->requests.task);
}

static void peer_requests_watch(struct peers *peers)
{
	struct peer_requests *requests = &peers->requests;

	if (!requests->is_looking && !loop_timer_is_running(&requests->timer))
		loop_timer_start(&requests->timer, peers->node->loop, requests->pause_ms + requests->rest_ms,
				 peer_requests_look, peers);
}

static void post_work(struct task *task)
{
	struct peer_request *request = CONTAINER_OF(task, struct peer_request, task);

	request->status = mail_post(request->peers->node->volume, request->holder->inbox, request->text,
				    request->id, &request->fault);
}

static void post_done(struct task *task)
{
	struct peer_request *request = CONTAINER_OF(task, struct peer_request, task);

	request->peers->requests.pause_ms = PAUSE_MIN_MS;
	if (request->status < 0)
		peer_request_fail(request);
	else
		peer_request_await(request, request->wait_ms);
}

/* Over the network. After a failure the HTTP client refuses that node for a while, so the next request is
 * posted. */

static void peer_request_on_reply(struct peer_post *post, bool is_answered)
{
	struct peer_request *request = CONTAINER_OF(post, struct peer_request, post);

	request->may_have_arrived = post->may_have_arrived;
	if (!is_answered)
		buffer_clear(&request->answer);
	peer_request_end(request, is_answered, 0);
}

static bool peer_request_try_http(struct peer_request *request)
{
	struct peers *peers = request->peers;
	int64_t timeout_ms = peers->node->config->lease_timeout_ms;

	if (!request->holder->address.url[0])
		return false;
	if (!peers->requests.http)
		peers->requests.http = peer_http_new(peers->node);
	request->post = (struct peer_post){
		.holder = request->holder,
		.text = request->text,
		.answer = &request->answer,
		.timeout_ms = request->hold_ms + (timeout_ms < ANSWER_WAIT_MS ? timeout_ms : ANSWER_WAIT_MS),
		.done = peer_request_on_reply,
	};
	return peers->requests.http && peer_post_start(peers->requests.http, &request->post);
}

/* A short first wait notices soon that the holder has died; longer ones give a slow one its chance. */
void peer_request_start(struct peer_request *request, struct peers *peers, const struct holder *holder,
			const json_t *message)
{
	int64_t silent_ms =
		request->silent_since_us ? (clock_steady_us() - request->silent_since_us) / 1000 : 0;

	request->peers = peers;
	request->holder = holder;
	request->text = json_dumps(message, JSON_COMPACT);
	request->wait_ms = silent_ms < LONGEST_WAIT_MS ? FIRST_WAIT_MS + silent_ms : LONGEST_WAIT_MS;
	if (peers->requests.count++ == 0)
		list_init(&peers->requests.all);
	list_append(&peers->requests.all, &request->link);
	if (holder->is_leaving) {
		request->silent_since_us = 0; /* There is nobody to ask, so nobody is silent. */
		peer_request_end(request, 0, NOBODY_MS);
	} else if (silent_ms > peers->node->config->lease_timeout_ms) {
		fault_say(&request->fault, -EHOSTUNREACH,
			  "context \"%s\" is leased to node \"%s\", which does not answer",
			  json_string_value(json_object_get(message, "context")), holder->node);
		peer_request_end(
			request,
			fault_remedy(&request->fault,
				     "try again: if that node is dead, the storage will free its lock"),
			0);
	} else if (!request->text || strlen(request->text) > MAIL_REQUEST_MAX) {
		fault_set(&request->fault, request->text ? -E2BIG : -ENOMEM, "make the request");
		peer_request_fail(request);
	} else if (!holder->inbox[0]) {
		peer_request_end(request, 0, NOBODY_MS);
	} else if (!peer_request_try_http(request)) {
		peer_request_run(request, post_work, post_done);
	}
}

void peer_request_cut(struct peer_request *request)
{
	request->is_cut = true;
	if (request->is_waiting)
		peer_request_set_timer(request, 0, peer_request_on_overdue);
	else
		peer_post_cancel(&request->post);
}

void peer_requests_clear(struct peer_requests *requests)
{
	peer_http_free(TAKE(requests->http));
}
