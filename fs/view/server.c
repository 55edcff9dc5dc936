/* The main thread only waits for a reason to exit, so that a hung volume can't keep the server alive. */
#include "fs/view/server.h"

#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include "base/log.h"
#include "fs/view/fresh.h"
#include "fs/view/session.h"

static int control_fd;
static atomic_int exit_status;

static void *control_run(void *unused)
{
	if (control_serve(control_fd) < 0)
		exit_status = 1;
	kill(getpid(), SIGTERM);
	return unused;
}

/* Returns a descriptor for the signals that end the server. */
static int process_prepare(struct fault *fault)
{
	struct stat st;
	sigset_t signals;
	int fd;

	if (fstat(control_fd, &st) < 0 || !S_ISSOCK(st.st_mode)) {
		fault_say(fault, -ENOTSOCK, "descriptor %d is not a socket", control_fd);
		return fault_remedy(fault, "workfs starts this program itself; try: workfs mount");
	}
	fcntl(control_fd, F_SETFD, FD_CLOEXEC);
	fcntl(control_fd, F_SETFL, 0);
	/* The kernel has already applied each caller's own. */
	umask(0);
	/* An arena for each thread would multiply the memory of an idle server. */
	mallopt(M_ARENA_MAX, 1);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGHUP);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	fd = signalfd(-1, &signals, SFD_CLOEXEC);
	return fd < 0 ? fault_set(fault, -errno, "watch for signals") : fd;
}

int server_run(int fd)
{
	struct pollfd reasons[] = { { .fd = fd, .events = POLLRDHUP }, { .events = POLLIN } };
	struct fault fault;
	pthread_t thread;
	int r;

	control_fd = fd;
	r = reasons[1].fd = process_prepare(&fault);
	if (r >= 0) {
		r = -pthread_create(&thread, NULL, control_run, NULL);
		if (r < 0)
			fault_set(&fault, r, "start a thread");
	}
	if (r < 0) {
		log_fault(&fault);
		return 1;
	}
	pthread_detach(thread);
	while (poll(reasons, COUNT_OF(reasons), -1) < 0 && errno == EINTR)
		continue;
	fresh_stop();
	session_unmount();
	control_finish();
	return exit_status;
}
