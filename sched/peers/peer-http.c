#include "sched/peers/peer-http.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "sched/core/libcurl.h"
#include "sched/core/node.h"

#define CONNECT_WAIT_MS 2000L
#define CONNECTIONS_KEPT 256L
#define SHUN_US 30000000
#define SHUNNED_MAX 64
#define ANSWER_MAX (1 << 30)

struct shunned {
	char inbox[MAIL_NAME_SIZE];
	int64_t until_us;
};

struct peer_http {
	struct node *node;
	struct libcurl curl;
	CURLM *multi;
	struct loop_timer timer;
	struct list sockets;
	uint64_t serial;
	struct shunned shunned[SHUNNED_MAX];
	size_t next_shunned;

	/* The task loads libcurl and reads the key, which is read again after a node has refused it. */
	struct task task;
	struct list early_posts;
	bool is_preparing, has_key;
	char key[MAIL_KEY_SIZE], read_key[MAIL_KEY_SIZE];
	int task_status;
	struct fault fault;
};

struct socket_watch {
	struct list link;
	struct peer_http *http;
	struct loop_watch watch;
	int fd;
};

static struct shunned *peer_http_find_shunned(struct peer_http *http, const char *inbox)
{
	for (size_t i = 0; i < SHUNNED_MAX; i++) {
		if (strcmp(http->shunned[i].inbox, inbox) == 0)
			return &http->shunned[i];
	}
	return NULL;
}

/* Logs once for each daemon that it fails to reach. */
static void peer_http_shun(struct peer_http *http, const struct holder *holder, const char *cause)
{
	struct shunned *shunned = peer_http_find_shunned(http, holder->inbox);

	if (!shunned) {
		log_line("ask node \"%s\" at %s: %s; asking through the volume instead", holder->node,
			 holder->address.url, cause);
		shunned = &http->shunned[http->next_shunned++ % SHUNNED_MAX];
		memcpy(shunned->inbox, holder->inbox, sizeof(shunned->inbox));
	}
	shunned->until_us = clock_steady_us() + SHUN_US;
}

static void peer_post_end(struct peer_post *post, bool is_answered)
{
	struct peer_http *http = TAKE(post->http);

	list_remove(&post->link);
	if (post->easy) {
		http->curl.multi_remove_handle(http->multi, post->easy);
		http->curl.easy_cleanup(TAKE(post->easy));
		http->curl.slist_free_all(TAKE(post->headers));
	}
	post->done(post, is_answered);
}

static void peer_post_fail(struct peer_post *post, const char *cause)
{
	peer_http_shun(post->http, post->holder, cause);
	peer_post_end(post, false);
}

static void peer_post_conclude(struct peer_post *post, CURLcode code)
{
	struct peer_http *http = post->http;
	struct curl_header *header = NULL;
	char signature[SIGNATURE_SIZE], cause[64];
	long status = 0, sent_bytes = 1;

	http->curl.easy_getinfo(post->easy, CURLINFO_REQUEST_SIZE, &sent_bytes);
	http->curl.easy_getinfo(post->easy, CURLINFO_RESPONSE_CODE, &status);
	/* A node gives these before it looks at a request. */
	post->may_have_arrived = sent_bytes > 0 && status != 403 && status != 413 && status != 503;
	if (code != CURLE_OK) {
		peer_post_fail(post, http->curl.easy_strerror(code));
		return;
	}
	if (status != 200) {
		http->has_key &= status != 403;
		snprintf(cause, sizeof(cause), "it answered with status %ld", status);
		peer_post_fail(post, cause);
	} else if (http->curl.easy_header(post->easy, PEER_AUTH_HEADER, 0, CURLH_HEADER, -1, &header) !=
			   CURLHE_OK ||
		   !peer_auth_sign_answer(http->key, post->signature, post->answer, signature) ||
		   !peer_auth_matches(header->value, signature)) {
		peer_post_fail(post, "the answer was not made with this volume's key");
	} else {
		peer_post_end(post, true);
	}
}

static void peer_http_act(struct peer_http *http, int fd, int events)
{
	const CURLMsg *message;
	int count;

	http->curl.multi_socket_action(http->multi, fd, events, &count);
	while ((message = http->curl.multi_info_read(http->multi, &count))) {
		void *post = NULL;

		http->curl.easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &post);
		peer_post_conclude(post, message->data.result);
	}
}

static void peer_http_on_timer(void *data)
{
	peer_http_act(data, CURL_SOCKET_TIMEOUT, 0);
}

static int peer_http_set_timer(CURLM *multi, long delay_ms, void *data)
{
	struct peer_http *http = data;

	(void)multi;
	if (delay_ms < 0)
		loop_timer_stop(&http->timer);
	else
		loop_timer_start(&http->timer, http->node->loop, delay_ms, peer_http_on_timer, http);
	return 0;
}

static void socket_on_ready(void *data, unsigned ready)
{
	const struct socket_watch *socket = data;

	peer_http_act(socket->http, socket->fd,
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

/* A socket that can't be watched is left to its POST's timeout: an error here would end all of them. */
static int peer_http_watch(CURL *easy, curl_socket_t fd, int what, void *data, void *known)
{
	unsigned events = (what & CURL_POLL_IN ? POLLIN : 0) | (what & CURL_POLL_OUT ? POLLOUT : 0);
	struct socket_watch *socket = known;
	struct peer_http *http = data;

	(void)easy;
	if (socket && what == CURL_POLL_REMOVE) {
		socket_free(socket);
	} else if (socket) {
		loop_watch_change(&socket->watch, events);
	} else if (what != CURL_POLL_REMOVE && (socket = calloc(1, sizeof(*socket)))) {
		descriptors_hide();
		*socket = (struct socket_watch){ .http = http, .fd = fd };
		list_append(&http->sockets, &socket->link);
		if (loop_watch_start(&socket->watch, http->node->loop, fd, events, socket_on_ready, socket) <
		    0)
			socket_free(socket);
		else
			http->curl.multi_assign(http->multi, fd, socket);
	}
	return 0;
}

static size_t peer_post_receive(const char *bytes, size_t one, size_t size, void *data)
{
	const struct peer_post *post = data;

	(void)one;
	if (buffer_size(post->answer) + size > ANSWER_MAX || buffer_append(post->answer, bytes, size) < 0)
		return 0;
	return size;
}

static bool peer_post_add_header(struct peer_post *post, const char *name, const char *value)
{
	struct curl_slist *headers;
	char line[128];

	snprintf(line, sizeof(line), "%s: %s", name, value);
	headers = post->http->curl.slist_append(post->headers, line);
	if (headers)
		post->headers = headers;
	return headers;
}

static bool peer_post_sign(struct peer_post *post)
{
	struct peer_http *http = post->http;
	char serial[24];
	struct envelope envelope = { post->holder->inbox, http->node->inbox, serial };

	snprintf(serial, sizeof(serial), "%" PRIu64, ++http->serial);
	return peer_auth_sign_request(http->key, &envelope, post->text, strlen(post->text),
				      post->signature) &&
	       peer_post_add_header(post, PEER_AUTH_HEADER, post->signature) &&
	       peer_post_add_header(post, PEER_AUTH_SENDER_HEADER, envelope.sender) &&
	       peer_post_add_header(post, PEER_AUTH_SERIAL_HEADER, serial) &&
	       peer_post_add_header(post, "Content-Type", "application/json");
}

/* A certificate seldom names a pod's address, so the holder is known by the public key in its lease. */
static bool peer_post_configure(struct peer_post *post)
{
	const struct node_address *address = &post->holder->address;
	__typeof__(curl_easy_setopt) *set = post->http->curl.easy_setopt;
	char url[sizeof(address->url) + sizeof(PEER_AUTH_PATH)];
	CURL *easy = post->easy;

	snprintf(url, sizeof(url), "%s" PEER_AUTH_PATH, address->url);
	if (address->pin[0] &&
	    (set(easy, CURLOPT_PINNEDPUBLICKEY, address->pin) || set(easy, CURLOPT_SSL_VERIFYPEER, 0L) ||
	     set(easy, CURLOPT_SSL_VERIFYHOST, 0L)))
		return false;
	return !(set(easy, CURLOPT_URL, url) || set(easy, CURLOPT_PROTOCOLS_STR, "http,https") ||
		 set(easy, CURLOPT_PROXY, "") || set(easy, CURLOPT_NOSIGNAL, 1L) ||
		 set(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) ||
		 set(easy, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_WAIT_MS) ||
		 set(easy, CURLOPT_TIMEOUT_MS, (long)post->timeout_ms) ||
		 set(easy, CURLOPT_OPENSOCKETFUNCTION, libcurl_open_socket) ||
		 set(easy, CURLOPT_POSTFIELDS, post->text) || set(easy, CURLOPT_HTTPHEADER, post->headers) ||
		 set(easy, CURLOPT_WRITEFUNCTION, peer_post_receive) || set(easy, CURLOPT_WRITEDATA, post) ||
		 set(easy, CURLOPT_PRIVATE, post));
}

static void peer_post_send(struct peer_post *post)
{
	struct peer_http *http = post->http;

	post->easy = http->multi ? http->curl.easy_init() : NULL;
	if (!post->easy || !peer_post_sign(post) || !peer_post_configure(post) ||
	    http->curl.multi_add_handle(http->multi, post->easy) != CURLM_OK)
		peer_post_fail(post, "libcurl did not take the request");
}

static void prepare_work(struct task *task)
{
	struct peer_http *http = CONTAINER_OF(task, struct peer_http, task);

	http->task_status = mail_key(http->node->volume, http->read_key, &http->fault);
	if (http->task_status >= 0 && !http->curl.multi_init)
		http->task_status = libcurl_load(&http->curl, &http->fault);
}

static void peer_http_make_multi(struct peer_http *http)
{
	const struct libcurl *curl = &http->curl;

	http->multi = curl->multi_init();
	descriptors_hide();
	if (!http->multi)
		return;
	curl->multi_setopt(http->multi, CURLMOPT_SOCKETFUNCTION, peer_http_watch);
	curl->multi_setopt(http->multi, CURLMOPT_SOCKETDATA, http);
	curl->multi_setopt(http->multi, CURLMOPT_TIMERFUNCTION, peer_http_set_timer);
	curl->multi_setopt(http->multi, CURLMOPT_TIMERDATA, http);
	curl->multi_setopt(http->multi, CURLMOPT_MAXCONNECTS, CONNECTIONS_KEPT);
}

static void prepare_done(struct task *task)
{
	struct peer_http *http = CONTAINER_OF(task, struct peer_http, task);

	http->is_preparing = false;
	http->has_key = http->task_status >= 0;
	if (http->has_key)
		memcpy(http->key, http->read_key, sizeof(http->key));
	if (http->has_key && !http->multi)
		peer_http_make_multi(http);
	LIST_EACH (post, &http->early_posts, struct peer_post, link) {
		list_remove(&post->link);
		if (http->has_key)
			peer_post_send(post);
		else
			peer_post_fail(post, FAULT_MESSAGE(&http->fault));
	}
}

bool peer_post_start(struct peer_http *http, struct peer_post *post)
{
	const struct shunned *shunned = peer_http_find_shunned(http, post->holder->inbox);

	if ((shunned && clock_steady_us() < shunned->until_us) || strlen(post->text) > PEER_AUTH_BODY_MAX)
		return false;
	post->http = http;
	if (http->has_key) {
		peer_post_send(post);
		return true;
	}
	list_append(&http->early_posts, &post->link);
	if (!http->is_preparing) {
		http->is_preparing = true;
		http->task = (struct task){ .work = prepare_work, .done = prepare_done };
		task_submit(http->node->workers, NULL, &http->task);
	}
	return true;
}

void peer_post_cancel(struct peer_post *post)
{
	if (!post->http)
		return;
	post->may_have_arrived = true;
	peer_post_end(post, false);
}

struct peer_http *peer_http_new(struct node *node)
{
	struct peer_http *http = calloc(1, sizeof(*http));

	if (!http)
		return NULL;
	http->node = node;
	list_init(&http->sockets);
	list_init(&http->early_posts);
	return http;
}

void peer_http_free(struct peer_http *http)
{
	if (!http)
		return;
	if (http->multi)
		http->curl.multi_cleanup(http->multi);
	LIST_EACH (socket, &http->sockets, struct socket_watch, link)
		socket_free(socket);
	loop_timer_stop(&http->timer);
	free(http);
}
