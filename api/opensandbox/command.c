/*
 * A job streams only on the node that holds its context's lease, and would wait for that lease behind a
 * background command. So where another node has it, the job is detached, and followed with job.read.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "api/common/prelude.h"
#include "api/opensandbox/adapter.h"
#include "api/opensandbox/lines.h"
#include "base/clock.h"
#include "sched/receipts/receipt.h"

#define PING_MS 15000
#define BACKLOG_MAX ((size_t)256 << 10)
#define LOGS_REPLY_MAX ((size_t)4 << 20)
#define GAP_NOTICE "[workfs: %" PRId64 " bytes of output were not kept]\n"

struct run_stream {
	struct exchange *exchange;
	const char *name;
	struct line_cutter cutter;
	struct buffer held; /* from job.read, until its answer says what came before */
	int64_t offset;
};

struct run {
	struct exchange *exchange;
	struct run_stream streams[STREAM_COUNT];
	struct loop_timer ping_timer;
	char job[JOB_ID_SIZE], state[24];
	bool is_background, is_detached, is_paused, has_failed;
};

/* Takes over the event. It is sent as ASCII, since Python's SDK also ends a line at U+0085, U+2028 and
 * U+2029. */
static void event_send(struct exchange *exchange, json_t *event)
{
	AUTO(free) char *text = NULL;

	if (json_object_set_new(event, "timestamp", json_integer(clock_wall_us() / 1000)) == 0)
		text = json_dumps(event, JSON_COMPACT | JSON_ENSURE_ASCII);
	json_decref(event);
	if (!text) {
		exchange_stream_end(exchange, false);
		return;
	}
	exchange_stream_write(exchange, text, strlen(text));
	exchange_stream_write(exchange, "\n\n", 2);
}

static void stream_on_line(void *data, const char *line, size_t size)
{
	struct run_stream *stream = data;

	event_send(stream->exchange,
		   json_pack("{s:s, s:o}", "type", stream->name, "text", jsonx_text(line, size)));
}

int64_t receipt_status(const json_t *receipt)
{
	if (!string_is(receipt, "state", "completed"))
		return -1;
	return number_at(receipt, "signal") > 0 ? 128 + number_at(receipt, "signal")
						: number_at(receipt, "exit_code");
}

/* The name of the error for a job that did not run to its end and is not going to by itself, or NULL. */
static const char *receipt_error_name(const json_t *receipt)
{
	static const char *const names[][2] = {
		{ "rejected", "CommandDenied" },     { "input_required", "ApprovalRequired" },
		{ "timed_out", "CommandTimeout" },   { "canceled", "CommandInterrupted" },
		{ "uncertain", "OutcomeUncertain" }, { "failed", "CommandNotStarted" },
	};

	for (size_t i = 0; i < COUNT_OF(names); i++) {
		if (string_is(receipt, "state", names[i][0]))
			return names[i][1];
	}
	return NULL;
}

json_t *receipt_error_text(const json_t *receipt)
{
	const char *reason = string_or_null(receipt, "reason");

	return json_sprintf("job %s is %s%s%s", string_or_null(receipt, "id"),
			    string_or_null(receipt, "state"), reason ? ": " : "", reason ? reason : "");
}

/* Takes over value. The SDK takes a value that is a number for the exit status. */
static json_t *error_event(const char *name, json_t *value, const char *detail)
{
	return json_pack("{s:s, s:{s:s, s:o, s:[s*]}}", "type", "error", "error", "ename", name, "evalue",
			 value, "traceback", detail);
}

static json_t *receipt_event(const json_t *receipt)
{
	const char *name = receipt_error_name(receipt);
	int64_t status = receipt_status(receipt);

	if (name)
		return error_event(name, receipt_error_text(receipt), NULL);
	if (status > 0)
		return error_event("CommandExecError", json_sprintf("%" PRId64, status),
				   string_or_null(receipt, "reason"));
	return json_pack("{s:s, s:I}", "type", "execution_complete", "execution_time",
			 (json_int_t)json_number_value(json_object_get(receipt, "duration_ms")));
}

static void run_end(struct run *run, const json_t *receipt, const struct fault *fault)
{
	loop_timer_stop(&run->ping_timer);
	if (fault && !exchange_is_streaming(run->exchange)) {
		exchange_fail(run->exchange, fault);
		return;
	}
	for (int i = 0; i < STREAM_COUNT; i++)
		line_cutter_flush(&run->streams[i].cutter, stream_on_line, &run->streams[i]);
	event_send(run->exchange,
		   fault ? error_event("OutcomeUncertain", jsonx_string(FAULT_MESSAGE(fault)), NULL)
			 : receipt_event(receipt));
	exchange_stream_end(run->exchange, !run->has_failed);
}

static void run_ping(void *data)
{
	struct run *run = data;

	event_send(run->exchange, json_pack("{s:s, s:s}", "type", "ping", "text", "pong"));
	loop_timer_start(&run->ping_timer, exchange_loop(run->exchange), PING_MS, run_ping, run);
}

static void run_on_accepted(struct exchange *exchange, void *data, const char *job)
{
	struct run *run = data;

	if (exchange_is_streaming(exchange) || !job)
		return;
	snprintf(run->job, sizeof(run->job), "%s", job);
	exchange_events_begin(exchange);
	event_send(exchange, json_pack("{s:s, s:s}", "type", "init", "text", job));
	loop_timer_start(&run->ping_timer, exchange_loop(exchange), PING_MS, run_ping, run);
}

static void run_feed(struct run *run, int index, const char *bytes, size_t size)
{
	struct run_stream *stream = &run->streams[index];

	run->has_failed |= line_cutter_feed(&stream->cutter, bytes, size, stream_on_line, stream) < 0;
}

static void run_on_output(struct exchange *exchange, void *data, int index, const char *bytes, size_t size)
{
	struct run *run = data;

	(void)exchange;
	if (run->is_detached)
		run->has_failed |= buffer_append(&run->streams[index].held, bytes, size) < 0;
	else
		run_feed(run, index, bytes, size);
}

static void canceler_finish(struct caller *caller, const json_t *result, const struct fault *fault)
{
	(void)result, (void)fault;
	free(caller);
}

/* The bridge begins nothing for a client that has left. */
static void run_cancel_detached(struct run *run)
{
	static const struct caller_methods methods = { .finish = canceler_finish };
	AUTO(json_decref)
	json_t *params = json_pack("{s:s, s:s}", "context", adapter_sandbox(run->exchange), "job", run->job);
	struct caller *caller = calloc(1, sizeof(*caller));

	if (!caller)
		return;
	caller->methods = &methods;
	caller->principal = *exchange_principal(run->exchange);
	operation_call(exchange_service(run->exchange), "job.cancel", params, caller);
}

static void run_read(struct run *run);

static void run_on_drained(struct exchange *exchange, void *data)
{
	struct run *run = data;

	(void)exchange;
	if (run->is_paused)
		run_read(run);
}

static void run_on_left(struct exchange *exchange, void *data)
{
	struct run *run = data;

	if (!run->is_detached)
		bridge_cancel(exchange);
	else if (!run->is_background && run->job[0])
		run_cancel_detached(run);
	run_on_drained(exchange, run);
}

static void run_on_read(struct exchange *exchange, void *data, const json_t *result,
			const struct fault *fault)
{
	static const char *const keys[][2] = { { "stdout_offset", "stdout_skipped" },
					       { "stderr_offset", "stderr_skipped" } };
	struct run *run = data;

	(void)exchange;
	for (int i = 0; i < STREAM_COUNT && !fault; i++) {
		struct run_stream *stream = &run->streams[i];
		int64_t skipped = number_at(result, keys[i][1]);
		char notice[96];

		if (skipped > 0) {
			line_cutter_flush(&stream->cutter, stream_on_line, stream);
			run_feed(run, i, notice,
				 (size_t)snprintf(notice, sizeof(notice), GAP_NOTICE, skipped));
		}
		run_feed(run, i, buffer_front(&stream->held), buffer_size(&stream->held));
		buffer_clear(&stream->held);
		stream->offset = number_at(result, keys[i][0]);
	}
	snprintf(run->state, sizeof(run->state), "%s", string_at(result, "state"));
	if (fault || member_is_set(result, "receipt"))
		run_end(run, json_object_get(result, "receipt"), fault);
	else
		run_read(run);
}

static void run_on_finish(struct exchange *exchange, void *data, const json_t *receipt,
			  const struct fault *fault)
{
	struct run *run = data;

	if (!fault)
		run_on_accepted(exchange, run, string_or_null(receipt, "id"));
	if (fault || !run->is_detached || run->is_background || receipt_error_name(receipt))
		run_end(run, receipt, fault);
	else
		run_read(run);
}

static void run_read(struct run *run)
{
	static const struct bridge_hooks reading = {
		.output = run_on_output, .finish = run_on_read, .drained = run_on_drained, .left = run_on_left
	};
	static const struct bridge_hooks showing = { .finish = run_on_finish, .left = run_on_left };

	run->is_paused = exchange_backlog(run->exchange) > BACKLOG_MAX && !exchange_has_left(run->exchange);
	if (run->is_paused)
		return;
	if (strcmp(run->state, "input_required") == 0) {
		/* It was judged again when its turn came. */
		run->state[0] = '\0';
		adapter_call(run->exchange, "job.show", json_pack("{s:s}", "job", run->job), &showing, run);
	} else {
		adapter_call(run->exchange, "job.read",
			     json_pack("{s:s, s:s, s:I, s:I}", "job", run->job, "state", run->state,
				       "stdout_offset", (json_int_t)run->streams[STREAM_OUT].offset,
				       "stderr_offset", (json_int_t)run->streams[STREAM_ERR].offset),
			     &reading, run);
	}
}

static void run_clear(void *memory)
{
	struct run *run = memory;

	loop_timer_stop(&run->ping_timer);
	for (int i = 0; i < STREAM_COUNT; i++) {
		buffer_clear(&run->streams[i].cutter.line);
		buffer_clear(&run->streams[i].held);
	}
}

static int request_check(const json_t *body, struct fault *fault)
{
	const json_t *timeout = json_object_get(body, "timeout");

	if (!string_or_null(body, "command") || !member_is_set(body, "command"))
		return fault_say(fault, -EINVAL, "command must be text without a NUL");
	if (member_is_set(body, "cwd") && !string_or_null(body, "cwd"))
		return fault_say(fault, -EINVAL, "cwd must be text without a NUL");
	if (member_is_set(body, "background") && !json_is_true(json_object_get(body, "background")))
		return fault_say(fault, -EINVAL, "background must be true or false");
	if (member_is_set(body, "timeout") && (!json_is_number(timeout) || json_number_value(timeout) < 0))
		return fault_say(fault, -EINVAL, "timeout must be a number of milliseconds");
	if (member_is_set(body, "uid") || member_is_set(body, "gid"))
		return fault_say(fault, -ENOSYS,
				 "workfs does not support uid and gid: all jobs run as one user");
	return prelude_check_variables(json_object_get(body, "envs"), fault);
}

/* In a session, as in OpenSandbox's own, standard error goes to standard output. */
static int request_script(const json_t *body, const json_t *sandbox, json_t *state, char **ret,
			  struct fault *fault)
{
	AUTO(json_decref) json_t *variables = json_object();
	struct prelude prelude = { member_is_set(body, "cwd") ? string_at(body, "cwd")
							      : string_at(state, "PWD"),
				   variables, state || member_is_set(body, "background") };
	json_t *sources[] = { json_object_get(json_object_get(sandbox, "profile"), "env"), state,
			      json_object_get(body, "envs") };
	const char *name;
	json_t *value;

	for (size_t i = 0; i < COUNT_OF(sources); i++) {
		json_object_foreach (sources[i], name, value) {
			if (json_is_null(value) || (sources[i] == state && strcmp(name, "PWD") == 0))
				json_object_del(variables, name);
			else if (json_object_set(variables, name, value) < 0)
				return fault_set(fault, -ENOMEM, "take the command");
		}
	}
	return prelude_add(&prelude, string_or_null(body, "command"), ret, fault);
}

void command_run_in(struct exchange *exchange, const json_t *sandbox, const char *session, json_t *state)
{
	static const struct bridge_hooks hooks = {
		.accepted = run_on_accepted,
		.output = run_on_output,
		.finish = run_on_finish,
		.left = run_on_left,
	};
	struct run *run = exchange_alloc(exchange, sizeof(*run), run_clear);
	const json_t *body = exchange_json(exchange);
	double seconds = json_number_value(json_object_get(body, "timeout")) / 1000;
	AUTO(free) char *script = NULL;
	struct fault fault;

	if (!run)
		return;
	if (request_check(body, &fault) < 0 || request_script(body, sandbox, state, &script, &fault) < 0) {
		exchange_fail(exchange, &fault);
		return;
	}
	run->exchange = exchange;
	run->streams[STREAM_OUT] = (struct run_stream){ .exchange = exchange, .name = "stdout" };
	run->streams[STREAM_ERR] = (struct run_stream){ .exchange = exchange, .name = "stderr" };
	run->is_background = member_is_set(body, "background");
	run->is_detached = run->is_background || member_is_set(sandbox, "held_elsewhere");
	adapter_call(exchange, "job.run",
		     json_pack("{s:o, s:s*, s:b, s:b, s:b, s:b, s:o}", "script", jsonx_bytes(script),
			       "session", session, "background", run->is_background, "parallel", true,
			       "detach", run->is_detached, "stream", !run->is_detached, "timeout_seconds",
			       seconds > 0 ? json_real(seconds) : json_null()),
		     &hooks, run);
}

void command_run(struct exchange *exchange, const json_t *sandbox)
{
	command_run_in(exchange, sandbox, NULL, NULL);
}

static void on_status(struct exchange *exchange, void *data, const json_t *receipt)
{
	const char *script = string_or_null(receipt, "command"), *name = receipt_error_name(receipt);
	const char *started = string_or_null(receipt, "started_at");
	AUTO(json_decref) json_t *why = name ? receipt_error_text(receipt) : NULL;
	int64_t status = receipt_status(receipt);

	(void)data;
	exchange_reply_json(
		exchange, 200,
		json_pack("{s:s, s:s, s:b, s:o, s:o*, s:s*, s:s?}", "id", string_or_null(receipt, "id"),
			  "content", script ? prelude_skip(script) : "", "running",
			  !receipt_json_is_final(receipt), "exit_code",
			  status < 0 ? json_null() : json_integer(status), "error",
			  why ? json_sprintf("%s: %s", name, json_string_value(why)) : NULL, "started_at",
			  started ? started : string_or_null(receipt, "submitted_at"), "finished_at",
			  string_or_null(receipt, "ended_at")));
}

void command_status(struct exchange *exchange, const json_t *sandbox)
{
	static const struct bridge_hooks hooks = { .succeeded = on_status };

	(void)sandbox;
	adapter_call(exchange, "job.show",
		     json_pack("{s:o}", "job", jsonx_bytes(exchange_value(exchange, "job"))), &hooks, NULL);
}

/* A background command has one stream, so the cursor is an offset in standard output. */
struct logs {
	struct buffer text, held;
	int64_t cursor;
	bool has_failed;
};

static void logs_read(struct exchange *exchange, struct logs *logs);

static void logs_on_output(struct exchange *exchange, void *data, int stream, const char *bytes, size_t size)
{
	struct logs *logs = data;

	(void)exchange;
	if (stream == STREAM_OUT)
		logs->has_failed |= buffer_append(&logs->held, bytes, size) < 0;
}

static void logs_on_read(struct exchange *exchange, void *data, const json_t *result,
			 const struct fault *fault)
{
	struct logs *logs = data;
	struct buffer *text = &logs->text;
	int64_t skipped = number_at(result, "stdout_skipped");
	size_t size = buffer_size(&logs->held), unfinished = 0;
	bool is_drained = member_is_set(result, "receipt");
	char notice[96];

	if (skipped > 0)
		logs->has_failed |=
			buffer_append(text, notice,
				      (size_t)snprintf(notice, sizeof(notice), "\n" GAP_NOTICE, skipped)) < 0;
	logs->has_failed |= size > 0 && buffer_append(text, buffer_front(&logs->held), size) < 0;
	buffer_clear(&logs->held);
	logs->cursor = number_at(result, "stdout_offset");
	if (fault || logs->has_failed) {
		bridge_answer(exchange, NULL, fault);
	} else if (size > 0 && !is_drained && buffer_size(text) < LOGS_REPLY_MAX) {
		logs_read(exchange, logs);
	} else {
		if (!is_drained)
			unfinished =
				buffer_size(text) - text_whole_size(buffer_front(text), buffer_size(text));
		exchange_set_header(exchange, "EXECD-COMMANDS-TAIL-CURSOR", "%" PRId64,
				    logs->cursor - (int64_t)unfinished);
		exchange_reply(exchange, 200, "text/plain; charset=utf-8", buffer_front(text),
			       buffer_size(text) - unfinished);
	}
}

static void logs_read(struct exchange *exchange, struct logs *logs)
{
	static const struct bridge_hooks hooks = { .output = logs_on_output, .finish = logs_on_read };

	adapter_call(exchange, "job.read",
		     json_pack("{s:o, s:s, s:I}", "job", jsonx_bytes(exchange_value(exchange, "job")),
			       "state", "", "stdout_offset", (json_int_t)logs->cursor),
		     &hooks, logs);
}

static void logs_clear(void *memory)
{
	struct logs *logs = memory;

	buffer_clear(&logs->text);
	buffer_clear(&logs->held);
}

void command_logs(struct exchange *exchange, const json_t *sandbox)
{
	struct logs *logs = exchange_alloc(exchange, sizeof(*logs), logs_clear);

	(void)sandbox;
	if (logs && adapter_query_count(exchange, "cursor", 0, &logs->cursor))
		logs_read(exchange, logs);
}
