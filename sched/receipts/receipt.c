#include <string.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/jsonx.h"
#include "sched/receipts/receipt-fields.h"

static const char *const state_names[] = {
	[JOB_SUBMITTED] = "submitted", [JOB_INPUT_REQUIRED] = "input_required",
	[JOB_WORKING] = "working",     [JOB_COMPLETED] = "completed",
	[JOB_TIMED_OUT] = "timed_out", [JOB_CANCELED] = "canceled",
	[JOB_REJECTED] = "rejected",   [JOB_FAILED] = "failed",
	[JOB_UNCERTAIN] = "uncertain",
};

const char *job_state_name(enum job_state state)
{
	return state_names[state];
}

int job_state_from_name(const char *name, enum job_state *ret)
{
	for (size_t i = 0; i < COUNT_OF(state_names); i++) {
		if (strcmp(name, state_names[i]) == 0) {
			*ret = (enum job_state)i;
			return 0;
		}
	}
	return -EINVAL;
}

bool receipt_json_is_final(const json_t *receipt)
{
	const char *name = json_string_value(json_object_get(receipt, "state"));
	enum job_state state;

	return !name || job_state_from_name(name, &state) < 0 || job_state_is_final(state);
}

static int64_t field_number(const struct field *field, const struct receipt *receipt)
{
	return *(int64_t *)field_member(field, receipt);
}

static json_t *print_plain(const struct receipt *receipt, const struct field *field)
{
	void *member = field_member(field, receipt);

	switch (field->type) {
	case FIELD_CHARS:
		return jsonx_string(*(char *)member ? member : NULL);
	case FIELD_TEXT:
		return jsonx_string(*(char **)member);
	case FIELD_NUMBER:
		return *(int64_t *)member < 0 ? json_null() : json_integer(*(int64_t *)member);
	case FIELD_FLAG:
		return json_boolean(*(bool *)member);
	case FIELD_JSON:
		return *(json_t **)member ? json_incref(*(json_t **)member) : json_null();
	case FIELD_STATE:
		return json_string(job_state_name(receipt->state));
	default:
		return NULL;
	}
}

/* Whether a shell would read the word as it stands. In first place, that rules out keywords and NAME=VALUE.
 */
static bool word_is_plain(const char *word, bool is_first)
{
	static const char plain[] =
		"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,/:@%=";
	static const char *const keywords[] = { "case",   "coproc", "do",   "done",     "elif", "else",
						"esac",   "fi",     "for",  "function", "if",   "in",
						"select", "then",   "time", "until",    "while" };

	for (size_t i = 0; is_first && i < COUNT_OF(keywords); i++) {
		if (strcmp(word, keywords[i]) == 0)
			return false;
	}
	return *word && !word[strspn(word, plain)] && !(is_first && strchr(word, '='));
}

static int line_add_word(struct buffer *line, const char *word)
{
	bool is_first = buffer_size(line) == 0;
	size_t quotes = word_is_plain(word, is_first) ? 0 : 1;

	if ((!is_first && buffer_append(line, " ", 1) < 0) || buffer_append(line, "'", quotes) < 0)
		return -ENOMEM;
	for (const char *quote; (quote = strchr(word, '\'')); word = quote + 1) {
		if (buffer_append(line, word, quote - word) < 0 || buffer_append(line, "'\\''", 4) < 0)
			return -ENOMEM;
	}
	return buffer_append(line, word, strlen(word)) < 0 ? -ENOMEM : buffer_append(line, "'", quotes);
}

char *words_quote(const char *words, size_t size)
{
	AUTO(buffer_clear) struct buffer line = { 0 };

	for (size_t at = 0; at < size; at += strlen(words + at) + 1) {
		if (line_add_word(&line, words + at) < 0)
			return NULL;
	}
	return buffer_append(&line, "", 1) < 0 ? NULL : strdup(buffer_front(&line));
}

static json_t *print_command(const struct receipt *receipt, const struct field *field)
{
	AUTO(free) char *line = NULL;

	(void)field;
	if (!receipt->command)
		return json_null();
	if (!receipt->is_argv)
		return jsonx_text(receipt->command, receipt->command_size);
	line = words_quote(receipt->command, receipt->command_size);
	return line ? jsonx_string(line) : NULL;
}

static json_t *print_hint(const struct receipt *receipt, const struct field *field)
{
	(void)field;
	if (receipt->stragglers <= 0)
		return json_null();
	return json_sprintf(
		"processes that outlived the command were killed: to keep one, %s",
		receipt->is_background
			? "have it stay in the foreground of its background job, with no & or daemon mode"
			: "run it as a background job, with no & or daemon mode");
}

static json_t *print_argv(const struct receipt *receipt, const struct field *field)
{
	AUTO(json_decref) json_t *argv = NULL;

	(void)field;
	if (!receipt->command || !receipt->is_argv)
		return json_null();
	argv = json_array();
	for (size_t at = 0; at < receipt->command_size; at += strlen(receipt->command + at) + 1) {
		if (json_array_append_new(argv, jsonx_string(receipt->command + at)) < 0)
			return NULL;
	}
	return TAKE(argv);
}

static json_t *print_signal(const struct receipt *receipt, const struct field *field)
{
	return receipt->signal == 0 ? json_null() : print_plain(receipt, field);
}

static json_t *print_ms_as_seconds(const struct receipt *receipt, const struct field *field)
{
	int64_t ms = field_number(field, receipt);

	if (ms < 0)
		return json_null();
	return ms % 1000 ? json_real((double)ms / 1000) : json_integer(ms / 1000);
}

static json_t *print_us_as_ms(const struct receipt *receipt, const struct field *field)
{
	int64_t us = field_number(field, receipt);

	return us < 0 ? json_null() : json_integer(us / 1000);
}

static json_t *print_time(const struct receipt *receipt, const struct field *field)
{
	int64_t us = field_number(field, receipt);
	char text[CLOCK_TEXT_SIZE];

	return us < 0 ? json_null() : json_string(clock_format(us, text));
}

/* Also unknown if the clock was set back past the start. */
static json_t *print_duration(const struct receipt *receipt, const struct field *field)
{
	(void)field;
	if (receipt->started_us < 0 || receipt->ended_us < receipt->started_us)
		return json_null();
	return json_integer((receipt->ended_us - receipt->started_us) / 1000);
}

static bool output_has_gap(const struct output *output)
{
	return output->total > (int64_t)output->size;
}

static bool output_is_printable(const struct output *output)
{
	return output->total >= 0 && (output->data || output->size == 0);
}

/* Head and tail are decoded apart, lest the bytes on both sides of the gap pass for one character. */
static size_t output_split(const struct output *output)
{
	return output_has_gap(output) ? output->head_size : output->size;
}

static json_t *print_output(const struct receipt *receipt, const struct field *field)
{
	const struct output *output = &receipt->output[field->stream];
	AUTO(buffer_clear) struct buffer text = { 0 };
	size_t bounds[] = { 0, output_split(output), output->size };

	if (!output_is_printable(output))
		return json_null();
	if (bounds[1] == output->size)
		return jsonx_text(output->data, output->size);
	for (size_t i = 0; i < 2; i++) {
		AUTO(json_decref)
		json_t *part = jsonx_text(output->data + bounds[i], bounds[i + 1] - bounds[i]);

		if (!part || buffer_append(&text, json_string_value(part), json_string_length(part)) < 0)
			return NULL;
	}
	return json_stringn_nocheck(buffer_front(&text), buffer_size(&text));
}

static json_t *print_lossy(const struct receipt *receipt, const struct field *field)
{
	(void)field;
	for (int i = 0; i < STREAM_COUNT; i++) {
		const struct output *output = &receipt->output[i];
		size_t split = output_split(output);

		if (output_is_printable(output) && output->size > 0 &&
		    (!jsonx_is_utf8(output->data, split) ||
		     !jsonx_is_utf8(output->data + split, output->size - split)))
			return json_true();
	}
	return json_false();
}

static json_t *print_truncated(const struct receipt *receipt, const struct field *field)
{
	const struct output *out = &receipt->output[STREAM_OUT], *err = &receipt->output[STREAM_ERR];

	(void)field;
	if (output_has_gap(out) || output_has_gap(err))
		return json_true();
	return out->total < 0 || err->total < 0 ? json_null() : json_false();
}

static json_t *print_gap(const struct receipt *receipt, const struct field *field)
{
	const struct output *output = &receipt->output[field->stream];

	if (!output_has_gap(output))
		return json_null();
	return json_pack("{s:I, s:I}", "offset", (json_int_t)output->head_size, "bytes",
			 (json_int_t)output->total - (json_int_t)output->size);
}

#define MEMBER(kind, member)                                                                                 \
	.type = FIELD_##kind, .offset = offsetof(struct receipt, member),                                    \
	.size = sizeof(__typeof__(((struct receipt *)0)->member))

/* In the order of the JSON. */
const struct field receipt_fields[] = {
	{ MEMBER(CHARS, id), .column = "id", "id", .is_fixed = true },
	{ MEMBER(CHARS, context), .name = "context" },
	{ MEMBER(TEXT, key), .column = "key", "key", .is_fixed = true },
	{ MEMBER(TEXT, session), .column = "session", "session", .is_fixed = true },
	{ MEMBER(COMMAND, command), .column = "command", "command", print_command, .is_fixed = true },
	{ MEMBER(FLAG, is_argv), .column = "is_argv", "argv", print_argv, .is_fixed = true },
	{ MEMBER(FLAG, parallel), .column = "parallel", .is_fixed = true },
	{ MEMBER(FLAG, with_stdin), .column = "with_stdin", "stdin", .is_fixed = true },
	{ MEMBER(FLAG, is_background), .column = "background", "background", .is_fixed = true },
	{ MEMBER(FLAG, has_terminal), .column = "tty", "tty", .is_fixed = true },
	{ MEMBER(NUMBER, rows), .column = "tty_rows", .is_fixed = true },
	{ MEMBER(NUMBER, columns), .column = "tty_columns", .is_fixed = true },
	{ MEMBER(STATE, state), .column = "state", "state" },
	{ MEMBER(TEXT, reason), .column = "reason", "reason" },
	{ MEMBER(NUMBER, exit_code), .column = "exit_code", "exit_code" },
	{ MEMBER(NUMBER, signal), .column = "signal", "signal", print_signal },
	{ MEMBER(CHARS, nonce), .column = "nonce", "nonce" },
	{ MEMBER(NUMBER, generation), .column = "generation", "generation" },
	{ MEMBER(TEXT, node), .column = "node", "node" },
	{ MEMBER(NUMBER, timeout_ms), .column = "timeout_ms", "timeout_seconds", print_ms_as_seconds },
	{ MEMBER(NUMBER, submitted_us), .column = "submitted_us", "submitted_at", print_time },
	{ MEMBER(NUMBER, started_us), .column = "started_us", "started_at", print_time },
	{ MEMBER(NUMBER, ended_us), .column = "ended_us", "ended_at", print_time },
	{ MEMBER(NUMBER, expires_us), .column = "expires_us", "expires_at", print_time },
	{ .name = "duration_ms", print_duration },
	{ MEMBER(NUMBER, send_us), .column = "send_us", "send_ms", print_us_as_ms },
	{ MEMBER(NUMBER, user_cpu_us), .column = "user_cpu_us", "user_cpu_ms", print_us_as_ms },
	{ MEMBER(NUMBER, system_cpu_us), .column = "system_cpu_us", "system_cpu_ms", print_us_as_ms },
	{ MEMBER(NUMBER, max_rss_bytes), .column = "max_rss_bytes", "max_rss_bytes" },
	{ MEMBER(NUMBER, stragglers), .column = "stragglers", "stragglers" },
	{ .name = "hint", print_hint },
	{ .name = "stdout", print_output, .is_output = true, .stream = STREAM_OUT },
	{ .name = "stderr", print_output, .is_output = true, .stream = STREAM_ERR },
	{ MEMBER(NUMBER, output[STREAM_OUT].total), .column = "stdout_bytes", "stdout_bytes" },
	{ MEMBER(NUMBER, output[STREAM_ERR].total), .column = "stderr_bytes", "stderr_bytes" },
	{ MEMBER(SIZE, output[STREAM_OUT].size), .column = "stdout_kept" },
	{ MEMBER(SIZE, output[STREAM_ERR].size), .column = "stderr_kept" },
	{ MEMBER(SIZE, output[STREAM_OUT].head_size), .column = "stdout_head" },
	{ MEMBER(SIZE, output[STREAM_ERR].head_size), .column = "stderr_head" },
	{ .name = "truncated", print_truncated },
	{ .name = "stdout_gap", print_gap, .stream = STREAM_OUT },
	{ .name = "stderr_gap", print_gap, .stream = STREAM_ERR },
	{ .name = "lossy", print_lossy, .is_output = true },
	{ MEMBER(JSON, policy), .column = "policy", "policy" },
	{ MEMBER(JSON, approval), .column = "approval", "approval" },
	{ MEMBER(JSON, limits), .column = "limits", "limits" },
	{ MEMBER(TEXT, isolation), .column = "isolation", "isolation" },
	{ MEMBER(JSON, layers), .column = "layers", "layers" },
	{ MEMBER(TEXT, view), .column = "view_kind", "view" },
	{ MEMBER(JSON, waived), .column = "waived", "waived" },
	{ MEMBER(JSON, network), .column = "network", "network" },
	{ MEMBER(JSON, grants), .column = "grants", "grants" },
	{ MEMBER(JSON, changes), .column = "changes", "changes" },
	{ MEMBER(JSON, unsent), .column = "unsent", "unsent" },
	{ MEMBER(JSON, history), .column = "history", "history" },
	{ MEMBER(JSON, published), .column = "published", "published" },
	{ MEMBER(JSON, input), .column = "input" },
	{ MEMBER(JSON, identity), .column = "witness" },
	{ MEMBER(JSON, recovery), .column = "recovery", "recovery" },
};
const size_t receipt_field_count = COUNT_OF(receipt_fields);

struct receipt *receipt_new(void)
{
	struct receipt *receipt = calloc(1, sizeof(*receipt));

	for (size_t i = 0; receipt && i < receipt_field_count; i++) {
		if (receipt_fields[i].type == FIELD_NUMBER)
			*(int64_t *)field_member(&receipt_fields[i], receipt) = -1;
	}
	return receipt;
}

void receipt_free(struct receipt *receipt)
{
	if (!receipt)
		return;
	for (size_t i = 0; i < receipt_field_count; i++) {
		const struct field *field = &receipt_fields[i];

		if (field->type == FIELD_TEXT || field->type == FIELD_COMMAND)
			free(*(char **)field_member(field, receipt));
		else if (field->type == FIELD_JSON)
			json_decref(*(json_t **)field_member(field, receipt));
	}
	for (int i = 0; i < STREAM_COUNT; i++)
		free(receipt->output[i].data);
	free(receipt);
}

void receipt_end_unstarted(struct receipt *receipt, enum job_state state, const char *reason)
{
	receipt->state = state;
	free(receipt->reason);
	receipt->reason = strdup(reason);
	receipt->ended_us = clock_wall_us();
	for (int i = 0; i < STREAM_COUNT; i++)
		receipt->output[i].total = 0;
}

json_t *receipt_to_json(const struct receipt *receipt, bool with_output)
{
	AUTO(json_decref) json_t *object = json_object();

	for (size_t i = 0; i < receipt_field_count; i++) {
		const struct field *field = &receipt_fields[i];

		if (!field->name || (field->is_output && !with_output))
			continue;
		if (json_object_set_new_nocheck(object, field->name,
						(field->print ? field->print : print_plain)(receipt, field)) <
		    0)
			return NULL;
	}
	return TAKE(object);
}

int receipt_explain_missing(const char *context, const char *job_id, struct fault *fault)
{
	fault_say(fault, -ENOENT, "context \"%s\" has no job \"%.64s\"", context, job_id);
	return fault_remedy(fault, "see its jobs with: workfs job list %s", context);
}

void receipt_orphan(struct receipt *receipt)
{
	bool may_have_run = receipt->state == JOB_WORKING;

	receipt->state = may_have_run ? JOB_UNCERTAIN : JOB_FAILED;
	free(receipt->reason);
	receipt->reason = strdup(may_have_run ? "its daemon ended before it had stored the job's result"
					      : "its daemon ended before the job started");
}
