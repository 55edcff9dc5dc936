/* How the results of the context commands read. */
#include "base/jsonx.h"
#include "tools/cli/commands.h"
#include "tools/client/print.h"

int context_list_run(struct client *client, struct fault *fault)
{
	AUTO(json_decref) json_t *all = json_array();

	for (;;) {
		AUTO(call_clear) struct call call = { 0 };
		json_t *next;

		if (client_call(client, &call, fault) < 0)
			return fault->code;
		if (json_array_extend(all, json_object_get(call.result, "contexts")) < 0)
			return fault_set(fault, -ENOMEM, "list the contexts");
		next = json_object_get(call.result, "next");
		if (!json_is_string(next))
			break;
		if (client_set(client, "cursor", json_incref(next), fault) < 0)
			return fault->code;
	}
	client_print(client, all);
	return 0;
}

int context_fork_run(struct client *client, struct fault *fault)
{
	AUTO(call_clear) struct call call = { 0 };

	if (client_call(client, &call, fault) < 0)
		return fault->code;
	print_notices(json_object_get(call.result, "warnings"));
	client_print(client, call.result);
	return 0;
}

void ports_print(const json_t *ports)
{
	static const struct column columns[] = { { "PORT", "port" }, { 0 } };

	print_table(columns, ports);
}

void contexts_print(const json_t *descriptions)
{
	static const struct column columns[] = {
		{ "CONTEXT", "context_id" },
		{ "CREATED", "created_at" },
		{ "LAST USED", "last_accessed_at" },
		{ "TTL DAYS", "ttl_days" },
		{ "BYTES", "disk_usage_bytes" },
		{ "QUOTA", "quota_bytes" },
		{ "PACKED", "packed_at" },
		{ "ERROR", "error" },
		{ 0 },
	};

	print_table(columns, descriptions);
}

void context_print_recovered(const json_t *result)
{
	const json_t *receipts = json_object_get(result, "recovered");

	if (json_array_size(receipts) == 0)
		print_sentence("no uncertain job reserves context {context_id}", result);
	for (size_t i = 0; i < json_array_size(receipts); i++) {
		const json_t *receipt = json_array_get(receipts, i);

		print_sentence("job {id} no longer reserves context {context}; it stays {state}", receipt);
		print_sentence("  known: {known}", json_object_get(receipt, "recovery"));
	}
}
