/* history and undo. */
#include "api/common/step-text.h"
#include "base/jsonx.h"
#include "tools/cli/commands.h"
#include "tools/client/print.h"

#define COMMAND_LIMIT 60

static json_t *step_row(const json_t *step)
{
	AUTO(free) char *command = text_of(json_object_get(step, "command"), COMMAND_LIMIT);

	return json_pack("{s:s, s:s%+, s:s, s:O?, s:o, s:o, s:s?}", "id", string_at(step, "id"), "when",
			 string_at(step, "started_at"), strnlen(string_at(step, "started_at"), 19), "Z",
			 "kind", string_at(step, "kind"), "who", json_object_get(step, "who"), "changes",
			 step_describe_changes(step), "undo", step_describe_undo(step), "command", command);
}

static void steps_print(const json_t *steps)
{
	static const struct column columns[] = {
		{ "STEP", "id" },         { "STARTED", "when" },  { "KIND", "kind" },       { "WHO", "who" },
		{ "CHANGES", "changes" }, { "UNDOABLE", "undo" }, { "COMMAND", "command" }, { 0 },
	};
	AUTO(json_decref) json_t *rows = json_array();
	const json_t *step;
	size_t i;

	json_array_foreach (steps, i, step)
		json_array_append_new(rows, step_row(step));
	print_table(columns, rows);
	fflush(stdout);
	json_array_foreach (steps, i, step)
		if (step_is_lost(step))
			print_notice("step %s can't be undone: %s", string_at(step, "id"),
				     string_at(step, "reason"));
}

static int history_clear_run(struct client *client, struct fault *fault)
{
	AUTO(call_clear) struct call call = { .op = "history.clear" };

	if (client_call(client, &call, fault) < 0)
		return fault->code;
	if (client->json) {
		print_json(call.result);
		return 0;
	}
	printf("cleared %lld step%s, and freed %lld byte%s\n", COUNTED(number_at(call.result, "cleared")),
	       COUNTED(number_at(call.result, "freed_bytes")));
	if (number_at(call.result, "running") > 0)
		printf("kept %lld running step%s\n", COUNTED(number_at(call.result, "running")));
	return 0;
}

/* The pages come newest first. */
int history_run(struct client *client, struct fault *fault)
{
	AUTO(json_decref) json_t *steps = json_array();

	if (client->args.options[OPTION_CLEAR])
		return history_clear_run(client, fault);
	for (;;) {
		AUTO(call_clear) struct call call = { 0 };
		json_t *page, *next;

		if (client_call(client, &call, fault) < 0)
			return fault->code;
		page = json_object_get(call.result, "steps");
		if (json_array_extend(page, steps) < 0)
			return fault_set(fault, -ENOMEM, "list the steps");
		json_decref(steps);
		steps = json_incref(page);
		next = json_object_get(call.result, "next");
		if (!json_is_string(next))
			break;
		if (client_set(client, "cursor", json_incref(next), fault) < 0)
			return fault->code;
	}
	if (client->json)
		print_json(steps);
	else
		steps_print(steps);
	return 0;
}

void history_note(const json_t *result)
{
	const json_t *history = json_object_get(result, "history");

	if (json_is_false(json_object_get(history, "undoable")) && string_or_null(history, "step"))
		print_notice("step %s can't be undone: %s", string_at(history, "step"),
			     string_at(history, "reason"));
}

#define COMMAND_SHOWN 60

static void undo_print_done(const json_t *receipt)
{
	const json_t *history = json_object_get(receipt, "history"),
		     *undid = json_object_get(history, "undid"),
		     *skipped = json_object_get(history, "skipped");
	AUTO(free) char *files = undo_describe_files(receipt);

	printf("undid step%s", json_array_size(undid) == 1 ? "" : "s");
	for (size_t i = 0; i < json_array_size(undid); i++) {
		fputs(i == 0 ? " " : ", ", stdout);
		print_value(json_array_get(undid, i), TEXT_WHOLE);
	}
	if (json_is_string(json_object_get(history, "command"))) {
		fputs(json_array_size(undid) == 1 ? ": " : ", from: ", stdout);
		print_value(json_object_get(history, "command"), COMMAND_SHOWN);
	}
	printf("\n%s", files ?: "");
	for (size_t i = 0; i < json_array_size(skipped); i++)
		print_notice("could not bring back \"%s\": it was removed outside workfs",
			     json_string_value(json_array_get(skipped, i)));
	print_sentence("{note}", history);
	if (json_is_true(json_object_get(history, "undoable")))
		printf("bring back what this removed or changed with: workfs undo %s %s\n",
		       string_at(receipt, "context"), string_at(history, "step"));
}

#define CONFLICTS_SHOWN 40

static void undo_note_refusal(const json_t *receipt)
{
	const json_t *history = json_object_get(receipt, "history");
	const json_t *conflicts = json_object_get(history, "conflicts");
	size_t shown =
		json_array_size(conflicts) < CONFLICTS_SHOWN ? json_array_size(conflicts) : CONFLICTS_SHOWN;
	json_int_t unlisted = number_at(history, "conflict_count") - (json_int_t)shown;

	if (!string_is(receipt, "state", "failed")) {
		receipt_note_reason(receipt);
		return;
	}
	print_notice("%s", string_at(receipt, "reason"));
	for (size_t i = 0; i < shown; i++) {
		AUTO(free) char *line = conflict_describe(json_array_get(conflicts, i));

		print_notice("  %s", line ?: "?");
	}
	if (unlisted > 0)
		print_notice("  and %lld more path%s", COUNTED(unlisted));
}

int undo_run(struct client *client, struct fault *fault)
{
	AUTO(call_clear) struct call call = { .runs_job = true };
	bool is_done;

	if (client_call(client, &call, fault) < 0)
		return call.lost ? fault_remedy(fault, "see whether it was done with: workfs history %s",
						string_at(client->args.params, "context"))
				 : fault->code;
	is_done = string_is(call.result, "state", "completed");
	if (client->json)
		print_json(call.result);
	else if (is_done)
		undo_print_done(call.result);
	fflush(stdout);
	if (is_done)
		receipt_note_reason(call.result);
	else
		undo_note_refusal(call.result);
	return is_done ? EXIT_SUCCESS : EXIT_FAILURE;
}
