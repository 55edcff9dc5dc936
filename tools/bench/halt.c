#include "tools/bench/halt.h"

#include <poll.h>
#include <signal.h>

#include "base/cleanup.h"
#include "base/clock.h"

/* timeout(1) and a closing terminal each send their signal twice. */
#define ECHO_US 1000000

static volatile sig_atomic_t first_signal;
static _Atomic int64_t first_us;

static void on_signal(int number)
{
	if (!first_signal) {
		first_us = clock_steady_us();
		first_signal = number;
	} else if (number != SIGPIPE && clock_steady_us() - first_us > ECHO_US) {
		_exit(128 + number);
	}
}

void halt_catch_signals(void)
{
	struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_RESTART }, before;

	sigfillset(&action.sa_mask);
	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	sigaction(SIGPIPE, &action, NULL);
	if (sigaction(SIGHUP, NULL, &before) == 0 && before.sa_handler != SIG_IGN) /* nohup is respected */
		sigaction(SIGHUP, &action, NULL);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
}

void halt_check_readers(void)
{
	struct pollfd fds[] = { { .fd = STDOUT_FILENO }, { .fd = STDERR_FILENO } };

	if (poll(fds, COUNT_OF(fds), 0) > 0 && ((fds[0].revents | fds[1].revents) & POLLERR))
		raise(SIGPIPE);
}

int halt_signal(void)
{
	return first_signal;
}
