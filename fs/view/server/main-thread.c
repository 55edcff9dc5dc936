#include "fs/view/server/main-thread.h"

#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include "fs/view/server/confine.h"

static int signal_fd;

/* Wakes the main thread. Not a signal, which some kernels refuse between threads that Landlock confines. */
static int wake_fd;
static atomic_bool is_stopping;

/* What the main thread is asked to enforce on itself, and its answer. */
static struct {
	const struct landlock *_Atomic landlock;
	struct fault fault;
	sem_t done;
} confining;

int main_thread_prepare(const sigset_t *signals, struct fault *fault)
{
	sem_init(&confining.done, 0, 0);
	wake_fd = eventfd(0, EFD_CLOEXEC);
	signal_fd = wake_fd < 0 ? -1 : signalfd(-1, signals, SFD_CLOEXEC);
	return signal_fd < 0 ? fault_set(fault, -errno, "watch for signals") : 0;
}

void main_thread_stop(void)
{
	is_stopping = true;
	eventfd_write(wake_fd, 1);
}

int main_thread_confine(const struct landlock *landlock, struct fault *fault)
{
	confining.landlock = landlock;
	eventfd_write(wake_fd, 1);
	TEMP_FAILURE_RETRY(sem_wait(&confining.done));
	if (confining.fault.code < 0) {
		*fault = confining.fault;
		return fault->code;
	}
	return confine_thread(landlock, fault) < 0 ? fault->code : confine_process(fault);
}

bool main_thread_wait(int control_fd)
{
	struct pollfd reasons[] = { { .fd = control_fd, .events = POLLRDHUP },
				    { .fd = signal_fd, .events = POLLIN },
				    { .fd = wake_fd, .events = POLLIN } };

	while (!is_stopping && TEMP_FAILURE_RETRY(poll(reasons, COUNT_OF(reasons), -1)) > 0 &&
	       !reasons[0].revents && !reasons[1].revents) {
		const struct landlock *landlock;
		eventfd_t count;

		eventfd_read(wake_fd, &count);
		landlock = atomic_exchange(&confining.landlock, NULL);
		if (landlock) {
			confine_thread(landlock, &confining.fault);
			sem_post(&confining.done);
		}
	}
	return !is_stopping && reasons[0].revents && !reasons[1].revents;
}
