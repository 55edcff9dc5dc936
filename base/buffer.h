/* A growing queue of bytes. A zeroed one is empty. Its owner sets the limit. */
#pragma once

#include <stddef.h>

struct buffer {
	char *data;
	size_t start, end, capacity;
};

static inline size_t buffer_size(const struct buffer *buffer)
{
	return buffer->end - buffer->start;
}

static inline const char *buffer_front(const struct buffer *buffer)
{
	return buffer->data ? buffer->data + buffer->start : "";
}

int buffer_append(struct buffer *buffer, const void *data, size_t size);
void buffer_consume(struct buffer *buffer, size_t size);
void buffer_clear(struct buffer *buffer);

/* Appends one read of at most limit bytes. Returns the count, 0 at the end, or a negative errno. */
int buffer_read(struct buffer *buffer, int fd, size_t limit);

/* Writes and consumes as much as fd takes without waiting. A full fd is no error. */
int buffer_write(struct buffer *buffer, int fd);

static inline void auto_buffer_clear(struct buffer *buffer)
{
	buffer_clear(buffer);
}
