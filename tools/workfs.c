/* The command line. tools/cli has its commands. */
#include <fcntl.h>
#include <poll.h>
#include <string.h>

#include "base/clock.h"
#include "build-info.h"
#include "tools/cli/commands.h"
#include "tools/cli/complete.h"
#include "tools/cli/help.h"
#include "tools/client/channel.h"
#include "tools/client/print.h"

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

static int client_main(char *const *argv)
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

int main(int argc, char **argv)
{
	return client_main(argc > 0 ? argv + 1 : argv);
}
