/* exec, and the commands that follow a job. */
#include <string.h>

#include "base/jsonx.h"
#include "tools/cli/commands.h"
#include "tools/client/channel.h"
#include "tools/client/print.h"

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

static void receipt_note_ignored(const json_t *receipt)
{
	const char *id = string_at(receipt, "id");
	const json_t *name;
	size_t i;

	json_array_foreach (json_object_get(receipt, "ignored"), i, name) {
		if (strcmp(json_string_value(name), "stdin") == 0)
			print_notice(
				"job %s has this key and no record of its standard input, so this input was "
				"neither used nor compared",
				id);
		else if (strcmp(json_string_value(name), "parallel") == 0)
			print_notice("job %s has this key, and keeps its own choice of --parallel", id);
		else
			print_notice("job %s has this key, and keeps its own timeout of %g s", id,
				     json_number_value(json_object_get(receipt, "timeout_seconds")));
	}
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

static bool receipt_is_held(const json_t *receipt)
{
	return string_is(receipt, "state", "input_required") || string_is(receipt, "state", "rejected");
}

/* For a call that returned as soon as its job was accepted. */
static int detached_finish(const struct client *client, const json_t *receipt, const char *sentence)
{
	if (client->json)
		print_json(receipt);
	else if (sentence)
		print_sentence(sentence, receipt);
	if (!receipt_is_held(receipt))
		return 0;
	fflush(stdout);
	receipt_note_reason(receipt);
	return EXIT_REJECTED;
}

/* Makes another call about the job of the first, whose result it replaces if it succeeds. Takes params. */
static int call_follow(struct client *client, struct call *call, const char *op, json_t *params,
		       struct fault *fault)
{
	AUTO(json_decref)
	json_t *all = json_pack("{s:s, s:s}", "context", string_at(call->result, "context"), "job",
				string_at(call->result, "id"));
	struct call next = { .op = op, .params = all, .runs_job = strcmp(op, "job.approve") == 0 };

	if (json_object_update_new(all, params) < 0)
		return fault_set(fault, -ENOMEM, "build the request");
	if (client_call(client, &next, fault) < 0) {
		call->lost = next.lost;
		return fault->code;
	}
	json_decref(call->result);
	call->result = next.result;
	call->relay = next.relay;
	return 0;
}

static bool param_is_set(const struct client *client, const char *name)
{
	return json_is_true(json_object_get(client->args.params, name));
}

static int pending_decide(struct client *client, struct call *call, enum answer answer, struct fault *fault)
{
	bool detach = param_is_set(client, "detach");

	if (answer == ANSWER_NO)
		return call_follow(client, call, "job.reject", json_pack("{s:s}", "via", "terminal"), fault);
	return call_follow(client, call, "job.approve",
			   json_pack("{s:s, s:b, s:b, s:b, s:b}", "via", "terminal", "always",
				     answer == ANSWER_ALWAYS, "detach", detach, "stdin",
				     !detach && param_is_set(client, "stdin"), "stream", !client->json),
			   fault);
}

/* Someone else decided first, or it expired: it ends as a repeated key would. */
static int pending_follow(struct client *client, struct call *call, struct fault *fault)
{
	bool detach = param_is_set(client, "detach");

	print_notice("%s", fault->text);
	channel_release_signals();
	if (call_follow(client, call, detach ? "job.show" : "job.wait", json_object(), fault) < 0)
		return fault->code;
	return detach || client->json ? 0 : call_follow(client, call, "job.logs", json_object(), fault);
}

static int pending_settle(struct client *client, struct call *call, struct fault *fault)
{
	enum answer answer = approval_ask(client, call->result);
	int r = answer == ANSWER_NONE ? 0 : pending_decide(client, call, answer, fault);

	if (channel_is_signaled() && !call->lost && string_is(call->result, "state", "input_required")) {
		channel_forget_signal();
		return call_follow(client, call, "job.cancel", json_object(), fault);
	}
	return r == -EALREADY ? pending_follow(client, call, fault) : r;
}

/* Nothing is kept of a stateless job, so the same request goes again, with the approval. */
static int stateless_settle(struct client *client, struct call *call, struct fault *fault)
{
	enum answer answer = approval_ask(client, call->result);

	if (channel_is_signaled())
		return fault_say(fault, -EINTR, "canceled while it awaited approval");
	if (answer == ANSWER_NO)
		json_object_set_new(call->result, "reason", json_string("it was not approved"));
	if (answer != ANSWER_YES)
		return 0;
	json_decref(call->result);
	*call = (struct call){ .op = "job.approve_stateless", .runs_job = true };
	if (client_set(client, "via", json_string("terminal"), fault) < 0)
		return fault->code;
	return client_call(client, call, fault);
}

static bool receipt_asks(const json_t *receipt)
{
	return receipt_is_held(receipt) && string_is(json_object_get(receipt, "policy"), "decision", "ask");
}

/* A job with a terminal is submitted detached, and then attached to. */
static int exec_complete_params(struct client *client, struct fault *fault)
{
	bool is_background = param_is_set(client, "background"), has_terminal = param_is_set(client, "tty");

	if ((is_background && client_set(client, "stdin", json_true(), fault) < 0) ||
	    (has_terminal && attach_offer_size(client, fault) < 0))
		return fault->code;
	if (is_background || has_terminal)
		return client_set(client, "detach", json_true(), fault);
	return param_is_set(client, "detach") || client->json
		       ? 0
		       : client_set(client, "stream", json_true(), fault);
}

int exec_run(struct client *client, struct fault *fault)
{
	AUTO(call_clear) struct call call = { .runs_job = true };
	bool detach = client->args.options[OPTION_DETACH] || client->args.options[OPTION_BACKGROUND];
	int r;

	if (exec_complete_params(client, fault) < 0)
		return fault->code;
	r = client_call(client, &call, fault);
	if (r >= 0 && !client->json)
		receipt_note_ignored(call.result);
	if (r >= 0 && string_is(call.result, "state", "input_required"))
		r = pending_settle(client, &call, fault);
	else if (r >= 0 && client->args.options[OPTION_STATELESS] && receipt_asks(call.result))
		r = stateless_settle(client, &call, fault);
	if (r < 0)
		return call.lost ? exec_uncertain(client, &call, fault) : r;
	if (!detach && param_is_set(client, "tty") && !receipt_is_held(call.result))
		return attach_submitted(client, call.result, fault);
	return detach ? detached_finish(client, call.result, "{id}") : exec_finish(client, &call);
}

int shell_run(struct client *client, struct fault *fault)
{
	if (json_object_update_new(client->args.params, json_pack("{s:[s], s:b, s:b}", "argv", "bash",
								  "background", true, "tty", true)) < 0)
		return fault_set(fault, -ENOMEM, "build the request");
	return exec_run(client, fault);
}

int job_approve_run(struct client *client, struct fault *fault)
{
	bool attach = client->args.options[OPTION_ATTACH] || client->args.options[OPTION_STDIN];
	AUTO(call_clear) struct call call = { .runs_job = attach };

	client->exits_as_job = attach;
	if (client_set(client, attach ? "stream" : "detach", json_boolean(!attach || !client->json), fault) <
	    0)
		return fault->code;
	if (client_call(client, &call, fault) < 0)
		return call.lost ? exec_uncertain(client, &call, fault) : fault->code;
	if (attach)
		return exec_finish(client, &call);
	return detached_finish(client, call.result,
			       receipt_is_held(call.result) ? NULL : "job {id} approved");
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

	if (client->args.options[OPTION_FOLLOW] || client->args.options[OPTION_OFFSET] ||
	    client->args.options[OPTION_STDERR_OFFSET])
		return job_follow_run(client, fault);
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
