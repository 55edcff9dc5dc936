#include "tools/client/launch.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/wait.h>

#include "api/common/wire.h"
#include "base/clock.h"
#include "base/frame.h"
#include "base/jsonx.h"
#include "base/path.h"

/* Only spares a crowd of clients from starting a daemon each: the daemon's own lock is what keeps it single.
 */
#define START_LOCK "start.lock"
#define READY_LIMIT 65536

static int daemon_find(char **ret, struct fault *fault)
{
	int r = path_find_program("workfsd", ret);

	if (r == 0)
		return 0;
	fault_set(fault, r, "find the program workfsd");
	return fault_remedy(fault, "install all of workfs with: meson install");
}

static int daemon_exec(const char *program, const struct places *places, const char *const *flags,
		       struct fault *fault)
{
	const char *argv[16] = { "workfsd",      "--volume",  places->volume, "--config",
				 places->config, "--runtime", places->runtime };

	for (size_t count = 7; *flags && count < COUNT_OF(argv) - 1; count++)
		argv[count] = *flags++;
	execv(program, (char *const *)argv);
	return fault_set(fault, -errno, "run \"%s\"", program);
}

/* Leaves nothing of the caller's but its environment, which must outlive neither its terminal nor its pipes.
 */
static int process_detach(int log_fd, int *ready_fd)
{
	int null_fd = open("/dev/null", O_RDWR);
	sigset_t none;

	if (null_fd < 0 || setsid() < 0 || chdir("/") < 0 || dup2(null_fd, STDIN_FILENO) < 0 ||
	    dup2(null_fd, STDOUT_FILENO) < 0 || dup2(log_fd, STDERR_FILENO) < 0 ||
	    dup2(*ready_fd, WIRE_READY_FD) < 0 || fcntl(WIRE_READY_FD, F_SETFD, 0) < 0)
		return -errno;
	*ready_fd = WIRE_READY_FD;
	closefrom(WIRE_READY_FD + 1);
	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	sigemptyset(&none);
	return errno_result(sigprocmask(SIG_SETMASK, &none, NULL));
}

/* Forks once more, so that whoever kills the client's tree of processes spares the daemon. */
__attribute__((noreturn)) static void child_main(const char *program, const struct places *places, int log_fd,
						 int ready_fd)
{
	struct fault fault;
	int r = errno_result(fork());

	if (r > 0)
		_exit(0);
	if (r == 0)
		r = process_detach(log_fd, &ready_fd);
	if (r < 0)
		fault_set(&fault, r, "detach it");
	else
		daemon_exec(program, places, (const char *[]){ "--on-demand", NULL }, &fault);
	frame_send_json(ready_fd, WIRE_FAULT, jsonx_fault(&fault));
	_exit(1);
}

/* Returns the pipe on which the daemon will report. */
static int daemon_spawn(const struct places *places, int runtime_fd, struct fault *fault)
{
	AUTO(free) char *program = NULL;
	AUTO(close) int log_fd = -1;
	int ready[2], child;

	if (daemon_find(&program, fault) < 0)
		return fault->code;
	log_fd = openat(runtime_fd, WIRE_LOG, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (log_fd < 0)
		return fault_set(fault, -errno, "open \"%s/%s\"", places->runtime, WIRE_LOG);
	if (pipe2(ready, O_CLOEXEC) < 0)
		return fault_set(fault, -errno, "make a pipe");
	child = errno_result(fork());
	if (child == 0)
		child_main(program, places, log_fd, ready[1]);
	close(ready[1]);
	if (child < 0) {
		close(ready[0]);
		return fault_set(fault, child, "fork");
	}
	TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
	return ready[0];
}

int launch_read_report(int ready_fd, const char *remedy, struct fault *fault)
{
	AUTO(buffer_clear) struct buffer in = { 0 };
	AUTO(json_decref) json_t *value = NULL;
	struct frame frame;

	if (frame_receive(ready_fd, &in, READY_LIMIT, &frame) <= 0) {
		fault_say(fault, -EIO, "it ended without saying why");
		return fault_remedy(fault, "%s", remedy);
	}
	if (frame.type == WIRE_RESULT || frame.type == WIRE_RETRY)
		return frame.type == WIRE_RESULT;
	value = frame_json(&frame);
	return jsonx_fault_get(value, fault);
}

static int daemon_await(const struct places *places, int ready_fd, int64_t deadline_us, struct fault *fault)
{
	struct pollfd ready = { .fd = ready_fd, .events = POLLIN };
	int64_t left_ms = (deadline_us - clock_steady_us()) / 1000;
	char remedy[PATH_MAX + sizeof("see /" WIRE_LOG)];

	snprintf(remedy, sizeof(remedy), "see %s/" WIRE_LOG, places->runtime);
	if (TEMP_FAILURE_RETRY(poll(&ready, 1, left_ms > 0 ? (int)left_ms : 0)) != 0)
		return launch_read_report(ready_fd, remedy, fault);
	fault_say(fault, -ETIMEDOUT, "it did not become ready in time");
	return fault_remedy(fault, "%s", remedy);
}

int launch_on_demand(const struct places *places, int64_t deadline_us, struct fault *fault)
{
	AUTO(close) int runtime_fd = places_claim_runtime(places, fault);
	AUTO(close) int lock_fd = -1;
	AUTO(close) int ready_fd = -1;
	int r;

	if (runtime_fd < 0)
		return runtime_fd;
	lock_fd = openat(runtime_fd, START_LOCK, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (lock_fd >= 0 && flock(lock_fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
		return 0;
	ready_fd = daemon_spawn(places, runtime_fd, fault);
	r = ready_fd < 0 ? ready_fd : daemon_await(places, ready_fd, deadline_us, fault);
	return r < 0 ? fault_wrap(fault, "start the daemon") : r;
}

int launch_in_place(const struct places *places, const char *const *flags, struct fault *fault)
{
	AUTO(close) int runtime_fd = places_claim_runtime(places, fault);
	AUTO(free) char *program = NULL;

	if (runtime_fd < 0 || daemon_find(&program, fault) < 0)
		return fault->code;
	return daemon_exec(program, places, flags, fault);
}
