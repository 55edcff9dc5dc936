/*
 * The tool follow, and the first moments of a job that bash starts in the background. It is one job.read
 * after another. The session is the reader, so each call goes on where the last answer ended, on any node.
 */
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "api/mcp/excerpt.h"
#include "api/mcp/tools.h"
#include "base/clock.h"
#include "base/jsonx.h"

#define WAIT_MAX_SECONDS 300
#define UNTIL_SECONDS 30
#define SETTLE_SECONDS 10
#define START_SECONDS 1
#define READ_WAIT_US 15000000
#define PORT_POLL_US 200000
#define PROMPT_QUIET_US 400000 /* after output that ends within a line */
#define LINE_QUIET_US 1500000
#define UNTIL_TEXT_MAX 1000
#define HALF (EXCERPT_STREAM_MAX / 2)

static const struct {
	const char *name, *offset, *skipped, *omitted;
} keys[] = {
	{ "stdout", "stdout_offset", "stdout_skipped", "stdout_omitted_bytes" },
	{ "stderr", "stderr_offset", "stderr_skipped", "stderr_omitted_bytes" },
};

static const json_t *argument(const struct mcp_request *request, const char *name)
{
	return json_object_get(request->arguments, name);
}

static bool follow_is_paging(const struct mcp_request *request)
{
	return argument(request, keys[0].offset) || argument(request, keys[1].offset);
}

/* The answer */

static void stream_report(struct mcp_request *request, int i, struct job_report *report)
{
	const struct mcp_stream *stream = &request->following.streams[i];
	const char *data = buffer_front(&stream->kept);
	size_t size = buffer_size(&stream->kept), head = size, tail = size;
	int64_t omitted = stream->offset - stream->begin - (int64_t)size;
	AUTO(buffer_clear) struct buffer text = { 0 };

	if (stream->lost > 0)
		text_add(&text, "[... %" PRId64 " bytes are no longer kept ...]\n", stream->lost);
	if (omitted > 0 && size > 0) {
		head = text_whole_size(data, stream->head_size);
		tail = stream->head_size +
		       text_stray_size(data + stream->head_size, size - stream->head_size);
		omitted += (int64_t)(tail - head);
	}
	plain_text_render(data, head, &text, &report->is_redrawn);
	if (omitted > 0) {
		text_add(&text, "\n[... %" PRId64 " bytes left out ...]\n", omitted);
		report->cut_at[i] = stream->begin + (int64_t)head;
		json_object_set_new(report->fields, keys[i].omitted, json_integer(omitted));
	}
	plain_text_render(data + tail, size - tail, &text, &report->is_redrawn);
	report_add_stream(report, keys[i].name, &text);
	json_object_set_new(report->fields, keys[i].offset, json_integer(stream->offset));
}

static void wait_describe(const struct mcp_request *request, struct job_report *report)
{
	const struct mcp_following *following = &request->following;
	const json_t *port = argument(request, "until_port");

	if (!port && !argument(request, "until_text"))
		return;
	json_object_set_new(report->fields, "found",
			    json_boolean(following->has_text || following->has_port));
	if (following->has_text)
		text_add(&report->notes, " The text has appeared.");
	else if (following->has_port)
		text_add(&report->notes, " Port %lld is open.", json_integer_value(port));
	else
		text_add(&report->notes, " What it waited for has not come.");
}

/* The session's place only spares it output that it has had, so a failure to move that is no error. */
static void follow_report(struct mcp_request *request, const json_t *result, const struct fault *fault)
{
	const struct mcp_following *following = &request->following;
	bool is_pending = strcmp(following->state, "input_required") == 0;
	AUTO(job_report_clear) struct job_report report = job_report_new(request);

	(void)result, (void)fault;
	if (request->job.is_canceled)
		return;
	for (int i = 0; i < 2 && (following->has_ended || !following->is_peeking); i++)
		stream_report(request, i, &report);
	wait_describe(request, &report);
	if (following->has_ended) {
		report_ended(request, &report);
		return;
	}
	json_object_set_new(report.fields, "state", json_string(following->state));
	if (is_pending)
		text_add(&report.summary, "Pending approval, and not run yet.");
	else
		text_add(&report.summary, "Job %s %s.", request->job.id,
			 strcmp(following->state, "submitted") == 0 ? "waits for its turn" : "is running");
	if (request->job.key[0])
		text_add(&report.notes,
			 " Use follow for its output, to wait for it, to send it input or to cancel it.");
	report_send(request, is_pending ? "pending_approval" : "ok", &report);
}

/* Leaves a character that is not whole yet for the next call. */
static void stream_hold_back(struct mcp_stream *stream)
{
	const char *data = buffer_front(&stream->kept);
	size_t size = buffer_size(&stream->kept), part = size - text_whole_size(data, size);

	if (stream->offset - stream->begin > (int64_t)size && size - part < stream->head_size)
		return;
	stream->kept.end -= part;
	stream->offset -= (int64_t)part;
}

/* The session's place moves only now, so that a call which is given up takes no output with it. */
static void follow_finish(struct mcp_request *request)
{
	struct mcp_following *following = &request->following;
	struct mcp_stream *streams = following->streams;

	for (int i = 0; i < 2 && !following->has_ended; i++)
		stream_hold_back(&streams[i]);
	request->output = NULL;
	if (following->is_peeking) {
		follow_report(request, NULL, NULL);
		return;
	}
	request_call(request, "job.read",
		     json_pack("{s:s, s:s, s:s, s:I, s:I}", "job", request->job.id, "reader",
			       request->session->terms.nonce, "state", "", keys[0].offset,
			       (json_int_t)streams[0].offset, keys[1].offset, (json_int_t)streams[1].offset),
		     follow_report);
}

static void follow_fail(struct mcp_request *request, const struct fault *fault)
{
	if (request->job.key[0])
		request_say(request, "uncertain", json_pack("{s:s}", "job", request->job.id),
			    "Outcome uncertain: job %s was accepted, but can't be followed: %s",
			    request->job.id, FAULT_MESSAGE(fault));
	else
		request_fail(request, fault);
}

/* Reading */

static void follow_on_output(struct mcp_request *request, int stream, const char *data, size_t size)
{
	request->following.is_broken |=
		buffer_append(&request->following.streams[stream].fresh, data, size) < 0;
}

/* Keeps the first and the last HALF bytes. The head and the tail each lie together in the stream. */
static int stream_keep(struct mcp_stream *stream, int64_t skipped)
{
	struct buffer *kept = &stream->kept;
	size_t size = buffer_size(&stream->fresh), extra;
	bool is_whole = stream->offset - stream->begin == (int64_t)(buffer_size(kept) + size);

	if (buffer_size(kept) == 0) {
		stream->lost += skipped;
		stream->begin = stream->offset - (int64_t)size;
		is_whole = true;
	} else if (skipped > 0) {
		kept->end = kept->start + stream->head_size;
	}
	if (buffer_append(kept, buffer_front(&stream->fresh), size) < 0)
		return -ENOMEM;
	if (is_whole)
		stream->head_size = MIN(buffer_size(kept), HALF);
	if (buffer_size(kept) > stream->head_size + HALF) {
		char *tail = kept->data + kept->start + stream->head_size;

		extra = buffer_size(kept) - stream->head_size - HALF;
		memmove(tail, tail + extra, HALF);
		kept->end -= extra;
	}
	return 0;
}

/* Uses the fresh bytes up. */
static void stream_search(struct mcp_following *following, struct mcp_stream *stream, const char *wanted)
{
	char *data = stream->fresh.data + stream->fresh.start;
	size_t size = buffer_size(&stream->fresh);
	struct buffer *window = &stream->window;
	const char *found;

	size = plain_text_filter(&stream->plain, data, size);
	if (size > 0)
		following->quiet_us = data[size - 1] == '\n' ? LINE_QUIET_US : PROMPT_QUIET_US;
	following->is_broken |= buffer_append(window, data, size) < 0;
	while (wanted && !following->has_text &&
	       (found = memmem(buffer_front(window), buffer_size(window), wanted, strlen(wanted)))) {
		buffer_consume(window, found + strlen(wanted) - buffer_front(window));
		following->has_text = !following->is_terminal || following->echoes-- == 0;
	}
	if (buffer_size(window) > UNTIL_TEXT_MAX)
		buffer_consume(window, buffer_size(window) - UNTIL_TEXT_MAX);
	following->heard_us = clock_steady_us();
}

static void follow_take(struct mcp_request *request, const json_t *answer)
{
	struct mcp_following *following = &request->following;
	json_t *receipt = json_object_get(answer, "receipt");

	snprintf(following->state, sizeof(following->state), "%s", string_at(answer, "state"));
	following->is_terminal = json_is_true(json_object_get(answer, "tty"));
	following->has_read = true;
	following->has_ended = receipt;
	if (receipt) {
		json_decref(request->job.receipt);
		request->job.receipt = json_incref(receipt);
	}
	for (int i = 0; i < 2; i++) {
		struct mcp_stream *stream = &following->streams[i];

		stream->offset = MIN(MAX(number_at(answer, keys[i].offset), 0), INT64_MAX / 2);
		following->is_broken |=
			stream_keep(stream, MIN(MAX(number_at(answer, keys[i].skipped), 0), INT32_MAX)) < 0;
		if (buffer_size(&stream->fresh) > 0)
			stream_search(following, stream, json_string_value(argument(request, "until_text")));
		buffer_clear(&stream->fresh);
	}
}

/* When to answer, unless something happens first. */
static int64_t follow_due_us(const struct mcp_following *following)
{
	if (following->has_text || following->has_port)
		return 0;
	if (following->settles && following->quiet_us)
		return MIN(following->deadline_us, following->heard_us + following->quiet_us);
	return following->deadline_us;
}

static void follow_read(struct mcp_request *request);

static void follow_on_ports(struct mcp_request *request, const json_t *ports, const struct fault *fault)
{
	/* It answers as if its time were up, so that the output that was read is not lost. */
	if (fault)
		request->following.deadline_us = 0;
	for (size_t i = 0; i < json_array_size(ports); i++)
		request->following.has_port |= number_at(json_array_get(ports, i), "port") ==
					       number_at(request->arguments, "until_port");
	follow_read(request);
}

static void follow_on_read(struct mcp_request *request, const json_t *answer, const struct fault *fault)
{
	struct mcp_following *following = &request->following;
	bool was_last = following->is_last, is_over;

	if (request->job.is_canceled)
		return;
	if (fault) {
		follow_fail(request, fault);
		return;
	}
	follow_take(request, answer);
	is_over = !string_is(answer, "state", "working") && !string_is(answer, "state", "submitted") &&
		  !string_is(answer, "state", "input_required");
	if (following->is_broken)
		request_say(request, "error", NULL, "Out of memory.");
	else if (following->has_ended || (!is_over && (was_last || following->has_text)))
		follow_finish(request);
	else if (argument(request, "until_port") && !is_over)
		request_call(request, "port.list", json_object(), follow_on_ports);
	else
		follow_read(request);
}

static void follow_read(struct mcp_request *request)
{
	struct mcp_following *following = &request->following;
	int64_t wait_us = MIN(follow_due_us(following) - clock_steady_us(), READ_WAIT_US);
	bool has_offsets = following->has_read || request->job.key[0];
	json_t *params;

	following->is_last = wait_us <= 0;
	if (argument(request, "until_port"))
		wait_us = following->has_read ? MIN(wait_us, PORT_POLL_US) : 0;
	params = json_pack("{s:s, s:s*, s:f, s:s*}", "job", request->job.id, "reader",
			   has_offsets ? NULL : request->session->terms.nonce, "timeout_seconds",
			   (double)MAX(wait_us, 1000) / 1e6, "state",
			   following->has_read ? following->state : NULL);
	for (int i = 0; i < 2 && has_offsets; i++)
		json_object_set_new(params, keys[i].offset, json_integer(following->streams[i].offset));
	request->output = follow_on_output;
	request_call(request, "job.read", params, follow_on_read);
}

static void follow_begin(struct mcp_request *request, double seconds, bool settles)
{
	request->following.deadline_us = clock_steady_us() + (int64_t)(seconds * 1e6);
	request->following.settles = settles;
	follow_read(request);
}

/* A server's first words are left for follow, which may wait for them. A terminal's prompt is shown at once.
 */
void follow_started(struct mcp_request *request)
{
	bool is_terminal = json_is_true(json_object_get(request->job.receipt, "tty"));

	request->following.is_started = true;
	request->following.is_peeking = !is_terminal;
	follow_begin(request, is_terminal ? SETTLE_SECONDS : START_SECONDS, is_terminal);
}

/* Paging */

static void page_on_read(struct mcp_request *request, const json_t *answer, const struct fault *fault)
{
	AUTO(job_report_clear) struct job_report report = job_report_new(request);

	if (fault) {
		request_fail(request, fault);
		return;
	}
	text_add(&report.summary, "Output of job %s.", request->job.id);
	for (int i = 0; i < 2; i++) {
		struct mcp_stream *stream = &request->following.streams[i];
		size_t size = buffer_size(&stream->fresh);

		if (!argument(request, keys[i].offset))
			continue;
		if (size > EXCERPT_FILE_MAX)
			size = text_whole_size(buffer_front(&stream->fresh), EXCERPT_FILE_MAX);
		stream->lost = MAX(number_at(answer, keys[i].skipped), 0);
		stream->begin = MIN(number_at(request->arguments, keys[i].offset), INT64_MAX / 4) +
				MIN(stream->lost, INT64_MAX / 4);
		stream->offset = stream->begin + (int64_t)size;
		buffer_append(&stream->kept, buffer_front(&stream->fresh), size);
		stream_report(request, i, &report);
		if (size > 0)
			text_add(&report.summary, " For what follows, if anything, pass %s=%" PRId64 ".",
				 keys[i].offset, stream->offset);
		else if (string_is(answer, "state", "uncertain") &&
			 !json_is_integer(json_object_get(json_object_get(answer, "receipt"), "exit_code")))
			text_add(&report.summary, " The job was interrupted, and any further %s was lost.",
				 keys[i].name);
		else
			text_add(&report.summary, " Its %s has nothing further.", keys[i].name);
	}
	report_send(request, "ok", &report);
}

static void page_read(struct mcp_request *request)
{
	request->output = follow_on_output;
	request_call(request, "job.read",
		     json_pack("{s:s, s:s, s:O*, s:O*}", "job", request->job.id, "state", "", keys[0].offset,
			       argument(request, keys[0].offset), keys[1].offset,
			       argument(request, keys[1].offset)),
		     page_on_read);
}

/* The tool */

/* A reply that streams is kept alive. It gets no id, since a client could not resume it. */
static void follow_tick(struct mcp_request *request)
{
	struct mcp_session *session = request->session;

	if (request_show_progress(request, "waiting") && !request->batch && session->transport->accepted)
		session->transport->accepted(session, NULL);
}

static void follow_wait(struct mcp_request *request, const json_t *result, const struct fault *fault)
{
	const json_t *seconds = argument(request, "wait_seconds");
	bool has_goal = argument(request, "until_text") || argument(request, "until_port");

	(void)result;
	if (fault &&
	    (fault->code == MCP_LOST || fault->code == -ECONNABORTED || fault->code == -EHOSTUNREACH))
		request_say(request, "uncertain", NULL,
			    "Outcome uncertain: %s. It may or may not have reached the job.",
			    FAULT_MESSAGE(fault));
	else if (fault)
		request_fail(request, fault);
	else if (seconds)
		follow_begin(request, json_number_value(seconds), false);
	else
		follow_begin(request, has_goal ? UNTIL_SECONDS : SETTLE_SECONDS, !has_goal);
}

static int follow_check(const struct mcp_request *request, struct fault *fault)
{
	double seconds = json_number_value(argument(request, "wait_seconds"));
	const json_t *text = argument(request, "until_text");
	size_t paging_count = 1 + !!argument(request, keys[0].offset) + !!argument(request, keys[1].offset);

	if (strlen(string_at(request->arguments, "job")) >= sizeof(request->job.id))
		return fault_say(fault, -EINVAL, "job must be the id that bash gave");
	if (seconds < 0 || seconds > WAIT_MAX_SECONDS)
		return fault_say(fault, -EINVAL, "wait_seconds must be from 0 to %d", WAIT_MAX_SECONDS);
	if (json_string_length(text) > UNTIL_TEXT_MAX)
		return fault_say(fault, -EINVAL, "until_text has at most %d bytes", UNTIL_TEXT_MAX);
	if (number_at(request->arguments, "until_port") > UINT16_MAX)
		return fault_say(fault, -EINVAL, "until_port must be from 1 to %d", UINT16_MAX);
	if (follow_is_paging(request) && json_object_size(request->arguments) > paging_count)
		return fault_say(fault, -EINVAL, "an offset only reads, so give it with nothing but job");
	if (json_is_true(argument(request, "cancel")) && argument(request, "input"))
		return fault_say(fault, -EINVAL, "give input or cancel, not both");
	return 0;
}

/* Models often fill in every argument. */
static void follow_drop_idle(json_t *arguments)
{
	const char *name;
	json_t *value;
	void *next;

	json_object_foreach_safe (arguments, next, name, value) {
		if (json_is_false(value) || (json_is_string(value) && json_string_length(value) == 0))
			json_object_del(arguments, name);
	}
}

static int text_count(const char *text, const char *part)
{
	int count = 0;

	for (; part[0] && (text = strstr(text, part)); text += strlen(part))
		count++;
	return count;
}

void follow_run(struct mcp_request *request)
{
	const char *job = request->job.id;
	struct fault fault;

	follow_drop_idle(request->arguments);
	if (follow_check(request, &fault) < 0) {
		request_fail(request, &fault);
		return;
	}
	snprintf(request->job.id, sizeof(request->job.id), "%s", string_at(request->arguments, "job"));
	request->following.echoes = text_count(string_at(request->arguments, "input"),
					       string_at(request->arguments, "until_text"));
	request->tick = follow_tick;
	if (follow_is_paging(request))
		page_read(request);
	else if (argument(request, "cancel"))
		request_call(request, "job.cancel", json_pack("{s:s}", "job", job), follow_wait);
	else if (argument(request, "input") || argument(request, "end_input"))
		request_call(request, "job.input",
			     json_pack("{s:s, s:O*, s:O*}", "job", job, "text", argument(request, "input"),
				       "end", argument(request, "end_input")),
			     follow_wait);
	else
		follow_wait(request, NULL, NULL);
}
