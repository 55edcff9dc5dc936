#include "sched/jobs/dialer.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "sched/jobs/libcurl.h"
#include "sched/jobs/scheduler.h"

#define CONNECT_WAIT_MS 2000L
#define CONNECTIONS_KEPT 256L
#define SHUN_US 30000000
#define SHUNNED_MAX 64
#define ANSWER_MAX (1 << 30)

struct shunned {
	char inbox[MAIL_NAME_SIZE];
	int64_t until_us;
};

struct dialer {
	struct scheduler *scheduler;
	struct libcurl curl;
	CURLM *multi;
	struct loop_timer timer;
	struct list sockets;
	uint64_t serial;
	struct shunned shunned[SHUNNED_MAX];
	size_t next_shunned;

	/* The task loads libcurl and reads the key, which is read again after a node has refused it. */
	struct task task;
	struct list early_dials;
	bool is_preparing, has_key;
	char key[MAIL_KEY_SIZE], read_key[MAIL_KEY_SIZE];
	int task_status;
	struct fault fault;
};

struct socket_watch {
	struct list link;
	struct dialer *dialer;
	struct loop_watch watch;
	int fd;
};

static struct shunned *dialer_find_shunned(struct dialer *dialer, const char *inbox)
{
	for (size_t i = 0; i < SHUNNED_MAX; i++) {
		if (strcmp(dialer->shunned[i].inbox, inbox) == 0)
			return &dialer->shunned[i];
	}
	return NULL;
}

/* Logs once for each daemon that it fails to reach. */
static void dialer_shun(struct dialer *dialer, const struct holder *holder, const char *cause)
{
	struct shunned *shunned = dialer_find_shunned(dialer, holder->inbox);

	if (!shunned) {
		log_line("ask node \"%s\" at %s: %s; asking through the volume instead", holder->node,
			 holder->address.url, cause);
		shunned = &dialer->shunned[dialer->next_shunned++ % SHUNNED_MAX];
		memcpy(shunned->inbox, holder->inbox, sizeof(shunned->inbox));
	}
	shunned->until_us = clock_steady_us() + SHUN_US;
}

static void dial_end(struct dial *dial, bool is_answered)
{
	struct dialer *dialer = TAKE(dial->dialer);

	list_remove(&dial->link);
	if (dial->easy) {
		dialer->curl.multi_remove_handle(dialer->multi, dial->easy);
		dialer->curl.easy_cleanup(TAKE(dial->easy));
		dialer->curl.slist_free_all(TAKE(dial->headers));
	}
	dial->done(dial, is_answered);
}

static void dial_fail(struct dial *dial, const char *cause)
{
	dialer_shun(dial->dialer, dial->holder, cause);
	dial_end(dial, false);
}

static void dial_conclude(struct dial *dial, CURLcode code)
{
	struct dialer *dialer = dial->dialer;
	struct curl_header *header = NULL;
	char seal[SEAL_SIZE], cause[64];
	long status = 0;

	if (code != CURLE_OK) {
		dial_fail(dial, dialer->curl.easy_strerror(code));
		return;
	}
	dialer->curl.easy_getinfo(dial->easy, CURLINFO_RESPONSE_CODE, &status);
	if (status != 200) {
		dialer->has_key &= status != 403;
		snprintf(cause, sizeof(cause), "it answered with status %ld", status);
		dial_fail(dial, cause);
	} else if (dialer->curl.easy_header(dial->easy, SEAL_HEADER, 0, CURLH_HEADER, -1, &header) !=
			   CURLHE_OK ||
		   !seal_answer(dialer->key, dial->seal, dial->answer, seal) ||
		   !seal_matches(header->value, seal)) {
		dial_fail(dial, "the answer was not made with this volume's key");
	} else {
		dial_end(dial, true);
	}
}

static void dialer_act(struct dialer *dialer, int fd, int events)
{
	const CURLMsg *message;
	int count;

	dialer->curl.multi_socket_action(dialer->multi, fd, events, &count);
	while ((message = dialer->curl.multi_info_read(dialer->multi, &count))) {
		void *dial = NULL;

		dialer->curl.easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &dial);
		dial_conclude(dial, message->data.result);
	}
}

static void dialer_on_timer(void *data)
{
	dialer_act(data, CURL_SOCKET_TIMEOUT, 0);
}

static int dialer_set_timer(CURLM *multi, long delay_ms, void *data)
{
	struct dialer *dialer = data;

	(void)multi;
	if (delay_ms < 0)
		loop_timer_stop(&dialer->timer);
	else
		loop_timer_start(&dialer->timer, dialer->scheduler->options.loop, delay_ms, dialer_on_timer,
				 dialer);
	return 0;
}

static void socket_on_ready(void *data, unsigned ready)
{
	const struct socket_watch *socket = data;

	dialer_act(socket->dialer, socket->fd,
		   (ready & ~POLLOUT ? CURL_CSELECT_IN : 0) | (ready & POLLOUT ? CURL_CSELECT_OUT : 0));
}

static void socket_free(struct socket_watch *socket)
{
	list_remove(&socket->link);
	loop_watch_stop(&socket->watch);
	free(socket);
}

/* libcurl leaves its descriptors open across exec, and has no hook for some of them. */
static void descriptors_hide(void)
{
	close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
}

/* A socket that can't be watched is left to its dial's timeout: an error here would end all of them. */
static int dialer_watch(CURL *easy, curl_socket_t fd, int what, void *data, void *known)
{
	unsigned events = (what & CURL_POLL_IN ? POLLIN : 0) | (what & CURL_POLL_OUT ? POLLOUT : 0);
	struct socket_watch *socket = known;
	struct dialer *dialer = data;

	(void)easy;
	if (socket && what == CURL_POLL_REMOVE) {
		socket_free(socket);
	} else if (socket) {
		loop_watch_change(&socket->watch, events);
	} else if (what != CURL_POLL_REMOVE && (socket = calloc(1, sizeof(*socket)))) {
		descriptors_hide();
		*socket = (struct socket_watch){ .dialer = dialer, .fd = fd };
		list_append(&dialer->sockets, &socket->link);
		if (loop_watch_start(&socket->watch, dialer->scheduler->options.loop, fd, events,
				     socket_on_ready, socket) < 0)
			socket_free(socket);
		else
			dialer->curl.multi_assign(dialer->multi, fd, socket);
	}
	return 0;
}

static size_t dial_receive(const char *bytes, size_t one, size_t size, void *data)
{
	const struct dial *dial = data;

	(void)one;
	if (buffer_size(dial->answer) + size > ANSWER_MAX || buffer_append(dial->answer, bytes, size) < 0)
		return 0;
	return size;
}

static bool dial_add_header(struct dial *dial, const char *name, const char *value)
{
	struct curl_slist *headers;
	char line[128];

	snprintf(line, sizeof(line), "%s: %s", name, value);
	headers = dial->dialer->curl.slist_append(dial->headers, line);
	if (headers)
		dial->headers = headers;
	return headers;
}

static bool dial_seal(struct dial *dial)
{
	struct dialer *dialer = dial->dialer;
	char serial[24];
	struct envelope envelope = { dial->holder->inbox, dialer->scheduler->inbox.name, serial };

	snprintf(serial, sizeof(serial), "%" PRIu64, ++dialer->serial);
	return seal_request(dialer->key, &envelope, dial->text, strlen(dial->text), dial->seal) &&
	       dial_add_header(dial, SEAL_HEADER, dial->seal) &&
	       dial_add_header(dial, SEAL_SENDER_HEADER, envelope.sender) &&
	       dial_add_header(dial, SEAL_SERIAL_HEADER, serial) &&
	       dial_add_header(dial, "Content-Type", "application/json");
}

/* A certificate seldom names a pod's address, so the holder is known by the public key in its lease. */
static bool dial_configure(struct dial *dial)
{
	const struct node_address *address = &dial->holder->address;
	__typeof__(curl_easy_setopt) *set = dial->dialer->curl.easy_setopt;
	char url[sizeof(address->url) + sizeof(SEAL_PATH)];
	CURL *easy = dial->easy;

	snprintf(url, sizeof(url), "%s" SEAL_PATH, address->url);
	if (address->pin[0] &&
	    (set(easy, CURLOPT_PINNEDPUBLICKEY, address->pin) || set(easy, CURLOPT_SSL_VERIFYPEER, 0L) ||
	     set(easy, CURLOPT_SSL_VERIFYHOST, 0L)))
		return false;
	return !(set(easy, CURLOPT_URL, url) || set(easy, CURLOPT_PROTOCOLS_STR, "http,https") ||
		 set(easy, CURLOPT_PROXY, "") || set(easy, CURLOPT_NOSIGNAL, 1L) ||
		 set(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) ||
		 set(easy, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_WAIT_MS) ||
		 set(easy, CURLOPT_TIMEOUT_MS, (long)dial->timeout_ms) ||
		 set(easy, CURLOPT_OPENSOCKETFUNCTION, libcurl_open_socket) ||
		 set(easy, CURLOPT_POSTFIELDS, dial->text) || set(easy, CURLOPT_HTTPHEADER, dial->headers) ||
		 set(easy, CURLOPT_WRITEFUNCTION, dial_receive) || set(easy, CURLOPT_WRITEDATA, dial) ||
		 set(easy, CURLOPT_PRIVATE, dial));
}

static void dial_send(struct dial *dial)
{
	struct dialer *dialer = dial->dialer;

	dial->easy = dialer->multi ? dialer->curl.easy_init() : NULL;
	if (!dial->easy || !dial_seal(dial) || !dial_configure(dial) ||
	    dialer->curl.multi_add_handle(dialer->multi, dial->easy) != CURLM_OK)
		dial_fail(dial, "libcurl did not take the request");
}

static void prepare_work(struct task *task)
{
	struct dialer *dialer = CONTAINER_OF(task, struct dialer, task);

	dialer->task_status = mail_key(dialer->scheduler->options.volume, dialer->read_key, &dialer->fault);
	if (dialer->task_status >= 0 && !dialer->curl.multi_init)
		dialer->task_status = libcurl_load(&dialer->curl, &dialer->fault);
}

static void dialer_make_multi(struct dialer *dialer)
{
	const struct libcurl *curl = &dialer->curl;

	dialer->multi = curl->multi_init();
	descriptors_hide();
	if (!dialer->multi)
		return;
	curl->multi_setopt(dialer->multi, CURLMOPT_SOCKETFUNCTION, dialer_watch);
	curl->multi_setopt(dialer->multi, CURLMOPT_SOCKETDATA, dialer);
	curl->multi_setopt(dialer->multi, CURLMOPT_TIMERFUNCTION, dialer_set_timer);
	curl->multi_setopt(dialer->multi, CURLMOPT_TIMERDATA, dialer);
	curl->multi_setopt(dialer->multi, CURLMOPT_MAXCONNECTS, CONNECTIONS_KEPT);
}

static void prepare_done(struct task *task)
{
	struct dialer *dialer = CONTAINER_OF(task, struct dialer, task);

	dialer->is_preparing = false;
	dialer->has_key = dialer->task_status >= 0;
	if (dialer->has_key)
		memcpy(dialer->key, dialer->read_key, sizeof(dialer->key));
	if (dialer->has_key && !dialer->multi)
		dialer_make_multi(dialer);
	LIST_EACH (dial, &dialer->early_dials, struct dial, link) {
		list_remove(&dial->link);
		if (dialer->has_key)
			dial_send(dial);
		else
			dial_fail(dial, FAULT_MESSAGE(&dialer->fault));
	}
}

bool dial_start(struct dialer *dialer, struct dial *dial)
{
	const struct shunned *shunned = dialer_find_shunned(dialer, dial->holder->inbox);

	if ((shunned && clock_steady_us() < shunned->until_us) || strlen(dial->text) > SEAL_BODY_MAX)
		return false;
	dial->dialer = dialer;
	if (dialer->has_key) {
		dial_send(dial);
		return true;
	}
	list_append(&dialer->early_dials, &dial->link);
	if (!dialer->is_preparing) {
		dialer->is_preparing = true;
		dialer->task = (struct task){ .work = prepare_work, .done = prepare_done };
		task_submit(dialer->scheduler->workers, NULL, &dialer->task);
	}
	return true;
}

void dial_cancel(struct dial *dial)
{
	if (dial->dialer)
		dial_end(dial, false);
}

struct dialer *dialer_new(struct scheduler *scheduler)
{
	struct dialer *dialer = calloc(1, sizeof(*dialer));

	if (!dialer)
		return NULL;
	dialer->scheduler = scheduler;
	list_init(&dialer->sockets);
	list_init(&dialer->early_dials);
	return dialer;
}

void dialer_free(struct dialer *dialer)
{
	if (!dialer)
		return;
	if (dialer->multi)
		dialer->curl.multi_cleanup(dialer->multi);
	LIST_EACH (socket, &dialer->sockets, struct socket_watch, link)
		socket_free(socket);
	loop_timer_stop(&dialer->timer);
	free(dialer);
}
