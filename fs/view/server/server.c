#include "fs/view/server/server.h"

#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/thread.h"
#include "fs/view/common/meter.h"
#include "fs/view/server/control.h"
#include "fs/view/server/keeper.h"
#include "fs/view/server/main-thread.h"
#include "fs/view/server/mounts.h"
#include "fs/view/server/session.h"

static void *control_run(void *unused)
{
	control_serve();
	main_thread_stop();
	return unused;
}

static int process_prepare(struct fault *fault)
{
	struct stat st;
	sigset_t signals;

	if (fstat(VIEW_CONTROL_FD, &st) < 0 || !S_ISSOCK(st.st_mode)) {
		fault_say(fault, -ENOTSOCK, "descriptor %d is not a socket", VIEW_CONTROL_FD);
		return fault_remedy(fault, "workfs starts this program itself; try: workfs mount");
	}
	fcntl(VIEW_CONTROL_FD, F_SETFD, FD_CLOEXEC);
	fcntl(VIEW_CONTROL_FD, F_SETFL, 0);
	fcntl(VIEW_DESCRIPTORS_FD, F_SETFD, FD_CLOEXEC);
	meter_attach(METER_FD);
	/* The kernel has already applied each caller's own. */
	umask(0);
	/* An arena for each thread would multiply the memory of an idle server. */
	mallopt(M_ARENA_MAX, 1);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGIO, SIG_IGN); /* a lease that is broken */
	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGHUP);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	if (keeper_start(fault) < 0)
		return fault->code;
	return main_thread_prepare(&signals, fault);
}

static bool outlives_daemon(void)
{
	return daemon_link_may_linger() && host_mounts_count() > 0;
}

int server_run(void)
{
	struct fault fault;
	int r;

	r = process_prepare(&fault);
	if (r >= 0 && (r = thread_start(control_run, NULL, 0)) < 0)
		fault_set(&fault, r, "start a thread");
	if (r < 0) {
		log_fault(&fault);
		return 1;
	}
	if (main_thread_wait(VIEW_CONTROL_FD) && outlives_daemon())
		main_thread_wait(-1);
	sessions_freeze();
	keeper_finish();
	sessions_guard_exit();
	return control_finish();
}
