/* Turns a receipt into the result of bash or follow. */
#include <inttypes.h>
#include <string.h>

#include "api/mcp/excerpt.h"
#include "api/mcp/tools.h"
#include "base/jsonx.h"

#define REFUSALS_MAX 3
#define PUBLISH_ERRORS_MAX 4

static const char *const stream_names[] = { "stdout", "stderr" };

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
			 "Pending approval, and not run yet: %s. Don't send the same again: that asks again. "
			 "If the reason says how to avoid the question, do that, and end this job with "
			 "follow and cancel=true. Otherwise use follow to wait for its result. An admin can "
			 "approve it with: workfs job approve %s %s",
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

static void report_notes(const struct mcp_request *request, struct buffer *summary)
{
	const json_t *receipt = request->job.receipt, *published = json_object_get(receipt, "published");
	const json_t *refused = json_object_get(json_object_get(receipt, "network"), "refused");
	unsigned errors = 0;

	if (request->job.is_replayed)
		text_add(summary, "\nThis request's id came before, so this is the result of that run.");
	if (string_at(receipt, "hint")[0])
		text_add(summary, "\nNote: %s (background=true).", string_at(receipt, "hint"));
	for (size_t i = 0; i < json_array_size(published) && errors < PUBLISH_ERRORS_MAX; i++) {
		const char *error = string_at(json_array_get(published, i), "error");

		if (error[0] && ++errors)
			text_add(summary, "\nCommits were not published: %s", error);
	}
	for (size_t i = 0;
	     number_at(receipt, "exit_code") != 0 && i < json_array_size(refused) && i < REFUSALS_MAX; i++)
		text_add(summary, "\nA connection was refused: %s",
			 string_at(json_array_get(refused, i), "reason"));
}

struct job_report job_report_new(const struct mcp_request *request)
{
	return (struct job_report){ .fields = json_pack("{s:o}", "job", jsonx_string(request->job.id)),
				    .cut_at = { -1, -1 } };
}

void auto_job_report_clear(struct job_report *report)
{
	json_decref(report->fields);
	buffer_clear(&report->summary);
	buffer_clear(&report->notes);
	buffer_clear(&report->body);
}

void report_add_stream(struct job_report *report, const char *name, const struct buffer *text)
{
	size_t size = buffer_size(text);

	json_object_set_new(report->fields, name, jsonx_text(buffer_front(text), size));
	if (size > 0)
		text_add(&report->body, "--- %s ---\n%.*s%s", name, (int)size, buffer_front(text),
			 buffer_front(text)[size - 1] == '\n' ? "" : "\n");
}

void report_send(struct mcp_request *request, const char *outcome, struct job_report *report)
{
	struct buffer *summary = &report->summary;

	buffer_append(summary, buffer_front(&report->notes), buffer_size(&report->notes));
	if (report->is_redrawn)
		text_add(summary,
			 "\nText that was overwritten, as after a carriage return, is not shown. To see "
			 "every byte, pipe the command through cat -v.");
	for (size_t i = 0; i < COUNT_OF(stream_names); i++) {
		if (report->cut_at[i] >= 0)
			text_add(summary,
				 "\nSome output is left out. To read it, call follow with job=%s and "
				 "%s_offset=%" PRId64 ".",
				 request->job.id, stream_names[i], report->cut_at[i]);
	}
	request_report(request, outcome, buffer_append(summary, "", 1) < 0 ? outcome : buffer_front(summary),
		       TAKE(report->fields), &report->body);
}

void report_ended(struct mcp_request *request, struct job_report *report)
{
	static const char *const copied[] = { "state", "exit_code", "duration_ms" };
	const json_t *receipt = request->job.receipt;
	const char *outcome = report_state(receipt, request->session->context, &report->summary);

	for (size_t i = 0; i < COUNT_OF(copied); i++) {
		json_t *value = json_object_get(receipt, copied[i]);

		if (!json_is_null(value))
			json_object_set(report->fields, copied[i], value);
	}
	history_note_step(receipt, report->fields, &report->notes);
	report_notes(request, &report->notes);
	if (json_object_get(request->arguments, "cancel") && strcmp(outcome, "canceled") == 0)
		outcome = "ok";
	report_send(request, outcome, report);
}

void report_job(struct mcp_request *request)
{
	static const char *const omitted_keys[] = { "stdout_omitted_bytes", "stderr_omitted_bytes" };
	AUTO(job_report_clear) struct job_report report = job_report_new(request);
	const json_t *receipt = request->job.receipt;

	for (size_t i = 0; i < COUNT_OF(stream_names); i++) {
		AUTO(buffer_clear) struct buffer text = { 0 };
		int64_t omitted = excerpt_stream(receipt, stream_names[i], &text, &report.cut_at[i],
						 &report.is_redrawn);

		if (json_is_string(json_object_get(receipt, stream_names[i])) || buffer_size(&text) > 0)
			report_add_stream(&report, stream_names[i], &text);
		if (omitted > 0)
			json_object_set_new(report.fields, omitted_keys[i], json_integer(omitted));
	}
	report_ended(request, &report);
}
