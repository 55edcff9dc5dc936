#include "tools/client/channel.h"

#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "api/common/wire.h"
#include "base/frame.h"
#include "tools/client/terminal.h"

static volatile sig_atomic_t socket_fd = -1;
static volatile sig_atomic_t between_frames; /* the request has gone, and nothing else is being sent */
static volatile sig_atomic_t cancel_wanted, cancel_sent, signaled;

static int socket_connect(int fd, const char *runtime, int runtime_fd)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	const size_t room = sizeof(address.sun_path);

	if (snprintf(address.sun_path, room, "%s/%s", runtime, WIRE_SOCKET) >= (int)room)
		snprintf(address.sun_path, room, "/proc/self/fd/%d/%s", runtime_fd, WIRE_SOCKET);
	return errno_result(TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof(address))));
}

int channel_open(const struct places *places, struct fault *fault)
{
	uid_t owner;
	AUTO(close) int runtime_fd = places_open_runtime(places, &owner, fault);
	AUTO(close) int fd = -1;
	struct ucred peer = { 0 };
	socklen_t size = sizeof(peer);
	int r;

	if (runtime_fd < 0)
		return runtime_fd == -ENOENT ? 0 : runtime_fd;
	fd = errno_result(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
	r = fd < 0 ? fd : socket_connect(fd, places->runtime, runtime_fd);
	if (r == -ENOENT || r == -ECONNREFUSED)
		return 0;
	if (r == 0)
		r = errno_result(getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size));
	if (r < 0)
		return fault_set(fault, r, "connect to \"%s/%s\"", places->runtime, WIRE_SOCKET);
	if (peer.uid != owner && peer.uid != places->uid)
		return fault_say(fault, -EPERM, "user %u listens on \"%s/%s\", but the folder is user %u's",
				 peer.uid, places->runtime, WIRE_SOCKET, owner);
	socket_fd = fd_take(&fd);
	return 1;
}

int channel_take(void)
{
	int fd = socket_fd;

	between_frames = false;
	socket_fd = -1;
	return fd;
}

void channel_close(void)
{
	int fd = channel_take();

	fd_close(&fd);
}

int channel_fd(void)
{
	return socket_fd;
}

/* Safe in a signal handler. If the socket is full, the next tick tries again. */
static void cancel_flush(void)
{
	static const char frame[FRAME_HEADER_SIZE] = { WIRE_CANCEL };

	if (!cancel_wanted || cancel_sent || !between_frames)
		return;
	between_frames = false;
	cancel_sent = send(socket_fd, frame, sizeof(frame), MSG_NOSIGNAL | MSG_DONTWAIT) > 0;
	between_frames = true;
}

int channel_send(const struct buffer *frames)
{
	between_frames = false;
	for (size_t done = 0; done < buffer_size(frames);) {
		ssize_t size = TEMP_FAILURE_RETRY(send(socket_fd, buffer_front(frames) + done,
						       buffer_size(frames) - done, MSG_NOSIGNAL));

		if (size < 0)
			return -errno;
		done += size;
	}
	between_frames = true;
	cancel_flush();
	return 0;
}

static void on_signal(int number)
{
	int saved = errno;

	if (number != SIGALRM) {
		if (signaled)
			terminal_exit(number);
		signaled = cancel_wanted = true;
	}
	cancel_flush();
	alarm(1);
	errno = saved;
}

void channel_catch_signals(void)
{
	struct sigaction action = { .sa_handler = on_signal }, before;

	sigfillset(&action.sa_mask);
	sigaction(SIGALRM, &action, NULL);
	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	/* Under nohup, a hangup must leave the job alone. */
	if (sigaction(SIGHUP, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
		sigaction(SIGHUP, &action, NULL);
	signal(SIGPIPE, SIG_IGN);
}

void channel_release_signals(void)
{
	signal(SIGINT, SIG_DFL);
	signal(SIGTERM, SIG_DFL);
	signal(SIGHUP, SIG_DFL);
}

void channel_cancel(void)
{
	cancel_wanted = true;
	cancel_flush();
}

void channel_forget_signal(void)
{
	alarm(0);
	signaled = cancel_wanted = cancel_sent = false;
}

bool channel_is_canceled(void)
{
	return cancel_wanted;
}

bool channel_is_signaled(void)
{
	return signaled;
}
