#include "tools/cli/client.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "build-info.h"
#include "tools/cli/commands.h"
#include "tools/cli/complete.h"
#include "tools/cli/help.h"
#include "tools/client/channel.h"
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

/* Otherwise the socket could become descriptor 1, and a job's output would be sent back to the daemon. */
static int standard_streams_fill(struct fault *fault)
{
	struct pollfd fds[] = { { .fd = STDIN_FILENO }, { .fd = STDOUT_FILENO }, { .fd = STDERR_FILENO } };

	if (TEMP_FAILURE_RETRY(poll(fds, COUNT_OF(fds), 0)) < 0)
		return fault_set(fault, -errno, "check the standard streams");
	for (size_t i = 0; i < COUNT_OF(fds); i++) {
		if ((fds[i].revents & POLLNVAL) && open("/dev/null", O_RDWR) < 0)
			return fault_set(fault, -errno, "open /dev/null for closed descriptor %zu", i);
	}
	return 0;
}

static void print_version(const struct client *client)
{
	if (client->json)
		puts("{\"version\": \"" WORKFS_VERSION "\"}");
	else
		puts("workfs " WORKFS_VERSION);
}

static int client_dispatch(struct client *client, struct fault *fault)
{
	const struct args *args = &client->args;

	if (args->options[OPTION_VERSION]) {
		print_version(client);
		return 0;
	}
	if (args->options[OPTION_HELP] || !args->command) {
		help_print(commands, args->group, args->command);
		return 0;
	}
	if (standard_streams_fill(fault) < 0)
		return fault->code;
	return args->command->run ? args->command->run(client, fault) : client_run_plain(client, fault);
}

/* Returns whether all that was printed has arrived, or was not wanted. */
static bool output_finish(void)
{
	int r = fflush(stdout) == 0 && !ferror(stdout) ? 0 : errno_result(-1);
	struct fault fault;

	if (r == 0 || r == -EPIPE)
		return true;
	fault_set(&fault, r, "write to standard output");
	print_notice("%s", fault.text);
	return false;
}

int client_main(char *const *argv)
{
	static struct client client;
	struct fault fault;
	bool understood;
	int status;

	if (argv[0] && strcmp(argv[0], "__complete") == 0) {
		complete_print(commands, argv[1] ? argv[1] : "", argv + (argv[1] ? 2 : 1));
		return EXIT_SUCCESS;
	}
	/* Unseeded, jansson would open /dev/urandom. */
	json_object_seed((size_t)clock_steady_us() | 1);
	status = args_parse(&client.args, commands, argv, &fault);
	understood = status == 0;
	client.exits_as_job = client.args.command && client.args.command->exits_as_job;
	client.json = client.args.options[OPTION_JSON];
	if (understood)
		status = client_dispatch(&client, &fault);
	if (status < 0)
		print_fault(&fault, client.json);
	if (status == -EINTR && channel_is_signaled())
		status = EXIT_CANCELED;
	if (!output_finish())
		status = -EIO;
	args_clear(&client.args);
	if (status >= 0)
		return status;
	if (client.exits_as_job)
		return EXIT_WORKFS_FAILED;
	return understood ? EXIT_FAILURE : EXIT_USAGE;
}
