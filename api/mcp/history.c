/* The tools history, diff and undo. */
#include "api/common/step-text.h"
#include "api/mcp/excerpt.h"
#include "api/mcp/tools.h"
#include "base/jsonx.h"

#define STEPS_SHOWN 20
#define COMMAND_SHOWN 200
#define FILES_SHOWN 100
#define CONFLICTS_SHOWN 20

static void report_text(struct mcp_request *request, const char *outcome, struct buffer *summary,
			json_t *fields, const struct buffer *body)
{
	request_report(request, outcome, buffer_append(summary, "", 1) < 0 ? outcome : buffer_front(summary),
		       fields, body);
}

void history_note_step(const json_t *result, json_t *fields, struct buffer *summary)
{
	const json_t *history = json_object_get(result, "history");
	const char *step = string_or_null(history, "step");

	if (!step)
		return;
	json_object_set_new(fields, "step", json_string(step));
	if (json_is_true(json_object_get(history, "undoable")))
		text_add(summary, "\nIts changes are step %s.", step);
	else
		text_add(summary, "\nIts changes, step %s, can't be undone: %s.", step,
			 string_at(history, "reason"));
}

static void steps_add(const json_t *step, json_t *steps, struct buffer *body)
{
	AUTO(free) char *command = text_of(json_object_get(step, "command"), COMMAND_SHOWN);
	json_t *row = json_pack("{s:s, s:s, s:s, s:s?, s:o, s:o, s:s*}", "id", string_at(step, "id"), "kind",
				string_at(step, "kind"), "started_at", string_at(step, "started_at"),
				"command", command, "changes", step_describe_changes(step), "undoable",
				step_describe_undo(step), "reason",
				step_is_lost(step) ? string_at(step, "reason") : NULL);

	text_add(body, "%s %.19sZ %s [%s; undoable: %s%s%s] %s\n", string_at(row, "id"),
		 string_at(row, "started_at"), string_at(row, "kind"), string_at(row, "changes"),
		 string_at(row, "undoable"), step_is_lost(step) ? ", " : "", string_at(row, "reason"),
		 string_at(row, "command"));
	json_array_append_new(steps, row);
}

static void history_on_done(struct mcp_request *request, const json_t *page, const struct fault *fault)
{
	const json_t *all = json_object_get(page, "steps");
	const char *cursor = string_or_null(page, "next");
	AUTO(buffer_clear) struct buffer summary = { 0 }, body = { 0 };
	json_t *steps;

	if (fault) {
		request_fail(request, fault);
		return;
	}
	steps = json_array();
	for (size_t i = 0; i < json_array_size(all); i++)
		steps_add(json_array_get(all, i), steps, &body);
	text_add(&summary, "%lld step%s, oldest first.", COUNTED(json_array_size(all)));
	if (cursor)
		text_add(&summary, " There are older ones: go on with cursor=%s", cursor);
	report_text(request, "ok", &summary, json_pack("{s:o, s:s*}", "steps", steps, "next_cursor", cursor),
		    &body);
}

void history_tool_run(struct mcp_request *request)
{
	request_call(request, "history.list",
		     json_pack("{s:O*, s:i}", "cursor", json_object_get(request->arguments, "cursor"),
			       "limit", STEPS_SHOWN),
		     history_on_done);
}

static void files_add(const json_t *file, json_t *files, struct buffer *body)
{
	AUTO(free) char *path = text_of_path(file, "path");
	AUTO(free) char *old = json_object_get(file, "old_path") ? text_of_path(file, "old_path") : NULL;
	json_t *row = json_copy((json_t *)file);

	text_add(body, "%s %s%s%s", string_at(file, "status"), old ?: "", old ? " => " : "", path ?: "?");
	if (json_is_integer(json_object_get(file, "insertions")))
		text_add(body, " +%lld -%lld", number_at(file, "insertions"), number_at(file, "deletions"));
	if (string_or_null(file, "reason"))
		text_add(body, " (not shown: %s)", string_at(file, "reason"));
	text_add(body, "\n");
	json_object_del(row, "old_mode");
	json_object_del(row, "new_mode");
	json_array_append_new(files, row);
}

static void diff_summarize(const json_t *diff, struct buffer *summary)
{
	const json_t *totals = json_object_get(diff, "totals"), *steps = json_object_get(diff, "steps");
	size_t count = json_array_size(steps);
	const char *first = json_string_value(json_array_get(steps, 0)) ?: "";

	if (string_or_null(diff, "worktree"))
		text_add(summary, "Since commit %.12s", string_at(diff, "base"));
	else if (count > 1)
		text_add(summary, "In step %s and %lld later one%s", first, COUNTED(count - 1));
	else
		text_add(summary, "In step %s", first);
	text_add(summary, ": %lld file%s changed, +%lld -%lld.", COUNTED(number_at(totals, "files")),
		 number_at(totals, "insertions"), number_at(totals, "deletions"));
}

/* Beside a patch, only the files that it lacks are listed. */
static void diff_on_done(struct mcp_request *request, const json_t *diff, const struct fault *fault)
{
	const json_t *all = json_object_get(diff, "files"), *totals = json_object_get(diff, "totals");
	AUTO(buffer_clear) struct buffer summary = { 0 }, body = { 0 };
	AUTO(free) char *patch = NULL;
	json_int_t due;
	json_t *files;

	if (fault) {
		request_fail(request, fault);
		return;
	}
	jsonx_bytes_get(json_object_get(diff, "patch"), &patch);
	due = number_at(totals, patch ? "left_out" : "files");
	files = json_array();
	for (size_t i = 0; i < json_array_size(all) && json_array_size(files) < FILES_SHOWN &&
			   buffer_size(&body) < EXCERPT_STREAM_MAX;
	     i++) {
		if (!patch || string_or_null(json_array_get(all, i), "left_out"))
			files_add(json_array_get(all, i), files, &body);
	}
	diff_summarize(diff, &summary);
	if (patch && due > 0)
		text_add(&summary,
			 " The patch lacks %lld of them. If that is for want of room, set path, or use read.",
			 due);
	if (due > (json_int_t)json_array_size(files))
		text_add(&summary, " Only %zu are listed: narrow it with path.", json_array_size(files));
	text_add(&body, "%s", patch ?: "");
	report_text(request, "ok", &summary,
		    json_pack("{s:o*, s:o, s:b}", "patch", patch ? jsonx_string(patch) : NULL, "files", files,
			      "truncated", due > (patch ? 0 : (json_int_t)json_array_size(files))),
		    &body);
}

void diff_tool_run(struct mcp_request *request)
{
	json_t *params = json_pack("{s:b, s:i}", "text_only", true, "max_bytes", EXCERPT_FILE_MAX);
	json_t *path = json_object_get(request->arguments, "path");

	json_object_update(params, request->arguments);
	json_object_del(params, "path");
	if (path && json_object_set_new(params, "paths", json_pack("[O]", path)) < 0)
		json_decref(TAKE(params));
	request_call(request, "history.diff", params, diff_on_done);
}

static void undo_report_done(struct mcp_request *request, const json_t *receipt)
{
	const json_t *history = json_object_get(receipt, "history"),
		     *undid = json_object_get(history, "undid"),
		     *skipped = json_object_get(history, "skipped");
	json_t *fields = json_pack("{s:O*}", "undid", undid);
	AUTO(buffer_clear) struct buffer summary = { 0 };
	AUTO(free) char *files = undo_describe_files(receipt);

	if (json_array_size(undid) == 1)
		text_add(&summary, "Undid step %s.", json_string_value(json_array_get(undid, 0)) ?: "");
	else
		text_add(&summary, "Undid %zu steps.", json_array_size(undid));
	if (json_array_size(undid) == 1 && json_is_string(json_object_get(history, "command")))
		text_add(&summary, " It was: %.200s", string_at(history, "command"));
	for (size_t i = 0; i < json_array_size(skipped) && i < CONFLICTS_SHOWN; i++)
		text_add(&summary, " \"%s\" could not be brought back.",
			 json_string_value(json_array_get(skipped, i)));
	text_add(&summary, "\n%s%s", files ?: "", string_at(history, "note"));
	history_note_step(receipt, fields, &summary);
	if (json_is_true(json_object_get(history, "undoable")))
		text_add(&summary, " To bring back what this removed or changed, call undo with step=%s.",
			 string_at(history, "step"));
	report_text(request, "ok", &summary, fields, NULL);
}

static void undo_report_conflicts(struct mcp_request *request, const json_t *history)
{
	const json_t *all = json_object_get(history, "conflicts");
	AUTO(buffer_clear) struct buffer summary = { 0 }, body = { 0 };
	json_t *conflicts = json_array();

	for (size_t i = 0; i < json_array_size(all) && i < CONFLICTS_SHOWN; i++) {
		AUTO(free) char *line = conflict_describe(json_array_get(all, i));

		text_add(&body, "%s\n", line ?: "?");
		json_array_append(conflicts, json_array_get(all, i));
	}
	text_add(&summary,
		 "Error: nothing was undone, because %lld path%s changed after that step, or may yet. Cancel "
		 "any job that has one open. Undo the later "
		 "steps first, or set since to undo them too, or set force to overwrite those changes.",
		 COUNTED(number_at(history, "conflict_count")));
	report_text(request, "error", &summary, json_pack("{s:o}", "conflicts", conflicts), &body);
}

static void undo_on_done(struct mcp_request *request, const json_t *receipt, const struct fault *fault)
{
	const json_t *history = json_object_get(receipt, "history");
	const char *reason = fault ? fault->text : string_at(receipt, "reason");
	struct fault refusal;

	if (fault ? fault->code == MCP_LOST || fault->code == -ECONNABORTED || fault->code == -EHOSTUNREACH
		  : string_is(receipt, "state", "uncertain")) {
		request_say(request, "uncertain", NULL,
			    "Outcome uncertain: %s. Look at history before you try again.", reason);
	} else if (fault) {
		request_fail(request, fault);
	} else if (string_is(receipt, "state", "completed")) {
		undo_report_done(request, receipt);
	} else if (string_is(receipt, "state", "canceled")) {
		request_say(request, "canceled", NULL, "Canceled, and nothing was undone: %s.", reason);
	} else if (number_at(history, "conflict_count") > 0) {
		undo_report_conflicts(request, history);
	} else {
		fault_say(&refusal, -(int)number_at(history, "errno") ?: -EIO, "%s", reason);
		request_fail(request, &refusal);
	}
}

/* With a key, since a request that is sent again must not go one step further back. */
void undo_tool_run(struct mcp_request *request)
{
	json_t *params;

	session_make_key(request->session, request->id, request->job.key);
	params = json_pack("{s:s}", "key", request->job.key);
	json_object_update(params, request->arguments);
	request_call(request, "history.undo", params, undo_on_done);
}
