#include "fs/view/server/server.h"

#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/thread.h"
#include "fs/view/cache/cache-policy.h"
#include "fs/view/common/meter.h"
#include "fs/view/server/control.h"
#include "fs/view/server/main-thread.h"
#include "fs/view/server/session.h"
#include "fs/view/server/unmounter.h"

static int control_fd;

static void *control_run(void *unused)
{
	control_serve(control_fd);
	main_thread_stop();
	return unused;
}

static int process_prepare(struct fault *fault)
{
	struct stat st;
	sigset_t signals;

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
	return main_thread_prepare(&signals, fault);
}

int server_run(int fd)
{
	struct fault fault;
	bool is_unmounted, has_failed;
	int r;

	control_fd = fd;
	r = process_prepare(&fault);
	if (r >= 0 && (r = thread_start(control_run, NULL, 0)) < 0)
		fault_set(&fault, r, "start a thread");
	if (r < 0) {
		log_fault(&fault);
		return 1;
	}
	main_thread_wait(fd);
	cache_stop();
	is_unmounted = session_unmount();
	has_failed = control_finish();
	return is_unmounted ? has_failed : VIEW_EXIT_MOUNTED;
}
