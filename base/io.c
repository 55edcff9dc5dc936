#include "base/io.h"

#include <assert.h>
#include <fcntl.h>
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

union fd_list {
	struct cmsghdr header;
	char space[CMSG_SPACE(IO_FDS_MAX * sizeof(int))];
};

int io_send(int socket_fd, const void *data, size_t size, const int *fds, size_t fd_count, int flags)
{
	struct iovec part = { (void *)data, size };
	struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1 };
	union fd_list control = { .space = { 0 } };

	assert(fd_count <= IO_FDS_MAX);
	if (fd_count > 0) {
		control.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), fds, fd_count * sizeof(int));
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
	}
	return errno_result(TEMP_FAILURE_RETRY(sendmsg(socket_fd, &message, flags | MSG_NOSIGNAL)));
}

int io_receive(int socket_fd, void *data, size_t size, int *fds, size_t fd_count)
{
	struct iovec part = { data, size };
	union fd_list control;
	struct msghdr message = {
		.msg_iov = &part,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	int r = errno_result(TEMP_FAILURE_RETRY(recvmsg(socket_fd, &message, MSG_TRUNC | MSG_CMSG_CLOEXEC)));
	size_t count = 0;

	if (r >= 0 && CMSG_FIRSTHDR(&message) && control.header.cmsg_type == SCM_RIGHTS)
		count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
	for (size_t i = 0; i < count || i < fd_count; i++) {
		int fd = message.msg_flags & MSG_CTRUNC ? -EMFILE : -EPROTO;

		if (i < count)
			memcpy(&fd, CMSG_DATA(&control.header) + i * sizeof(fd), sizeof(fd));
		if (i < fd_count)
			fds[i] = fd;
		else
			close(fd);
	}
	return r;
}

int io_send_fd(int socket_fd, int fd)
{
	int r = io_send(socket_fd, &fd, sizeof(fd), &fd, fd >= 0, MSG_DONTWAIT);

	return r < 0 ? r : 0;
}

int io_receive_fd(int socket_fd)
{
	int code = 0, fd = -1, size = io_receive(socket_fd, &code, sizeof(code), &fd, 1);

	if (size <= 0)
		return size == -EAGAIN ? -EAGAIN : -EPIPE;
	return fd == -EPROTO && size == sizeof(code) && code < 0 ? code : fd;
}

int range_lock(int fd, short type, off_t start, off_t length)
{
	struct flock lock = { .l_type = type, .l_start = start, .l_len = length };
	int r = errno_result(TEMP_FAILURE_RETRY(fcntl(fd, F_OFD_SETLK, &lock)));

	return r == -EACCES ? -EAGAIN : r;
}

int range_is_locked(int fd, off_t start, off_t length)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = start, .l_len = length };

	return fcntl(fd, F_OFD_GETLK, &lock) < 0 ? errno_result(-1) : lock.l_type != F_UNLCK;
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
