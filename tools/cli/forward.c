/* workfs forward. Each connection gets a process, which makes one call with the socket as its streams. */
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "api/http/address.h"
#include "base/jsonx.h"
#include "tools/cli/commands.h"
#include "tools/client/print.h"

/* Not the job's own number, where a browser may know another server's origin, or a client send its secrets.
 */
#define DEFAULT_ADDRESS "127.0.0.1:0"
#define CONNECTIONS_MAX 512 /* further ones wait */
#define LINGER_SECONDS 10
#define RETRY_US 100000

/* Closing with input unread resets the connection, and the client might lose the server's last bytes. */
static void connection_linger(void)
{
	char dropped[4096];

	shutdown(STDOUT_FILENO, SHUT_WR);
	alarm(LINGER_SECONDS);
	while (read(STDIN_FILENO, dropped, sizeof(dropped)) > 0)
		continue;
}

static _Noreturn void connection_serve(struct client *client, int fd, pid_t parent)
{
	struct call call = { 0 };
	struct fault fault;

	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent || dup2(fd, STDIN_FILENO) < 0 ||
	    dup2(fd, STDOUT_FILENO) < 0)
		_exit(1);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
	/* Any end but the server's own resets it, even this process's death, so that the client can tell. */
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
	if (client_call(client, &call, &fault) < 0) {
		if (!call.relay.fault.code)
			print_fault(&fault, false);
		_exit(1);
	}
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 0, 0 }, sizeof(struct linger));
	connection_linger();
	_exit(0);
}

static void on_child(int number)
{
	(void)number;
}

/* True if it has started a process. */
static bool forward_accept(struct client *client, int listener)
{
	AUTO(close) int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	pid_t parent = getpid(), child = fd < 0 ? -1 : fork();

	if (child == 0) {
		close(listener);
		connection_serve(client, fd, parent);
	}
	if (child < 0 && errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
		print_notice("take a connection: %s", strerror(errno));
		usleep(RETRY_US);
	}
	return child > 0;
}

static _Noreturn void forward_serve(struct client *client, int listener)
{
	int count = 0;

	sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = on_child }, NULL);
	for (;;) {
		while (count > 0 && waitpid(-1, NULL, count < CONNECTIONS_MAX ? WNOHANG : 0) > 0)
			count--;
		if (count < CONNECTIONS_MAX && poll(&(struct pollfd){ listener, POLLIN, 0 }, 1, -1) > 0)
			count += forward_accept(client, listener);
	}
}

/* A context that does not exist is an error now, but a port on which nothing listens yet is not. */
static int context_check(struct client *client, struct fault *fault)
{
	AUTO(json_decref)
	json_t *params = json_pack("{s:O}", "context", json_object_get(client->args.params, "context"));
	AUTO(call_clear) struct call call = { .op = "context.show", .params = params };

	return params ? client_call(client, &call, fault) : fault_set(fault, -ENOMEM, "build the request");
}

int forward_run(struct client *client, struct fault *fault)
{
	const char *text = string_at(client->args.params, "port");
	long port = text[strspn(text, "0123456789")] ? 0 : strtol(text, NULL, 10);
	AUTO(json_decref) json_t *result = NULL;
	char bound[ADDRESS_TEXT_SIZE];
	AUTO(close) int listener = -1;
	union address address;

	if (port < 1 || port > UINT16_MAX) {
		fault_say(fault, -EINVAL, "PORT must be a whole number from 1 to %d", UINT16_MAX);
		print_fault(fault, client->json);
		return EXIT_USAGE;
	}
	if (http_address_parse(client->args.options[OPTION_LISTEN] ?: DEFAULT_ADDRESS, &address, fault) < 0 ||
	    client_set(client, "port", json_integer(port), fault) < 0 || context_check(client, fault) < 0)
		return fault->code;
	listener = http_address_listen(&address, fault);
	if (listener < 0)
		return listener;
	result = json_copy(client->args.params);
	if (json_object_set_new(result, "address", json_string(http_address_format(&address, bound))) < 0)
		return fault_set(fault, -ENOMEM, "print the address");
	client_print(client, result);
	if (fflush(stdout) != 0)
		return fault_set(fault, -errno, "print the address");
	forward_serve(client, listener);
}
