/* Keeps the head and the tail of a stream, up to a limit, and counts all of it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* What was kept of a stream. Where total passes size, the bytes left out came after the first head_size. */
struct output {
	char *data; /* malloc'd; NULL if size is 0 */
	size_t size, head_size;
	int64_t total; /* -1: not known */
};

/* Memory grows with the stream, up to limit. Set limit and zero the rest. */
struct capture {
	size_t limit;
	int64_t total;
	char *data; /* private from here on */
	size_t capacity, size, oldest;
};

/* Can't fail: without memory it keeps less. */
void capture_add(struct capture *capture, const char *data, size_t size);

/* Copies what is kept so far. */
int capture_copy(const struct capture *capture, struct output *ret);

/* Moves what is kept out, leaving the capture empty. Can't fail. */
void capture_take(struct capture *capture, struct output *ret);
void capture_clear(struct capture *capture);

/* Bytes of a stream that lie together in memory. */
struct span {
	int64_t offset; /* in the stream */
	const char *data;
	size_t size;
};

/* Each gives the first bytes that it has at or after offset. If there are none, size is 0. */
struct span span_from(struct span span, int64_t offset);
struct span output_span(const struct output *output, int64_t offset);
struct span capture_span(const struct capture *capture, int64_t offset);
