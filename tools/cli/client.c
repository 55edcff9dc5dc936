#include "tools/cli/client.h"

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

int client_call(struct client *client, struct call *call, struct fault *fault)
{
	if (!call->op)
		call->op = client->args.command->op;
	if (!call->params)
		call->params = client->args.params;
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
