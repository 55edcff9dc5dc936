#include "tools/cli/client.h"

#include <string.h>

#include "tools/client/print.h"

int client_find_places(struct client *client, bool create, struct fault *fault)
{
	const char *const *options = client->args.options;

	if (!client->places_found &&
	    places_find(&client->places, options[OPTION_VOLUME], options[OPTION_CONFIG], create, fault) < 0)
		return fault->code;
	client->places_found = true;
	return 0;
}

/* These must work while the config folder hangs. */
static bool op_ignores_config(const char *op)
{
	static const char *const names[] = { "job.cancel",    "job.list",   "job.show",  "job.logs",
					     "job.wait",      "job.attach", "job.input", "job.resize",
					     "daemon.status", "daemon.stop" };

	for (size_t i = 0; i < COUNT_OF(names); i++) {
		if (strcmp(op, names[i]) == 0)
			return true;
	}
	return false;
}

/* Returns 1 if a daemon was running, and has answered. */
static int client_call_running(struct client *client, struct call *call, struct fault *fault)
{
	bool never_starts = call->never_starts;
	int r = places_find(&client->places, client->args.options[OPTION_VOLUME], "/", false, fault);

	if (r < 0)
		return 0;
	client->places.config[0] = 0;
	call->never_starts = true;
	r = call_run(call, &client->places, fault);
	call->never_starts = never_starts;
	if (r < 0 || !call->no_daemon)
		return r < 0 ? r : 1;
	call->no_daemon = false;
	return 0;
}

int client_call(struct client *client, struct call *call, struct fault *fault)
{
	int r = 0;

	if (!call->op)
		call->op = client->args.command->op;
	if (!call->params)
		call->params = client->args.params;
	if (!client->places_found && op_ignores_config(call->op))
		r = client_call_running(client, call, fault);
	if (r != 0)
		return r < 0 ? r : 0;
	if (client_find_places(client, !call->never_starts, fault) < 0)
		return fault->code;
	return call_run(call, &client->places, fault);
}

void client_print(const struct client *client, const json_t *result)
{
	if (client->json)
		print_json(result);
	else if (client->args.command->sentence)
		print_sentence(client->args.command->sentence, result);
	else
		client->args.command->print(result);
}

int client_run_plain(struct client *client, struct fault *fault)
{
	AUTO(call_clear) struct call call = { 0 };

	if (client_call(client, &call, fault) < 0)
		return fault->code;
	client_print(client, call.result);
	return 0;
}

int client_set(struct client *client, const char *param, json_t *value, struct fault *fault)
{
	if (json_object_set_new(client->args.params, param, value) < 0)
		return fault_set(fault, -ENOMEM, "build the request");
	return 0;
}
