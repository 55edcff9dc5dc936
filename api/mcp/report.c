/* Turns a receipt into the result of bash. */
#include <inttypes.h>
#include <string.h>

#include "api/mcp/excerpt.h"
#include "api/mcp/tools.h"
#include "base/jsonx.h"

#define REFUSALS_MAX 3
#define PUBLISH_ERRORS_MAX 4

static const char *report_completed(const json_t *receipt, struct buffer *summary)
{
	const json_t *limits = json_object_get(receipt, "limits");
	const char *reached = json_string_value(json_array_get(json_object_get(limits, "reached"), 0));
	int64_t status = number_at(receipt, "exit_code");

	if (string_at(limits, "ended_by")[0]) {
		text_add(summary, "Limit reached: %s. Exit status %" PRId64 ".", string_at(receipt, "reason"),
			 status);
		return "limit";
	}
	if (status != 0 && reached) {
		text_add(summary, "Limit reached: it ran into its %s limit. Exit status %" PRId64 ".",
			 reached, status);
		return "limit";
	}
	text_add(summary, "%s status %" PRId64 ".", status ? "Failed with exit" : "Exit", status);
	if (number_at(receipt, "signal") > 0)
		text_add(summary, " Signal %lld ended it.", number_at(receipt, "signal"));
	return status ? "nonzero_exit" : "ok";
}

/* Returns the outcome. */
static const char *report_state(const json_t *receipt, const char *context, struct buffer *summary)
{
	const char *state = string_at(receipt, "state"), *reason = string_at(receipt, "reason");

	if (strcmp(state, "completed") == 0)
		return report_completed(receipt, summary);
	if (strcmp(state, "timed_out") == 0) {
		text_add(summary, "Timed out after %g s, and was stopped. What it had changed by then stays.",
			 json_number_value(json_object_get(receipt, "timeout_seconds")));
		return "timed_out";
	}
	if (strcmp(state, "canceled") == 0) {
		text_add(summary, "Canceled %s it started: %s.",
			 string_at(receipt, "started_at")[0] ? "after" : "before", reason);
		return "canceled";
	}
	if (strcmp(state, "rejected") == 0) {
		text_add(summary, "Denied, and not run: %s.", reason);
		return "denied";
	}
	if (strcmp(state, "input_required") == 0) {
		text_add(summary,
			 "Pending approval, and not run yet: %s. Don't send it again: that asks again. An "
			 "admin "
			 "can run it with: workfs job approve %s %s",
			 reason, context, string_at(receipt, "id"));
		return "pending_approval";
	}
	if (strcmp(state, "failed") == 0) {
		text_add(summary, "Error: the command never started: %s.", reason);
		return "error";
	}
	text_add(summary,
		 "Outcome uncertain: %s. The command may have run, in part or in full. Check its effects "
		 "before "
		 "you run it again.",
		 reason);
	return "uncertain";
}

static void report_notes(const struct mcp_request *request, bool is_cut, struct buffer *summary)
{
	const json_t *receipt = request->job.receipt, *published = json_object_get(receipt, "published");
	const json_t *refused = json_object_get(json_object_get(receipt, "network"), "refused");
	unsigned errors = 0;

	if (request->job.is_replayed)
		text_add(summary, "\nThis request's id came before, so this is the result of that run.");
	if (number_at(receipt, "stragglers") > 0)
		text_add(summary, "\nBackground processes that outlived the command were killed.");
	for (size_t i = 0; i < json_array_size(published) && errors < PUBLISH_ERRORS_MAX; i++) {
		const char *error = string_at(json_array_get(published, i), "error");

		if (error[0] && ++errors)
			text_add(summary, "\nCommits were not published: %s", error);
	}
	for (size_t i = 0;
	     number_at(receipt, "exit_code") != 0 && i < json_array_size(refused) && i < REFUSALS_MAX; i++)
		text_add(summary, "\nA connection was refused: %s",
			 string_at(json_array_get(refused, i), "reason"));
	if (is_cut)
		text_add(summary,
			 "\nSome output is left out. To see it, send it to a file and use read or search. "
			 "Outside "
			 "the sandbox, what was kept is printed by: workfs job logs %s %s",
			 request->session->context, request->job.id);
}

/* Returns whether any of it was left out. */
static bool report_stream(const json_t *receipt, const char *stream, const char *count_key, json_t *fields,
			  struct buffer *body)
{
	AUTO(buffer_clear) struct buffer text = { 0 };
	int64_t omitted = excerpt_stream(receipt, stream, &text);
	size_t size = buffer_size(&text);

	if (json_is_string(json_object_get(receipt, stream)) || size > 0)
		json_object_set_new(fields, stream, jsonx_text(buffer_front(&text), size));
	if (omitted > 0)
		json_object_set_new(fields, count_key, json_integer(omitted));
	if (size > 0)
		text_add(body, "--- %s ---\n%.*s%s", stream, (int)size, buffer_front(&text),
			 buffer_front(&text)[size - 1] == '\n' ? "" : "\n");
	return omitted != 0;
}

void report_job(struct mcp_request *request)
{
	static const char *const copied[] = { "state", "exit_code", "duration_ms" };
	const json_t *receipt = request->job.receipt;
	AUTO(buffer_clear) struct buffer summary = { 0 };
	AUTO(buffer_clear) struct buffer body = { 0 };
	const char *outcome = report_state(receipt, request->session->context, &summary);
	json_t *fields = json_pack("{s:s}", "job", request->job.id);
	bool is_cut;

	for (size_t i = 0; i < COUNT_OF(copied); i++) {
		json_t *value = json_object_get(receipt, copied[i]);

		if (!json_is_null(value))
			json_object_set(fields, copied[i], value);
	}
	is_cut = report_stream(receipt, "stdout", "stdout_omitted_bytes", fields, &body);
	is_cut |= report_stream(receipt, "stderr", "stderr_omitted_bytes", fields, &body);
	history_note_step(receipt, fields, &summary);
	report_notes(request, is_cut, &summary);
	request_report(request, outcome,
		       buffer_append(&summary, "", 1) < 0 ? outcome : buffer_front(&summary), fields, &body);
}
