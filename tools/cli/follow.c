/* job logs --follow. */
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

int job_follow_run(struct client *client, struct fault *fault)
{
	if (client->json) {
		AUTO(call_clear) struct call call = { .op = "job.wait" };

		if (client_call(client, &call, fault) < 0)
			return fault->code;
		print_json(call.result);
		return 0;
	}
	for (;;) {
		AUTO(call_clear) struct call call = { .op = "job.read" };

		if (client_call(client, &call, fault) < 0)
			return call.relay.fault.code == -EPIPE ? 0 : fault->code;
		if (follow_take(client, call.result, fault) < 0)
			return fault->code;
		if (json_object_get(call.result, "receipt")) {
			receipt_note_reason(json_object_get(call.result, "receipt"));
			return 0;
		}
	}
}
