#include "base/io.h"

#include <poll.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>

#include "base/buffer.h"
#include "base/cleanup.h"

int io_write_all(int fd, const void *data, size_t size)
{
	const char *next = data;

	while (size > 0) {
		ssize_t done = write(fd, next, size);

		if (done >= 0) {
			next += done;
			size -= done;
		} else if (errno == EAGAIN) {
			poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, -1);
		} else if (errno != EINTR) {
			return -errno;
		}
	}
	return 0;
}

int io_read_all(int fd, size_t limit, char **ret, size_t *ret_size)
{
	AUTO(buffer_clear) struct buffer buffer = { 0 };
	int r;

	while ((r = buffer_read(&buffer, fd, 16384)) > 0) {
		if (buffer_size(&buffer) > limit)
			return -EFBIG;
	}
	if (r == 0)
		r = buffer_append(&buffer, "", 1);
	if (r < 0)
		return r;
	*ret_size = buffer_size(&buffer) - 1;
	*ret = TAKE(buffer.data);
	return 0;
}

union one_descriptor {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int))];
};

int io_send_fd(int socket_fd, int fd)
{
	struct iovec part = { &fd, sizeof(fd) };
	struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1 };
	union one_descriptor control = { .space = { 0 } };

	if (fd >= 0) {
		control.header.cmsg_len = CMSG_LEN(sizeof(fd));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
		message.msg_control = &control;
		message.msg_controllen = sizeof(control);
	}
	return sendmsg(socket_fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int io_receive_fd(int socket_fd)
{
	int fd = 0;
	struct iovec part = { &fd, sizeof(fd) };
	union one_descriptor control;
	struct msghdr message = {
		.msg_iov = &part,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket_fd, &message, MSG_CMSG_CLOEXEC));

	if (size <= 0)
		return size < 0 && errno == EAGAIN ? -EAGAIN : -EPIPE;
	if (message.msg_flags & MSG_CTRUNC)
		return -EMFILE;
	if (!CMSG_FIRSTHDR(&message))
		return size == sizeof(fd) && fd < 0 ? fd : -EPROTO;
	memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
	return fd;
}

int io_random_hex(char *text, size_t size)
{
	if (getrandom(text, size - 1, 0) < 0)
		return -errno;
	for (size_t i = 0; i < size - 1; i++)
		text[i] = "0123456789abcdef"[text[i] & 15];
	text[size - 1] = 0;
	return 0;
}
