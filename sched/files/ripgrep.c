#include "sched/files/ripgrep.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/path.h"
#include "base/program.h"
#include "sched/files/call.h"

#define PROGRAM "workfs-search"
#define STOP_CHECK_MS 50

/* Both ends of a pipe for each of its standard streams. */
struct pipes {
	int ours[3], theirs[3];
};

static void auto_pipes_close(struct pipes *pipes)
{
	for (int i = 0; i < 3; i++) {
		fd_close(&pipes->ours[i]);
		fd_close(&pipes->theirs[i]);
	}
}

static int ripgrep_start(const struct ripgrep_run *run, struct pipes *pipes, pid_t *ret)
{
	struct program_fd fds[4] = { [3] = { run->folder_fd, RIPGREP_FOLDER_FD } };
	AUTO(free) char *path = NULL;
	int r = path_find_program(PROGRAM, &path);

	for (int i = 0, pair[2]; r >= 0 && i < 3; i++) {
		if (pipe2(pair, O_CLOEXEC) < 0)
			return -errno;
		pipes->ours[i] = pair[i == STDIN_FILENO];
		pipes->theirs[i] = pair[i != STDIN_FILENO];
		fds[i] = (struct program_fd){ pipes->theirs[i], i };
	}
	if (r >= 0)
		r = program_start(path, run->argv, environ, fds, COUNT_OF(fds),
				  POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF, ret);
	for (int i = 0; i < 3; i++)
		fd_close(&pipes->theirs[i]);
	return r;
}

/* 1 once both outputs have ended, and 0 if no more of them is wanted. */
static int ripgrep_read(struct file_op *op, const struct ripgrep_run *run, const struct pipes *pipes)
{
	struct pollfd outputs[] = { { pipes->ours[STDOUT_FILENO], POLLIN, 0 },
				    { pipes->ours[STDERR_FILENO], POLLIN, 0 } };
	char bytes[65536];

	while (outputs[0].fd >= 0 || outputs[1].fd >= 0) {
		if (file_step(op) < 0)
			return op->fault.code;
		if (clock_steady_us() > run->deadline_us)
			return -ETIME;
		if (poll(outputs, COUNT_OF(outputs), STOP_CHECK_MS) <= 0)
			continue;
		/* What it passed over before a match is taken before that match. */
		for (int i = 1; i >= 0; i--) {
			ssize_t size = outputs[i].revents ? read(outputs[i].fd, bytes, sizeof(bytes)) : -1;

			if (size == 0)
				outputs[i].fd = -1;
			if (size > 0 && !run->take(run->data, i, bytes, size))
				return 0;
		}
	}
	return 1;
}

int ripgrep_run(struct file_op *op, const struct ripgrep_run *run)
{
	AUTO(pipes_close) struct pipes pipes = { { -1, -1, -1 }, { -1, -1, -1 } };
	pid_t pid = 0;
	int status = 0, r = ripgrep_start(run, &pipes, &pid);

	if (r < 0)
		return fault_set(&op->fault, r == -ENOENT ? -ENOEXEC : r, "start " PROGRAM);
	r = file_attach(op, pid);
	if (r >= 0) {
		/* If it has gone already, its status says why. */
		if (run->pattern)
			io_write_all(pipes.ours[STDIN_FILENO], run->pattern, strlen(run->pattern));
		fd_close(&pipes.ours[STDIN_FILENO]);
		r = ripgrep_read(op, run, &pipes);
	}
	if (r <= 0)
		kill(pid, SIGKILL);
	TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
	return r <= 0 ? r : status;
}
