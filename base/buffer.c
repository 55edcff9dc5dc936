#include "base/buffer.h"

#include <string.h>

#include "base/cleanup.h"

static int buffer_reserve(struct buffer *buffer, size_t extra)
{
	size_t size = buffer_size(buffer), capacity;
	char *data;

	if (buffer->data && buffer->capacity - buffer->end >= extra)
		return 0;
	if (buffer->data && buffer->start > 0) {
		memmove(buffer->data, buffer->data + buffer->start, size);
		buffer->start = 0;
		buffer->end = size;
	}
	/* Half as much again to spare keeps the moves above linear overall. */
	capacity = size + size / 2 + extra + 64;
	if (buffer->data && buffer->capacity >= capacity)
		return 0;
	data = realloc(buffer->data, capacity);
	if (!data)
		return -ENOMEM;
	buffer->data = data;
	buffer->capacity = capacity;
	return 0;
}

int buffer_append(struct buffer *buffer, const void *data, size_t size)
{
	if (size == 0)
		return 0;
	if (buffer_reserve(buffer, size) < 0)
		return -ENOMEM;
	memcpy(buffer->data + buffer->end, data, size);
	buffer->end += size;
	return 0;
}

void buffer_consume(struct buffer *buffer, size_t size)
{
	buffer->start += size;
	if (buffer->start >= buffer->end)
		buffer->start = buffer->end = 0;
}

void buffer_clear(struct buffer *buffer)
{
	free(buffer->data);
	*buffer = (struct buffer){ 0 };
}

int buffer_read(struct buffer *buffer, int fd, size_t limit)
{
	int r = buffer_reserve(buffer, limit);

	if (r < 0)
		return r;
	r = errno_result(TEMP_FAILURE_RETRY(read(fd, buffer->data + buffer->end, limit)));
	if (r > 0)
		buffer->end += r;
	return r;
}

int buffer_write(struct buffer *buffer, int fd)
{
	while (buffer_size(buffer) > 0) {
		ssize_t done = TEMP_FAILURE_RETRY(write(fd, buffer_front(buffer), buffer_size(buffer)));

		if (done < 0)
			return errno == EAGAIN ? 0 : -errno;
		buffer_consume(buffer, done);
	}
	return 0;
}
