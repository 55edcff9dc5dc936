/* Scripts: all of "workfs exec ID -c SCRIPT", which returns with the receipt, beside "bash -c SCRIPT". */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

#include "tools/bench/halt.h"
#include "tools/bench/steps.h"

#define COMPLAINT_SIZE 600
#define STATUS_TIMED_OUT 124
#define STATUS_NOT_FOUND 127

/* The clock starts here, so that the cost of forking this large process counts on neither side. */
__attribute__((noreturn)) static void child_main(const struct turn *turn, const char *id, const char *script,
						 int errors_fd, int64_t *start_ns)
{
	const struct places *places = &turn->testbed->places;
	const char *bash[] = { "bash", "-c", script, NULL };
	const char *job[] = { turn->options->program, "exec", id,   "-c", script, "--volume",
			      places->volume,         NULL,   NULL, NULL };
	const char **argv = turn->side == SIDE_RAW ? bash : job;
	int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);

	/* The default config folder need not exist, but one that is named must. */
	if (turn->options->config) {
		job[COUNT_OF(job) - 3] = "--config";
		job[COUNT_OF(job) - 2] = places->config;
	}
	if (null_fd >= 0 && dup2(null_fd, STDIN_FILENO) >= 0 && dup2(null_fd, STDOUT_FILENO) >= 0 &&
	    dup2(errors_fd, STDERR_FILENO) >= 0 && unsetenv("BASH_ENV") == 0 &&
	    setenv("WORKFS_RUNTIME_DIR", places->runtime, true) == 0 &&
	    (turn->side != SIDE_RAW || (fchdir(turn->dir_fd) == 0 && chdir("..") == 0))) {
		*start_ns = step_clock_ns();
		execvp(argv[0], (char *const *)argv);
	}
	dprintf(errors_fd, "run \"%s\": %s", argv[0], strerror(errno));
	_exit(EXIT_FAILURE);
}

static int child_blame(struct turn *turn, const char *script, int errors_fd, int wait_status)
{
	int status = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
	int code = status == STATUS_TIMED_OUT || status == STATUS_NOT_FOUND ? -ENOEXEC : -ECHILD;
	char complaint[COMPLAINT_SIZE] = { 0 };

	if (pread(errors_fd, complaint, sizeof(complaint) - 1, 0) > 0)
		return fault_say(turn->fault, code, "%.*s", (int)strcspn(complaint, "\n"), complaint);
	return fault_say(turn->fault, code, "\"%s\" ended with status %d", script, status);
}

/* Our signal handlers restart waitpid, but nothing restarts poll. */
static int child_wait(pid_t child, int *ret_status)
{
	AUTO(close) int fd = pidfd_open(child, 0);

	while (fd >= 0 && !halt_signal() && poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, -1) < 0 &&
	       errno == EINTR)
		continue;
	if (halt_signal())
		kill(-child, SIGKILL);
	return errno_result(TEMP_FAILURE_RETRY(waitpid(child, ret_status, 0)));
}

int script_time(struct turn *turn, const char *id, const char *script)
{
	AUTO(close) int errors_fd = errno_result(memfd_create("errors", MFD_CLOEXEC));
	int64_t *start_ns;
	int r, status = 0;

	if (errors_fd < 0)
		return errors_fd;
	start_ns = mmap(NULL, sizeof(*start_ns), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (start_ns == MAP_FAILED)
		return errno_result(-1);
	r = errno_result(testbed_fork(SIGKILL));
	if (r == 0)
		child_main(turn, id, script, errors_fd, start_ns);
	if (r > 0)
		r = child_wait(r, &status);
	turn->end_ns = step_clock_ns();
	turn->start_ns = *start_ns;
	munmap(start_ns, sizeof(*start_ns));
	return r < 0 || status == 0 ? r : child_blame(turn, script, errors_fd, status);
}

int start_warm(struct turn *turn)
{
	char id[CONTEXT_ID_MAX + 1];

	return script_time(turn, testbed_context(turn->testbed, "warm", id), STEP_SCRIPT);
}

/* Each has an id that neither the daemon nor the storage's caches have seen. */
int start_first(struct turn *turn)
{
	static unsigned count;
	char role[32], id[CONTEXT_ID_MAX + 1];
	int r;

	snprintf(role, sizeof(role), "first%u", count++);
	r = script_time(turn, testbed_context(turn->testbed, role, id), STEP_SCRIPT);
	if (r < 0 || turn->side == SIDE_RAW)
		return r;
	return testbed_call(turn->testbed, "context.delete", json_pack("{s:s}", "context", id), NULL,
			    turn->fault);
}
