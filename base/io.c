#include "base/io.h"

#include <poll.h>
#include <sys/random.h>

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

int io_random_hex(char *text, size_t size)
{
	if (getrandom(text, size - 1, 0) < 0)
		return -errno;
	for (size_t i = 0; i < size - 1; i++)
		text[i] = "0123456789abcdef"[text[i] & 15];
	text[size - 1] = 0;
	return 0;
}
