/*
 * Linux gives orphans to the main thread, which therefore starts no child, and waits for none of another
 * thread's. A reaping parent would be simpler, but the daemon gets cgroups only if it is alone in its group.
 */
#include "api/daemon/reaper.h"

#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

struct work {
	int (*run)(void *data, struct fault *fault);
	void *data;
	struct fault *fault;
	int result;
};

static void *work_main(void *data)
{
	struct work *work = data;

	work->result = work->run(work->data, work->fault);
	return NULL;
}

int reaper_run(int (*run)(void *data, struct fault *fault), void *data, struct fault *fault)
{
	struct work work = { run, data, fault, 0 };
	struct timespec until;
	sigset_t stopping;
	pthread_t thread;
	int r;

	if (getpid() != 1)
		return run(data, fault);
	sigemptyset(&stopping);
	sigaddset(&stopping, SIGTERM);
	sigaddset(&stopping, SIGINT);
	sigaddset(&stopping, SIGHUP);
	pthread_sigmask(SIG_BLOCK, &stopping, NULL);
	r = pthread_create(&thread, NULL, work_main, &work);
	if (r != 0)
		return fault_set(fault, -r, "start a thread");
	/* Once a second, since SIGCHLD may go to any thread. */
	do {
		while (waitpid(-1, NULL, WNOHANG | __WNOTHREAD) > 0)
			continue;
		clock_gettime(CLOCK_REALTIME, &until);
		until.tv_sec++;
	} while (pthread_timedjoin_np(thread, NULL, &until) == ETIMEDOUT);
	return work.result;
}
