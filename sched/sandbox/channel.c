#include "sched/sandbox/channel.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/io.h"

union one_descriptor {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int))];
};

/* Room grows in powers of two, so it follows from the size alone. */
static size_t room_for(size_t size)
{
	size_t room = 1024;

	while (room < size)
		room *= 2;
	return room;
}

int order_strings_add(struct order_strings *strings, enum order_tag tag, const char *text)
{
	size_t length = strlen(text), size = strings->size + length + 2;

	if (size > CHANNEL_STRINGS_MAX)
		return -E2BIG;
	if (!strings->data || size > room_for(strings->size)) {
		char *data = realloc(strings->data, room_for(size));

		if (!data)
			return -ENOMEM;
		strings->data = data;
	}
	strings->data[strings->size] = (char)tag;
	memcpy(strings->data + strings->size + 1, text, length + 1);
	strings->size = size;
	return 0;
}

int order_strings_add_list(struct order_strings *strings, enum order_tag tag, char *const *list)
{
	for (; list && *list; list++) {
		int result = order_strings_add(strings, tag, *list);

		if (result < 0)
			return result;
	}
	return 0;
}

static char *next_string(const struct order_strings *strings, enum order_tag tag, size_t *offset)
{
	while (*offset < strings->size) {
		char *start = strings->data + *offset, *end = memchr(start, 0, strings->size - *offset);

		if (!end)
			break;
		*offset += end - start + 1;
		if (*start == (char)tag)
			return start + 1;
	}
	return NULL;
}

char *order_strings_find(const struct order_strings *strings, enum order_tag tag)
{
	size_t offset = 0;

	return next_string(strings, tag, &offset);
}

char **order_strings_list(const struct order_strings *strings, enum order_tag tag)
{
	size_t count = 0, offset = 0;
	char **list;

	while (next_string(strings, tag, &offset))
		count++;
	list = calloc(count + 1, sizeof(*list));
	offset = 0;
	for (size_t i = 0; list && i < count; i++)
		list[i] = next_string(strings, tag, &offset);
	return list;
}

static void attach_descriptor(struct msghdr *message, union one_descriptor *control, int fd)
{
	control->header.cmsg_len = CMSG_LEN(sizeof(int));
	control->header.cmsg_level = SOL_SOCKET;
	control->header.cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(&control->header), &fd, sizeof(int));
	message->msg_control = control;
	message->msg_controllen = sizeof(*control);
}

static int send_order(int fd, const struct order *order, int passed_fd)
{
	struct iovec part = { (void *)order, sizeof(*order) };
	struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1 };
	union one_descriptor control = { .space = { 0 } };

	if (passed_fd >= 0)
		attach_descriptor(&message, &control, passed_fd);
	return errno_result(sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL));
}

int channel_send_order(int fd, const struct order *order, const struct order_strings *strings)
{
	AUTO(close) int memory_fd = -1;

	if (strings) {
		int result;

		memory_fd = memfd_create("workfs-order", MFD_CLOEXEC);
		if (memory_fd < 0)
			return -errno;
		result = io_write_all(memory_fd, strings->data, strings->size);
		if (result < 0)
			return result;
		if (lseek(memory_fd, 0, SEEK_SET) < 0)
			return -errno;
	}
	return send_order(fd, order, memory_fd);
}

/* Leaves *passed_fd alone if no descriptor came. */
static int receive_order(int fd, struct order *ret, int *passed_fd)
{
	struct iovec part = { ret, sizeof(*ret) };
	union one_descriptor control;
	struct msghdr message = {
		.msg_iov = &part,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	ssize_t size = TEMP_FAILURE_RETRY(recvmsg(fd, &message, MSG_CMSG_CLOEXEC));

	if (size <= 0)
		return -EPIPE;
	if (size != sizeof(*ret) || (message.msg_flags & (MSG_TRUNC | MSG_CTRUNC)))
		return -EPROTO;
	if (CMSG_FIRSTHDR(&message))
		memcpy(passed_fd, CMSG_DATA(&control.header), sizeof(int));
	return 0;
}

int channel_receive_order(int fd, struct order *ret, struct order_strings *ret_strings)
{
	int result;

	*ret_strings = (struct order_strings){ .fd = -1 };
	result = receive_order(fd, ret, &ret_strings->fd);
	if (result < 0 || ret_strings->fd < 0)
		return result;
	return io_read_all(ret_strings->fd, CHANNEL_STRINGS_MAX, &ret_strings->data, &ret_strings->size);
}

int channel_send_event(int fd, const struct sandbox_event *event)
{
	return errno_result(TEMP_FAILURE_RETRY(send(fd, event, sizeof(*event), MSG_NOSIGNAL)));
}

int channel_send_event_with(int fd, const struct sandbox_event *event, int passed_fd)
{
	struct iovec part = { (void *)event, sizeof(*event) };
	struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1 };
	union one_descriptor control = { .space = { 0 } };

	attach_descriptor(&message, &control, passed_fd);
	return errno_result(TEMP_FAILURE_RETRY(sendmsg(fd, &message, MSG_NOSIGNAL)));
}

int channel_receive_event(int fd, struct sandbox_event *ret, int *passed_fd)
{
	struct sandbox_event event;
	struct iovec part = { &event, sizeof(event) };
	union one_descriptor control;
	struct msghdr message = {
		.msg_iov = &part,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	ssize_t size;

	/* An order that process 1 left unread shows once as ECONNRESET, ahead of its events. */
	do
		size = recvmsg(fd, &message, MSG_TRUNC | MSG_CMSG_CLOEXEC);
	while (size < 0 && (errno == EINTR || errno == ECONNRESET));
	if (size < 0)
		return errno == EAGAIN ? 0 : -EPIPE;
	if (CMSG_FIRSTHDR(&message)) {
		fd_close(passed_fd);
		memcpy(passed_fd, CMSG_DATA(&control.header), sizeof(int));
	}
	if (size != sizeof(event))
		return -EPIPE;
	*ret = event;
	return 1;
}
