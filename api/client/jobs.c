/* exec, and the commands that follow a job. */
#include "api/client/channel.h"
#include "api/client/commands.h"
#include "api/client/print.h"
#include "base/jsonx.h"

static int exec_uncertain(const struct client *client, const struct call *call, struct fault *fault)
{
	const char *context = string_at(client->args.params, "context");
	const struct fault cause = *fault;

	fault_say(fault, cause.code, "%s, so the outcome of %s%s is uncertain", cause.text,
		  call->job[0] ? "job " : "the job", call->job);
	if (client->args.options[OPTION_STATELESS])
		return fault->code;
	if (call->job[0])
		return fault_remedy(fault, "look at it with: workfs job show %s %s", context, call->job);
	return fault_remedy(fault, "see whether it started with: workfs job list %s", context);
}

/* For a job that ran to its final receipt. */
static int exec_finish(const struct client *client, const struct call *call)
{
	const struct fault *stream = &call->relay.fault;

	if (client->json)
		print_json(call->result);
	else if (json_is_true(json_object_get(call->result, "replayed")) && !stream->code)
		receipt_note_gaps(call->result);

	if (stream->code && stream->code != -EPIPE && !channel_is_signaled()) {
		print_notice("%s (job %s: %s)", stream->text, string_at(call->result, "id"),
			     string_at(call->result, "state"));
		return EXIT_WORKFS_FAILED;
	}
	if (stream->code != -EPIPE || receipt_status(call->result) != EXIT_CANCELED)
		receipt_note_reason(call->result);
	/* Output that was dropped after a signal must not pass for a success. */
	if (stream->code && stream->code != -EPIPE && receipt_status(call->result) == 0)
		return EXIT_CANCELED;
	return receipt_status(call->result);
}

int exec_run(struct client *client, struct fault *fault)
{
	AUTO(call_clear) struct call call = { .runs_job = true };
	bool detach = client->args.options[OPTION_DETACH];

	if (!detach && !client->json && client_set(client, "stream", json_true(), fault) < 0)
		return fault->code;
	if (client_call(client, &call, fault) < 0)
		return call.lost ? exec_uncertain(client, &call, fault) : fault->code;
	if (!detach)
		return exec_finish(client, &call);
	if (client->json)
		print_json(call.result);
	else
		print_sentence("{id}", call.result);
	return 0;
}

static void job_list_print(const struct client *client, const json_t *receipts, size_t *count)
{
	for (size_t i = 0; i < json_array_size(receipts); i++, ++*count) {
		if (client->json) {
			fputs(*count == 0 ? "[\n" : ",\n", stdout);
			json_dumpf(json_array_get(receipts, i), stdout, JSON_REAL_PRECISION(15));
			continue;
		}
		if (*count == 0)
			receipt_print_titles();
		receipt_print_row(json_array_get(receipts, i));
	}
}

int job_list_run(struct client *client, struct fault *fault)
{
	size_t count = 0;

	if (client_set(client, "output", json_boolean(client->json), fault) < 0)
		return fault->code;
	for (;;) {
		AUTO(call_clear) struct call call = { 0 };
		json_t *next;

		/* A failure leaves the array open, so that a part can't be parsed as the whole. */
		if (client_call(client, &call, fault) < 0)
			return fault->code;
		job_list_print(client, json_object_get(call.result, "jobs"), &count);
		next = json_object_get(call.result, "next");
		if (!next || json_is_null(next) || fflush(stdout) != 0)
			break;
		if (client_set(client, "cursor", json_incref(next), fault) < 0)
			return fault->code;
	}
	if (client->json)
		puts(count == 0 ? "[]" : "\n]");
	return 0;
}

int job_logs_run(struct client *client, struct fault *fault)
{
	AUTO(call_clear) struct call call = { .op = client->json ? "job.show" : NULL };

	if (client_call(client, &call, fault) < 0)
		return call.relay.fault.code == -EPIPE ? 0 : fault->code;
	if (client->json)
		print_json(call.result);
	else
		receipt_note_gaps(call.result);
	return 0;
}

int job_wait_run(struct client *client, struct fault *fault)
{
	AUTO(call_clear) struct call call = { 0 };

	if (client_call(client, &call, fault) < 0)
		return fault->code;
	client_print(client, call.result);
	fflush(stdout);
	receipt_note_reason(call.result);
	return receipt_status(call.result);
}
