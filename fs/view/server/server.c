/* The main thread only waits for a reason to exit, so that a hung volume can't keep the server alive. */
#include "fs/view/server/server.h"

#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include "base/log.h"
#include "fs/view/cache/cache-policy.h"
#include "fs/view/common/meter.h"
#include "fs/view/server/confine.h"
#include "fs/view/server/control.h"
#include "fs/view/server/session.h"
#include "fs/view/server/unmounter.h"

static int control_fd;
static atomic_int exit_status;

/* Wakes the main thread. Not a signal, which some kernels refuse between threads that Landlock confines. */
static int wake_fd;
static atomic_bool is_stopping;

/* What the main thread is asked to enforce on itself, and its answer. */
static struct {
	const struct landlock *_Atomic landlock;
	struct fault fault;
	sem_t done;
} errand;

void server_stop(void)
{
	is_stopping = true;
	eventfd_write(wake_fd, 1);
}

void server_note_failure(void)
{
	exit_status = 1;
}

int server_confine(const struct landlock *landlock, struct fault *fault)
{
	errand.landlock = landlock;
	eventfd_write(wake_fd, 1);
	TEMP_FAILURE_RETRY(sem_wait(&errand.done));
	if (errand.fault.code < 0) {
		*fault = errand.fault;
		return fault->code;
	}
	return confine_thread(landlock, fault) < 0 ? fault->code : confine_process(fault);
}

static void stop_await(int signal_fd)
{
	struct pollfd reasons[] = { { .fd = control_fd, .events = POLLRDHUP },
				    { .fd = signal_fd, .events = POLLIN },
				    { .fd = wake_fd, .events = POLLIN } };

	while (!is_stopping && TEMP_FAILURE_RETRY(poll(reasons, COUNT_OF(reasons), -1)) > 0 &&
	       !reasons[0].revents && !reasons[1].revents) {
		const struct landlock *landlock;
		eventfd_t count;

		eventfd_read(wake_fd, &count);
		landlock = atomic_exchange(&errand.landlock, NULL);
		if (landlock) {
			confine_thread(landlock, &errand.fault);
			sem_post(&errand.done);
		}
	}
}

static void *control_run(void *unused)
{
	if (control_serve(control_fd) < 0)
		server_note_failure();
	server_stop();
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
	meter_attach();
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
	if (unmounter_start(control_fd, fault) < 0)
		return fault->code;
	sem_init(&errand.done, 0, 0);
	wake_fd = eventfd(0, EFD_CLOEXEC);
	fd = wake_fd < 0 ? -1 : signalfd(-1, &signals, SFD_CLOEXEC);
	return fd < 0 ? fault_set(fault, -errno, "watch for signals") : fd;
}

int server_run(int fd)
{
	struct fault fault;
	pthread_t thread;
	int signal_fd, r;

	control_fd = fd;
	r = signal_fd = process_prepare(&fault);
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
	stop_await(signal_fd);
	cache_stop();
	if (!session_unmount())
		exit_status = VIEW_EXIT_MOUNTED;
	control_finish();
	return exit_status;
}
