#include "fs/pack/request.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/frame.h"
#include "base/io.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "base/program.h"

#define PROGRAM "workfs-pack"
#define REPLY_MAX 65536
#define LOOK_MS 50
#define CANCEL_WAIT_US 10000000

/* Returns the socket to it. Its other descriptors keep their numbers. */
static int program_begin(const struct pack_request *request, pid_t *ret_pid)
{
	const int shared[] = { request->archive_fd, request->files_fd, request->state_fd, request->tree_fd };
	struct program_fd fds[1 + COUNT_OF(shared)];
	AUTO(free) char *path = NULL;
	size_t count = 1;
	int pair[2], r = path_find_program(PROGRAM, &path);

	if (r < 0 || (r = errno_result(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair))) < 0)
		return r;
	fds[0] = (struct program_fd){ pair[1], STDIN_FILENO };
	for (size_t i = 0; i < COUNT_OF(shared); i++) {
		if (shared[i] >= 0)
			fds[count++] = (struct program_fd){ shared[i], shared[i] };
	}
	r = io_write_all(pair[0], request, sizeof(*request));
	if (r >= 0)
		r = program_start(path, (char *[]){ PROGRAM, NULL }, environ, fds, count, POSIX_SPAWN_SETSID,
				  ret_pid);
	close(pair[1]);
	if (r < 0)
		close(pair[0]);
	return r < 0 ? r : pair[0];
}

/* 1 with the last frame, or 0 if the program ended without one. -ECANCELED comes with a fault. */
static int await_reply(int fd, pid_t pid, struct buffer *in, struct pack_progress *progress,
		       struct frame *ret, struct fault *fault)
{
	struct stall stall = { .pid = pid };

	while (!progress->gives_up) {
		int64_t counts[2];
		int r = frame_take(in, REPLY_MAX, ret);

		if (r < 0 || (r > 0 && (ret->type != PACK_PROGRESS || ret->size != sizeof(counts))))
			return r;
		if (r > 0) {
			memcpy(counts, ret->data, sizeof(counts));
			progress->done = counts[0];
			progress->total = counts[1];
		} else if (poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, LOOK_MS) > 0 &&
			   buffer_read(in, fd, REPLY_MAX) <= 0) {
			return 0;
		}
		stall_update(&stall);
		if (progress->check && progress->check(progress, &stall, fault) < 0)
			return -ECANCELED;
	}
	return fault_say(fault, -ECANCELED, "it was interrupted");
}

/* Gives it time to put back the modes that it has changed. */
static void program_cancel(pid_t pid, int fd)
{
	int64_t deadline_us = clock_steady_us() + CANCEL_WAIT_US;
	char dropped[4096];

	kill(pid, SIGTERM);
	kill(pid, SIGCONT);
	while (clock_steady_us() < deadline_us) {
		if (poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, LOOK_MS) > 0 &&
		    read(fd, dropped, sizeof(dropped)) <= 0)
			return;
	}
}

int pack_call(const struct pack_request *request, struct pack_progress *progress, json_t **ret,
	      struct fault *fault)
{
	AUTO(buffer_clear) struct buffer in = { 0 };
	AUTO(json_decref) json_t *reply = NULL;
	struct frame frame = { 0 };
	pid_t pid = 0;
	AUTO(close) int fd = program_begin(request, &pid);
	int r;

	if (fd < 0) {
		fault_set(fault, fd, "start " PROGRAM);
		return fault->code = -EIO;
	}
	r = await_reply(fd, pid, &in, progress, &frame, fault);
	if (r == -ECANCELED)
		program_cancel(pid, fd);
	kill(pid, SIGKILL);
	TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
	if (r == -ECANCELED)
		return fault->code;
	reply = r > 0 ? frame_json(&frame) : NULL;
	if (!reply) {
		fault_say(fault, -EIO, PROGRAM " ended before it answered");
		return fault_remedy(fault, "try again; the daemon's log may say more");
	}
	if (frame.type != PACK_RESULT)
		return jsonx_fault_get(reply, fault);
	*ret = TAKE(reply);
	return 0;
}
