#include "api/mcp/excerpt.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/utf8.h"

#define REPLACEMENT "\xef\xbf\xbd"

int text_add(struct buffer *text, const char *format, ...)
{
	va_list args;
	char *piece;
	int r;

	va_start(args, format);
	r = vasprintf(&piece, format, args);
	va_end(args);
	if (r < 0)
		return -ENOMEM;
	r = buffer_append(text, piece, r);
	free(piece);
	return r;
}

int text_add_visible(struct buffer *text, const char *data, size_t size)
{
	for (const char *nul; (nul = memchr(data, 0, size)); size -= nul + 1 - data, data = nul + 1) {
		if (buffer_append(text, data, nul - data) < 0 || text_add(text, SYMBOL_NUL) < 0)
			return -ENOMEM;
	}
	return buffer_append(text, data, size);
}

size_t text_stray_size(const char *data, size_t size)
{
	size_t count = 0;

	while (count < 3 && count < size && byte_continues(data[count]))
		count++;
	return count;
}

/* In a lossy receipt, U+FFFD stands for one byte. Returns the size of the character or byte at data. */
static size_t step_size(const char *data, size_t size, bool is_lossy)
{
	return is_lossy && size >= 3 && memcmp(data, REPLACEMENT, 3) == 0 ? 3 : 1;
}

static int64_t original_size(const char *data, size_t size, bool is_lossy)
{
	int64_t count = 0;

	for (size_t at = 0; at < size; count++)
		at += step_size(data + at, size - at, is_lossy);
	return count;
}

/* Where in the text the byte at offset went. */
static size_t decoded_size(const char *data, size_t size, bool is_lossy, int64_t offset)
{
	size_t at = 0;

	for (; at < size && offset > 0; offset--)
		at += step_size(data + at, size - at, is_lossy);
	return at;
}

/*
 * Renders the start of some output, or its end, and returns how many of its bytes that took. It tries all of
 * them first, since the redrawing of a line can be long and leave little.
 */
static int64_t end_render(const char *data, size_t size, bool is_tail, struct buffer *text, bool *is_redrawn)
{
	const size_t half = EXCERPT_STREAM_MAX / 2;

	for (size_t tried = size;; tried = MAX(tried / 2, half)) {
		size_t used = is_tail ? tried - text_stray_size(data + size - tried, tried)
				      : text_whole_size(data, tried);

		buffer_consume(text, buffer_size(text));
		if (plain_text_render(is_tail ? data + size - used : data, used, text, is_redrawn) < 0)
			return -ENOMEM;
		if (buffer_size(text) <= half || tried <= half)
			return (int64_t)used;
	}
}

static int64_t excerpt_ends(const char *data, size_t size, const json_t *gap, bool is_lossy, int64_t total,
			    struct buffer *text, int64_t *cut_at, bool *is_redrawn)
{
	AUTO(buffer_clear) struct buffer ending = { 0 };
	size_t split = gap ? decoded_size(data, size, is_lossy, number_at(gap, "offset")) : size;
	int64_t head = end_render(data, split, false, text, is_redrawn), tail, omitted;

	if (head < 0)
		return head;
	split = gap ? split : (size_t)head;
	tail = end_render(data + split, size - split, true, &ending, is_redrawn);
	if (tail < 0)
		return tail;
	omitted = total - original_size(data, head, is_lossy) -
		  original_size(data + size - tail, tail, is_lossy);
	omitted = gap || (size_t)(head + tail) < size ? MAX(omitted, 1) : 0;
	if (omitted > 0) {
		*cut_at = original_size(data, head, is_lossy);
		if (text_add(text, "\n[... %" PRId64 " of %" PRId64 " bytes left out ...]\n", omitted,
			     total) < 0)
			return -ENOMEM;
	}
	return buffer_append(text, buffer_front(&ending), buffer_size(&ending)) < 0 ? -ENOMEM : omitted;
}

int64_t excerpt_stream(const json_t *receipt, const char *stream, struct buffer *text, int64_t *cut_at,
		       bool *is_redrawn)
{
	bool is_out = strcmp(stream, "stdout") == 0;
	const json_t *value = json_object_get(receipt, stream);
	const json_t *gap = json_object_get(receipt, is_out ? "stdout_gap" : "stderr_gap");
	int64_t total = number_at(receipt, is_out ? "stdout_bytes" : "stderr_bytes");
	const char *data = json_is_string(value) ? json_string_value(value) : "";
	size_t size = json_string_length(value);

	if (total <= 0)
		return 0;
	if (size == 0)
		return text_add(text, "[%" PRId64 " bytes, not kept]\n", total) < 0 ? -ENOMEM : total;
	if (!json_is_object(gap)) {
		int r = plain_text_render(data, size, text, is_redrawn);

		if (r < 0 || buffer_size(text) <= EXCERPT_STREAM_MAX)
			return r;
	}
	return excerpt_ends(data, size, json_is_object(gap) ? gap : NULL,
			    json_is_true(json_object_get(receipt, "lossy")), total, text, cut_at, is_redrawn);
}
