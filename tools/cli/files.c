/* The file commands. */
#include <string.h>

#include "base/jsonx.h"
#include "tools/cli/commands.h"
#include "tools/client/print.h"

/* With --json the bytes would spoil the output, so they are gathered and printed as a member. */
static int read_as_json(struct client *client, struct fault *fault)
{
	AUTO(buffer_clear) struct buffer bytes = { 0 };
	AUTO(call_clear) struct call call = { .relay.gathered = &bytes };
	bool is_text;

	if (client_call(client, &call, fault) < 0)
		return call.relay.fault.code == -EFBIG
			       ? fault_remedy(fault, "leave out --json, or give --offset and --length")
			       : fault->code;
	is_text = jsonx_is_utf8(buffer_front(&bytes), buffer_size(&bytes));
	json_object_set_new(call.result, "content", jsonx_text(buffer_front(&bytes), buffer_size(&bytes)));
	json_object_set_new(call.result, "exact", json_boolean(is_text));
	print_json(call.result);
	return 0;
}

int file_read_run(struct client *client, struct fault *fault)
{
	AUTO(call_clear) struct call call = { 0 };

	if (client->json)
		return read_as_json(client, fault);
	if (client_call(client, &call, fault) < 0)
		return call.relay.fault.code == -EPIPE ? 0 : fault->code;
	return 0;
}

static void entry_print(const json_t *entry)
{
	const char *type = string_at(entry, "type");

	printf("%04o %12lld  %.19sZ  ", (unsigned)number_at(entry, "mode"), number_at(entry, "size"),
	       string_at(entry, "modified"));
	if (json_object_get(entry, "target"))
		print_sentence("{name} -> {target}", entry);
	else
		print_sentence(strcmp(type, "directory") == 0 ? "{name}/" : "{name}", entry);
}

/* Without --limit it goes through all pages. */
int file_list_run(struct client *client, struct fault *fault)
{
	bool is_paged = client->args.options[OPTION_LIMIT];
	AUTO(json_decref) json_t *all = json_array();

	if (!is_paged && client_set(client, "limit", json_integer(10000), fault) < 0)
		return fault->code;
	for (;;) {
		AUTO(call_clear) struct call call = { 0 };
		json_t *entries, *next;

		if (client_call(client, &call, fault) < 0)
			return fault->code;
		entries = json_object_get(call.result, "entries");
		next = json_object_get(call.result, "next_cursor");
		for (size_t i = 0; !client->json && i < json_array_size(entries); i++)
			entry_print(json_array_get(entries, i));
		if (client->json && json_array_extend(all, entries) < 0)
			return fault_set(fault, -ENOMEM, "gather the listing");
		if (next && !is_paged) {
			if (client_set(client, "cursor", json_incref(next), fault) < 0)
				return fault->code;
			continue;
		}
		json_object_set(call.result, "entries", all);
		if (client->json)
			print_json(call.result);
		else if (next)
			print_notice("there is more: go on with --cursor %s", json_string_value(next));
		return 0;
	}
}

void file_print_stat(const json_t *result)
{
	AUTO(json_decref) json_t *fields = json_deep_copy(result);

	json_object_set_new(fields, "mode", json_sprintf("%04o", (unsigned)number_at(result, "mode")));
	print_fields(fields);
}

void file_print_matches(const json_t *result)
{
	const json_t *matches = json_object_get(result, "matches"), *group;
	const char *why;

	for (size_t i = 0; i < json_array_size(matches); i++) {
		const json_t *match = json_array_get(matches, i);

		if (json_object_get(match, "context"))
			print_sentence("{path}-{line}-{text}", match);
		else
			print_sentence(json_object_get(match, "line") ? "{path}:{line}:{text}" : "{path}",
				       match);
	}
	json_object_foreach (json_object_get(result, "passed_over"), why, group) {
		AUTO(free)
		char *first = text_of_path(json_array_get(json_object_get(group, "first"), 0), "path");

		print_notice("passed over %lld path%s (%s), such as %s", COUNTED(number_at(group, "count")),
			     why, first ?: "?");
	}
	if (json_is_true(json_object_get(result, "truncated")))
		print_notice("there may be more: the search was cut short (%s)",
			     string_at(result, "truncated_by"));
}

void file_print_changed(const json_t *result)
{
	if (json_object_get(result, "deleted"))
		print_sentence("deleted {path}", result);
	else if (json_object_get(result, "replacements"))
		print_sentence("edited {path}, replacements: {replacements}", result);
	else if (!json_object_get(result, "created"))
		print_sentence("moved to {path}", result);
	else if (string_is(result, "type", "file"))
		print_sentence("wrote {path}, bytes: {size}", result);
	else if (json_is_true(json_object_get(result, "created")))
		print_sentence("created {path}", result);
	else
		print_sentence("{path} exists already", result);
	published_note(result);
	history_note(result);
}
