#include "sched/sandbox/channel.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/io.h"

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
	return io_send(fd, order, sizeof(*order), &memory_fd, memory_fd >= 0, MSG_DONTWAIT);
}

int channel_receive_order(int fd, struct order *ret, struct order_strings *ret_strings)
{
	int result;

	*ret_strings = (struct order_strings){ .fd = -1 };
	result = io_receive(fd, ret, sizeof(*ret), &ret_strings->fd, 1);
	if (result <= 0)
		return -EPIPE;
	if (result != sizeof(*ret) || ret_strings->fd == -EMFILE)
		return -EPROTO;
	if (ret_strings->fd < 0)
		return 0;
	return io_read_all(ret_strings->fd, CHANNEL_STRINGS_MAX, &ret_strings->data, &ret_strings->size);
}

int channel_send_event(int fd, const struct sandbox_event *event)
{
	return errno_result(TEMP_FAILURE_RETRY(send(fd, event, sizeof(*event), MSG_NOSIGNAL)));
}

int channel_send_ready(int fd, const struct sandbox_event *event, int tree_fd)
{
	return io_send(fd, event, sizeof(*event), &tree_fd, tree_fd >= 0, 0);
}

int channel_receive_event(int fd, struct sandbox_event *ret, int *tree_fd)
{
	AUTO(close) int sent_fd = -1;
	struct sandbox_event event;
	int size;

	/* An order that process 1 left unread shows once as ECONNRESET, ahead of its events. */
	do
		size = io_receive(fd, &event, sizeof(event), &sent_fd, 1);
	while (size == -ECONNRESET);
	if (size < 0)
		return size == -EAGAIN ? 0 : -EPIPE;
	if (size != sizeof(event))
		return -EPIPE;
	if (event.kind == SANDBOX_READY && sent_fd >= 0 && tree_fd && *tree_fd < 0)
		*tree_fd = fd_take(&sent_fd);
	*ret = event;
	return 1;
}
