/* job logs, with --follow or an offset. */
#include "base/jsonx.h"
#include "tools/cli/commands.h"
#include "tools/client/print.h"

static void skip_note(const json_t *answer, const json_t *params, const char *skipped_key,
		      const char *offset_key, const char *stream)
{
	json_int_t skipped = number_at(answer, skipped_key);

	if (skipped > 0)
		print_notice("%lld bytes of standard %s after its first %lld are no longer kept", skipped,
			     stream, number_at(params, offset_key));
}

static int follow_take(struct client *client, const json_t *answer, struct fault *fault)
{
	static const char *const keys[] = { "state", "stdout_offset", "stderr_offset" };

	skip_note(answer, client->args.params, "stdout_skipped", "stdout_offset", "output");
	skip_note(answer, client->args.params, "stderr_skipped", "stderr_offset", "error");
	for (size_t i = 0; i < COUNT_OF(keys); i++) {
		if (client_set(client, keys[i], json_incref(json_object_get(answer, keys[i])), fault) < 0)
			return fault->code;
	}
	return 0;
}

static int follow_print_json(struct client *client, struct fault *fault)
{
	AUTO(call_clear) struct call call = { .op = "job.wait" };

	if (client->args.options[OPTION_OFFSET] || client->args.options[OPTION_STDERR_OFFSET])
		return fault_say(fault, -EINVAL, "--json prints the whole receipt, so it takes no offset");
	if (client_call(client, &call, fault) < 0)
		return fault->code;
	print_json(call.result);
	return 0;
}

static bool follow_has_reached(const json_t *answer, const json_t *receipt)
{
	return number_at(answer, "stdout_offset") >= number_at(receipt, "stdout_bytes") &&
	       number_at(answer, "stderr_offset") >= number_at(receipt, "stderr_bytes");
}

int job_follow_run(struct client *client, struct fault *fault)
{
	json_t *params = client->args.params, *offset = json_object_get(params, "offset");
	bool follows = client->args.options[OPTION_FOLLOW];
	AUTO(json_decref)
	json_t *job = json_pack("{s:O, s:O}", "context", json_object_get(params, "context"), "job",
				json_object_get(params, "job"));
	AUTO(call_clear) struct call show = { .op = "job.show", .params = job };

	if (client->json)
		return follow_print_json(client, fault);
	if (offset && client_set(client, "stdout_offset", json_incref(offset), fault) < 0)
		return fault->code;
	json_object_del(params, "offset");
	/* Without --follow it ends with what the job has written by now, since that may never pause. */
	if (!follows && client_call(client, &show, fault) < 0)
		return fault->code;
	for (;;) {
		AUTO(call_clear) struct call call = { .op = "job.read" };

		if (!follows && client_set(client, "state", json_string(""), fault) < 0)
			return fault->code;
		if (client_call(client, &call, fault) < 0)
			return call.relay.fault.code == -EPIPE ? 0 : fault->code;
		if (follow_take(client, call.result, fault) < 0)
			return fault->code;
		if (follows && json_object_get(call.result, "receipt"))
			receipt_note_reason(json_object_get(call.result, "receipt"));
		if (json_object_get(call.result, "receipt") ||
		    (!follows && follow_has_reached(call.result, show.result)))
			return 0;
	}
}
