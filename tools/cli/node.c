/* The commands about the daemon itself: serve, status, metrics, stop, and the list of its tokens. */
#include <string.h>

#include "base/jsonx.h"
#include "fs/view/common/mount.h"
#include "tools/cli/commands.h"
#include "tools/client/launch.h"
#include "tools/client/print.h"

int serve_run(struct client *client, struct fault *fault)
{
	static const enum option_id passed[] = { OPTION_LISTEN, OPTION_TLS_CERT, OPTION_TLS_KEY };
	const char *flags[2 * COUNT_OF(passed) + 1] = { 0 }, **flag = flags;

	for (size_t i = 0; i < COUNT_OF(passed); i++) {
		if (client->args.options[passed[i]]) {
			*flag++ = option_specs[passed[i]].name;
			*flag++ = client->args.options[passed[i]];
		}
	}
	if (client_find_places(client, true, fault) < 0)
		return fault->code;
	return launch_in_place(&client->places, flags, fault);
}

int status_run(struct client *client, struct fault *fault)
{
	AUTO(call_clear) struct call call = { .never_starts = true };

	if (client_call(client, &call, fault) < 0)
		return fault->code;
	if (call.no_daemon)
		return fault_say(fault, -ESRCH, "no daemon is running for the volume \"%s\"",
				 client->places.volume);
	client_print(client, call.result);
	return 0;
}

void status_print(const json_t *status)
{
	static const struct column columns[] = {
		{ "CONTEXT", "context_id" }, { "READ-ONLY", "read_only" }, { "MOUNTED ON", "path" }, { 0 }
	};
	AUTO(json_decref) json_t *fields = json_copy((json_t *)status);
	const json_t *mounts = json_object_get(status, "mounts");
	const json_t *inert = json_object_get(status, "inert_rules");

	json_object_del(fields, "mounts");
	json_object_del(fields, "inert_rules");
	print_fields(fields);
	if (json_array_size(inert) > 0)
		putchar('\n');
	print_sentences("{file}: {rule} {effect}: {why}", inert);
	if (json_array_size(mounts) > 0)
		putchar('\n');
	print_table(columns, mounts);
}

int reload_run(struct client *client, struct fault *fault)
{
	AUTO(call_clear) struct call call = { .never_starts = true };

	if (client_call(client, &call, fault) < 0)
		return fault->code;
	if (call.no_daemon)
		call.result = json_pack("{s:b, s:[], s:[]}", "reloaded", false, "changed", "needs_restart");
	client_print(client, call.result);
	return 0;
}

static void keys_print(const char *label, const json_t *keys)
{
	for (size_t i = 0; i < json_array_size(keys); i++)
		printf("%s: %s\n", label, json_string_value(json_array_get(keys, i)));
}

void reload_print(const json_t *result)
{
	puts(json_is_true(json_object_get(result, "reloaded")) ? "reloaded workfs.json"
							       : "no daemon is running");
	keys_print("changed", json_object_get(result, "changed"));
	keys_print("needs a restart", json_object_get(result, "needs_restart"));
}

/* Mounts outlive a daemon, and it takes one to end them. */
static bool has_mounts_to_end(struct client *client)
{
	AUTO(close) int fd = -1;
	struct fault met_again;
	struct places places; /* without the config folder, which may hang */
	uid_t owner;

	if (client->args.options[OPTION_KEEP_MOUNTS] ||
	    places_find(&places, client->args.options[OPTION_VOLUME], "/", false, &met_again) < 0)
		return false;
	fd = places_open_runtime(&places, &owner, &met_again);
	return fd >= 0 && faccessat(fd, MOUNTS_FOLDER, F_OK, 0) == 0;
}

int stop_run(struct client *client, struct fault *fault)
{
	AUTO(call_clear)
	struct call call = { .never_starts = !has_mounts_to_end(client), .awaits_close = true };

	if (client_call(client, &call, fault) < 0)
		return fault->code;
	if (call.no_daemon)
		call.result = json_pack("{s:b}", "stopped", false);
	client_print(client, call.result);
	return 0;
}

void stop_print(const json_t *result)
{
	puts(json_is_true(json_object_get(result, "stopped")) ? "stopped the daemon"
							      : "no daemon is running");
}

/* Labels may hold any character, and only a terminal needs them tamed. */
void metrics_print(const json_t *result)
{
	const char *text = string_at(result, "text");

	if (!isatty(STDOUT_FILENO)) {
		fputs(text, stdout);
		return;
	}
	for (const char *end; (end = strchr(text, '\n')); text = end + 1) {
		AUTO(free) char *line = text_escape(text, end - text, TEXT_WHOLE);

		puts(line ? line : "");
	}
}

void tokens_print(const json_t *tokens)
{
	static const struct column columns[] = {
		{ "TOKEN", "id" },           { "NAME", "name" },
		{ "ROLE", "role" },          { "CONTEXT", "context" },
		{ "CREATED", "created_at" }, { "BY", "created_by" },
		{ "EXPIRES", "expires_at" }, { 0 },
	};

	print_table(columns, tokens);
}
