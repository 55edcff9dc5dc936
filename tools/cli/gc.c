/* workfs gc. */
#include "tools/cli/commands.h"
#include "tools/client/print.h"

void gc_print(const json_t *result)
{
	const json_t *removed = json_object_get(result, "removed"), *kept = json_object_get(result, "kept");
	const json_t *packed = json_object_get(result, "packed");
	bool is_dry_run = json_is_true(json_object_get(result, "dry_run"));

	print_sentences("kept {context_id}: {reason}", kept);
	print_sentences(is_dry_run ? "would pack {context_id}: {reason}" : "packed {context_id}: {reason}",
			packed);
	print_sentences(is_dry_run ? "would remove {context_id}: {reason}" : "removed {context_id}: {reason}",
			removed);
	printf("%zu %s, %zu %s, %zu kept\n", json_array_size(packed), is_dry_run ? "to pack" : "packed",
	       json_array_size(removed), is_dry_run ? "to remove" : "removed", json_array_size(kept));
}

int gc_command_run(struct client *client, struct fault *fault)
{
	AUTO(call_clear) struct call call = { 0 };
	const json_t *errors;

	if (client_call(client, &call, fault) < 0)
		return fault->code;
	client_print(client, call.result);
	fflush(stdout);
	errors = json_object_get(call.result, "errors");
	print_notices(errors);
	return json_array_size(errors) > 0;
}
