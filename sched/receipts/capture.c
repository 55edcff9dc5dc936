/* The bytes lie in order until the limit is reached. From then on the second half is a ring. */
#include "sched/receipts/capture.h"

#include <stdbool.h>
#include <string.h>

#include "base/cleanup.h"

static size_t smaller(size_t a, size_t b)
{
	return a < b ? a : b;
}

static bool capture_has_gap(const struct capture *capture)
{
	return capture->total > (int64_t)capture->size;
}

static void capture_grow(struct capture *capture, size_t more)
{
	size_t needed = capture->size + smaller(more, capture->limit - capture->size);
	size_t capacity = smaller(2 * capture->capacity, capture->limit);
	char *data;

	if (needed <= capture->capacity)
		return;
	if (capacity < needed)
		capacity = needed;
	data = realloc(capture->data, capacity);
	if (!data)
		return;
	capture->data = data;
	capture->capacity = capacity;
}

static void capture_overwrite(struct capture *capture, const char *data, size_t size)
{
	size_t head_size = capture->size / 2, ring_size = capture->size - head_size;
	size_t kept = smaller(size, ring_size), first = smaller(kept, ring_size - capture->oldest);

	if (kept == 0)
		return;
	data += size - kept;
	memcpy(capture->data + head_size + capture->oldest, data, first);
	memcpy(capture->data + head_size, data + first, kept - first);
	capture->oldest = (capture->oldest + kept) % ring_size;
}

void capture_add(struct capture *capture, const char *data, size_t size)
{
	size_t fits;

	if (size == 0)
		return;
	if (!capture_has_gap(capture))
		capture_grow(capture, size);
	fits = smaller(size, capture->capacity - capture->size);
	if (fits > 0)
		memcpy(capture->data + capture->size, data, fits);
	capture->size += fits;
	capture->total += (int64_t)size;
	capture_overwrite(capture, data + fits, size - fits);
}

static void reverse(char *start, char *end)
{
	while (end - start > 1) {
		char byte = *start;

		*start++ = *--end;
		*end = byte;
	}
}

/* Puts the ring in order, in place. data is the capture's own memory or a copy of it. */
static struct output capture_unroll(const struct capture *capture, char *data)
{
	size_t head_size = capture_has_gap(capture) ? capture->size / 2 : capture->size;

	if (data && capture->oldest > 0) {
		reverse(data + head_size, data + head_size + capture->oldest);
		reverse(data + head_size + capture->oldest, data + capture->size);
		reverse(data + head_size, data + capture->size);
	}
	return (struct output){ data, capture->size, head_size, capture->total };
}

int capture_copy(const struct capture *capture, struct output *ret)
{
	char *data = NULL;

	if (capture->size > 0) {
		data = malloc(capture->size);
		if (!data)
			return -ENOMEM;
		memcpy(data, capture->data, capture->size);
	}
	*ret = capture_unroll(capture, data);
	return 0;
}

void capture_take(struct capture *capture, struct output *ret)
{
	*ret = capture_unroll(capture, TAKE(capture->data));
	capture_clear(capture);
}

void capture_clear(struct capture *capture)
{
	free(capture->data);
	*capture = (struct capture){ .limit = capture->limit };
}

struct span span_from(struct span span, int64_t offset)
{
	int64_t before = offset - span.offset;

	if (before <= 0)
		return span;
	if (before >= (int64_t)span.size)
		return (struct span){ 0 };
	return (struct span){ offset, span.data + before, span.size - before };
}

/* The tail is a ring whose first byte is at oldest. */
static struct span ring_span(const struct output *output, size_t oldest, int64_t offset)
{
	size_t head_size = output->total > (int64_t)output->size ? output->head_size : output->size;
	size_t tail_size = output->size - head_size;
	struct span span;

	if (!output->data)
		return (struct span){ 0 };
	span = span_from((struct span){ 0, output->data, head_size }, offset);
	if (span.size == 0)
		span = span_from((struct span){ output->total - (int64_t)tail_size,
						output->data + head_size + oldest, tail_size - oldest },
				 offset);
	if (span.size == 0)
		span = span_from(
			(struct span){ output->total - (int64_t)oldest, output->data + head_size, oldest },
			offset);
	return span;
}

struct span output_span(const struct output *output, int64_t offset)
{
	return ring_span(output, 0, offset);
}

struct span capture_span(const struct capture *capture, int64_t offset)
{
	struct output ring = { capture->data, capture->size, capture->size / 2, capture->total };

	return ring_span(&ring, capture->oldest, offset);
}
