/* How a receipt reads, and the exit status that it stands for. */
#include <string.h>

#include "base/jsonx.h"
#include "tools/cli/commands.h"
#include "tools/client/print.h"

#define ROW_FORMAT "%-12s  %-14s  %-4s  %-20s  %s\n"
#define HOSTS_NOTED_MAX 5
#define COMMAND_LIMIT 60

static const struct ending {
	const char *state, *phrase;
	int status;
} endings[] = {
	{ "timed_out", "timed out", EXIT_TIMED_OUT },
	{ "canceled", "canceled", EXIT_CANCELED },
	{ "rejected", "was rejected", EXIT_REJECTED },
	{ "input_required", "awaits approval", EXIT_REJECTED },
	{ "failed", "failed to start", EXIT_WORKFS_FAILED },
	{ "uncertain", "has an uncertain outcome", EXIT_WORKFS_FAILED },
};

/* The command's own exit status, or -1 if it did not run to its end. */
static int command_status(const json_t *receipt)
{
	const json_t *code = json_object_get(receipt, "exit_code");
	json_int_t number = number_at(receipt, "signal");

	if (!string_is(receipt, "state", "completed"))
		return -1;
	if (json_is_integer(code) && json_integer_value(code) >= 0 && json_integer_value(code) <= 255)
		return (int)json_integer_value(code);
	return number > 0 && number < 128 ? 128 + (int)number : -1;
}

static const struct ending *ending_find(const json_t *receipt)
{
	static const struct ending unknown = { NULL, "has no known exit status", EXIT_WORKFS_FAILED };

	for (size_t i = 0; i < COUNT_OF(endings); i++) {
		if (strcmp(endings[i].state, string_at(receipt, "state")) == 0)
			return &endings[i];
	}
	return &unknown;
}

int receipt_status(const json_t *receipt)
{
	int status = command_status(receipt);

	return status >= 0 ? status : ending_find(receipt)->status;
}

/* Few clients show the body of a proxy's refusal. One that the job got by without is no news. */
static void network_note(const json_t *network)
{
	static const char *const verdicts[] = { "refused", "failed" };

	for (size_t i = 0; i < COUNT_OF(verdicts); i++) {
		const json_t *rows = json_object_get(network, verdicts[i]);
		size_t count = json_array_size(rows);

		for (size_t j = 0; j < count && j < HOSTS_NOTED_MAX; j++) {
			const json_t *row = json_array_get(rows, j);

			if (json_is_null(json_object_get(row, "port")))
				print_notice("lookup of %s %s: %s", string_at(row, "host"), verdicts[i],
					     string_at(row, "reason"));
			else
				print_notice("connection to %s:%lld %s: %s", string_at(row, "host"),
					     number_at(row, "port"), verdicts[i], string_at(row, "reason"));
		}
		if (count > HOSTS_NOTED_MAX)
			print_notice("more connections %s: see the receipt's \"network\"",
				     i == 0 ? "were refused" : "failed");
	}
	if (string_at(network, "error")[0])
		print_notice("the job lost its network: %s", string_at(network, "error"));
}

void receipt_note_reason(const json_t *receipt)
{
	const char *id = string_at(receipt, "id"), *reason = string_at(receipt, "reason");
	const char *phrase = ending_find(receipt)->phrase;
	bool is_background = json_is_true(json_object_get(receipt, "background"));

	published_note(receipt);
	/* A program that captures standard error takes it for the command's, and has the receipt. */
	if (isatty(STDERR_FILENO))
		history_note(receipt);
	if (string_at(receipt, "hint")[0])
		print_notice("%s%s", string_at(receipt, "hint"),
			     is_background ? "" : " (workfs exec --background)");
	if (command_status(receipt) != 0)
		network_note(json_object_get(receipt, "network"));
	if (command_status(receipt) >= 0 && !reason[0])
		return;
	/* Such as "timed out after 5 s", or the limit that ended a command. */
	if (command_status(receipt) >= 0 || strncmp(reason, phrase, strlen(phrase)) == 0)
		print_notice("job %s %s", id, reason);
	else
		print_notice("job %s %s%s%s", id, phrase, reason[0] ? ": " : "", reason);
	if (string_is(receipt, "state", "input_required"))
		print_notice("approve it with: workfs job approve %s %s%s", string_at(receipt, "context"), id,
			     json_is_true(json_object_get(receipt, "stdin")) && !is_background
				     ? " --stdin < FILE"
				     : "");
}

static void gap_note(const json_t *gap, const char *stream)
{
	if (json_is_object(gap))
		print_notice("the stored standard %s lacks %lld bytes after its first %lld", stream,
			     number_at(gap, "bytes"), number_at(gap, "offset"));
}

void receipt_note_gaps(const json_t *receipt)
{
	gap_note(json_object_get(receipt, "stdout_gap"), "output");
	gap_note(json_object_get(receipt, "stderr_gap"), "error");
}

void receipt_print(const json_t *receipt)
{
	AUTO(json_decref) json_t *fields = json_copy((json_t *)receipt);

	/* "job logs" prints those. */
	json_object_del(fields, "stdout");
	json_object_del(fields, "stderr");
	print_fields(fields);
}

void receipt_print_summary(const json_t *receipt)
{
	int status = command_status(receipt);

	if (status >= 0)
		printf("job %s completed with exit status %d\n", string_at(receipt, "id"), status);
	else
		print_sentence("job {id} {state}", receipt);
}

void receipt_print_titles(void)
{
	printf(ROW_FORMAT, "JOB", "STATE", "EXIT", "SUBMITTED", "COMMAND");
}

void receipt_print_row(const json_t *receipt)
{
	AUTO(free) char *command = text_of(json_object_get(receipt, "command"), COMMAND_LIMIT);
	char status[16] = "-", submitted[24];

	if (command_status(receipt) >= 0)
		snprintf(status, sizeof(status), "%d", command_status(receipt));
	/* To the second. */
	snprintf(submitted, sizeof(submitted), "%.19sZ", string_at(receipt, "submitted_at"));
	printf(ROW_FORMAT, string_at(receipt, "id"), string_at(receipt, "state"), status, submitted,
	       command ? command : "?");
}
