#include "sched/jobs/relay.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include "sched/jobs/output-buffer.h"

#define RELAY_CHUNK 65536
#define RELAY_BACKLOG (256 * 1024)
#define RELAY_BACKLOG_HURRIED (4 * 1024 * 1024)

static int input_digest_start(struct input_digest *digest)
{
	if (digest->hash)
		return 0;
	digest->hash = EVP_MD_CTX_new();
	if (digest->hash && EVP_DigestInit(digest->hash, EVP_sha256()))
		return 0;
	input_digest_clear(digest);
	return -ENOMEM;
}

int input_digest_add(struct input_digest *digest, const char *data, size_t size)
{
	if (input_digest_start(digest) < 0 || !EVP_DigestUpdate(digest->hash, data, size))
		return -ENOMEM;
	digest->bytes += (int64_t)size;
	digest->has_ended = size == 0;
	return 0;
}

json_t *input_digest_finish(struct input_digest *digest)
{
	unsigned char sum[SHA256_DIGEST_LENGTH];
	char hex[2 * sizeof(sum) + 1];

	if (input_digest_start(digest) < 0 || !EVP_DigestFinal(digest->hash, sum, NULL) ||
	    !OPENSSL_buf2hexstr_ex(hex, sizeof(hex), NULL, sum, sizeof(sum), 0))
		return NULL;
	return json_pack("{s:I, s:b, s:s}", "bytes", (json_int_t)digest->bytes, "ended", digest->has_ended,
			 "sha256", hex);
}

void input_digest_clear(struct input_digest *digest)
{
	EVP_MD_CTX_free(TAKE(digest->hash));
}

static bool relay_is_live(const struct relay *relay)
{
	return relay->caller && relay->caller->delivery == DELIVER_LIVE;
}

void relay_resume(struct relay *relay)
{
	bool full = relay_is_live(relay) &&
		    relay->caller->methods->backlog(relay->caller) >= relay->backlog_limit;

	full |= relay->recent && output_buffer_holds_job(relay->recent) &&
		relay->backlog_limit == RELAY_BACKLOG;
	for (int i = 0; i < STREAM_COUNT; i++) {
		if (relay->streams[i].fd)
			loop_watch_change(&relay->streams[i].watch, full ? 0 : POLLIN);
	}
}

static void stream_close(struct relay_stream *stream)
{
	loop_watch_stop(&stream->watch);
	if (stream->fd)
		fd_close(TAKE(stream->fd));
}

/* Returns the number of bytes moved. */
static size_t stream_pump(struct relay_stream *stream)
{
	struct relay *relay = stream->relay;
	char chunk[RELAY_CHUNK];
	ssize_t size = TEMP_FAILURE_RETRY(read(*stream->fd, chunk, sizeof(chunk)));

	if (size <= 0) {
		if (size == 0 || errno != EAGAIN)
			stream_close(stream);
		return 0;
	}
	capture_add(&stream->capture, chunk, size);
	if (relay->recent)
		output_buffer_add(relay->recent, (int)(stream - relay->streams), chunk, size);
	if (relay->on_output)
		relay->on_output(relay);
	if (relay_is_live(relay))
		relay->caller->methods->output(relay->caller, (int)(stream - relay->streams), chunk, size);
	return size;
}

static void stream_on_ready(void *data, unsigned ready)
{
	struct relay_stream *stream = data;

	(void)ready;
	stream_pump(stream);
	relay_resume(stream->relay);
}

/* At most one pipeful: a parallel job that was handed the pipe could write for ever. */
static void stream_drain(struct relay_stream *stream)
{
	ssize_t left = stream->fd ? fcntl(*stream->fd, F_GETPIPE_SZ) : 0;
	size_t moved;

	while (left > 0 && (moved = stream_pump(stream)) > 0)
		left -= (ssize_t)moved;
	stream_close(stream);
}

static void input_close(struct relay *relay)
{
	loop_watch_stop(&relay->input_watch);
	buffer_clear(&relay->input);
	relay->input_open = relay->input_asked = false;
	if (relay->input_fd)
		fd_close(TAKE(relay->input_fd));
	if (relay->recent)
		output_buffer_wake_readers(relay->recent);
}

static void input_pump(struct relay *relay)
{
	bool pending;

	if (buffer_write(&relay->input, *relay->input_fd) < 0) {
		input_close(relay); /* The job has closed its end. */
		return;
	}
	pending = buffer_size(&relay->input) > 0;
	if (!pending && !relay->input_open) {
		input_close(relay);
		return;
	}
	loop_watch_change(&relay->input_watch, pending ? POLLOUT : 0);
	if (!pending && relay->shares_input && relay->recent) {
		output_buffer_wake_readers(relay->recent);
	} else if (!pending && !relay->shares_input && relay->caller && !relay->input_asked) {
		relay->input_asked = true;
		relay->caller->methods->want_input(relay->caller);
	}
}

static void input_on_ready(void *data, unsigned ready)
{
	(void)ready;
	input_pump(data);
}

int relay_take_input(struct relay *relay, const char *data, size_t size)
{
	if (!relay->input_fd)
		return 0;
	if (!relay->input_asked)
		return -EPROTO;
	if (buffer_append(&relay->input, data, size) < 0 ||
	    (relay->digests_input && input_digest_add(&relay->digest, data, size) < 0))
		return -ENOMEM;
	relay->input_asked = false;
	relay->input_open = size > 0;
	input_pump(relay);
	return 0;
}

int relay_share_input(struct relay *relay, const char *data, size_t size)
{
	if (!relay->input_open)
		return -EPIPE;
	if (buffer_append(&relay->input, data, size) < 0)
		return -ENOMEM;
	relay->input_open = size > 0;
	if (relay->input_fd)
		input_pump(relay);
	return 0;
}

bool relay_awaits_input(const struct relay *relay)
{
	return relay->input_open && !relay->shares_input;
}

void relay_init(struct relay *relay, struct caller *caller, size_t output_limit, bool with_input)
{
	*relay = (struct relay){ .caller = caller, .backlog_limit = RELAY_BACKLOG, .input_open = with_input };
	for (int i = 0; i < STREAM_COUNT; i++)
		relay->streams[i] = (struct relay_stream){ .relay = relay, .capture.limit = output_limit };
}

int relay_start(struct relay *relay, struct loop *loop, struct sandbox *sandbox)
{
	int *fds[STREAM_COUNT] = { &sandbox->stdout_fd, &sandbox->stderr_fd };
	int r;

	for (int i = 0; i < STREAM_COUNT; i++) {
		struct relay_stream *stream = &relay->streams[i];

		r = loop_watch_start(&stream->watch, loop, *fds[i], POLLIN, stream_on_ready, stream);
		if (r < 0)
			return r;
		stream->fd = fds[i];
	}
	if (!relay->input_open && buffer_size(&relay->input) == 0) {
		fd_close(&sandbox->stdin_fd);
		return 0;
	}
	r = loop_watch_start(&relay->input_watch, loop, sandbox->stdin_fd, POLLOUT, input_on_ready, relay);
	if (r >= 0)
		relay->input_fd = &sandbox->stdin_fd;
	return r;
}

void relay_hurry(struct relay *relay)
{
	relay->backlog_limit = RELAY_BACKLOG_HURRIED;
	relay_resume(relay);
}

void relay_forget_caller(struct relay *relay)
{
	relay->caller = NULL;
	relay_resume(relay);
}

void relay_finish(struct relay *relay)
{
	input_close(relay);
	for (int i = 0; i < STREAM_COUNT; i++)
		stream_drain(&relay->streams[i]);
}

void relay_clear(struct relay *relay)
{
	input_digest_clear(&relay->digest);
	buffer_clear(&relay->input);
	for (int i = 0; i < STREAM_COUNT; i++)
		capture_clear(&relay->streams[i].capture);
}
