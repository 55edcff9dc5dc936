#include "sched/egress/redact.h"

#include <string.h>

#include "base/cleanup.h"

struct redaction {
	char *secret, *stand_in;
	size_t size;
};

int redactor_add(struct redactor *redactor, const char *secret, const char *stand_in)
{
	AUTO(free) char *secret_copy = strdup(secret), *stand_in_copy = strdup(stand_in);
	struct redaction *items;

	if (!secret_copy || !stand_in_copy)
		return -ENOMEM;
	if (!secret[0])
		return 0;
	for (size_t i = 0; i < redactor->count; i++) {
		if (!strcmp(redactor->items[i].secret, secret))
			return 0;
	}
	items = reallocarray(redactor->items, redactor->count + 1, sizeof(*items));
	if (!items)
		return -ENOMEM;
	redactor->items = items;
	items[redactor->count++] =
		(struct redaction){ TAKE(secret_copy), TAKE(stand_in_copy), strlen(secret) };
	return 0;
}

/* Searches text and writes to masked, so that secrets which overlap are all found. */
static void redaction_mask(const struct redaction *item, const char *text, size_t size, char *masked)
{
	const char *end = text + size;

	for (const char *at = text; (at = memmem(at, (size_t)(end - at), item->secret, item->size)); at++)
		memset(masked + (at - text), '*', item->size);
}

/* The size of the longest end of text that is a proper start of the secret. */
static size_t redaction_pending(const struct redaction *item, const char *text, size_t size)
{
	for (size_t tail = size < item->size ? size : item->size - 1; tail > 0; tail--) {
		if (text[size - tail] == item->secret[0] && !memcmp(text + size - tail, item->secret, tail))
			return tail;
	}
	return 0;
}

static int redactor_release(struct redactor *redactor, size_t size, struct buffer *out)
{
	if (size == 0)
		return 0;
	if (buffer_append(out, buffer_front(&redactor->masked), size) < 0)
		return -ENOMEM;
	buffer_consume(&redactor->held, size);
	buffer_consume(&redactor->masked, size);
	return 0;
}

int redactor_feed(struct redactor *redactor, const void *data, size_t size, struct buffer *out)
{
	size_t keep = 0;
	const char *text;

	if (size == 0)
		return 0;
	if (buffer_append(&redactor->masked, data, size) < 0 ||
	    buffer_append(&redactor->held, data, size) < 0)
		return -ENOMEM;
	text = buffer_front(&redactor->held);
	size = buffer_size(&redactor->held);
	for (size_t i = 0; i < redactor->count; i++) {
		size_t pending = redaction_pending(&redactor->items[i], text, size);

		redaction_mask(&redactor->items[i], text, size,
			       redactor->masked.data + redactor->masked.start);
		if (pending > keep)
			keep = pending;
	}
	return redactor_release(redactor, size - keep, out);
}

int redactor_end(struct redactor *redactor, struct buffer *out)
{
	return redactor_release(redactor, buffer_size(&redactor->held), out);
}

/* The longest secret that text starts with, or NULL. */
static const struct redaction *redactor_match(const struct redactor *redactor, const char *text)
{
	const struct redaction *best = NULL;

	for (size_t i = 0; i < redactor->count; i++) {
		const struct redaction *item = &redactor->items[i];

		if (text[0] == item->secret[0] && (!best || item->size > best->size) &&
		    !strncmp(text, item->secret, item->size))
			best = item;
	}
	return best;
}

char *redactor_text(const struct redactor *redactor, const char *text)
{
	AUTO(buffer_clear) struct buffer out = { 0 };
	size_t covered = 0; /* bytes before this offset belong to a secret */

	for (size_t at = 0; text[at]; at++) {
		const struct redaction *item = redactor_match(redactor, text + at);

		if (item && at + item->size > covered) {
			if (buffer_append(&out, item->stand_in, strlen(item->stand_in)) < 0)
				return NULL;
			covered = at + item->size;
		} else if (at >= covered && buffer_append(&out, text + at, 1) < 0) {
			return NULL;
		}
	}
	return strndup(buffer_front(&out), buffer_size(&out));
}

void redactor_clear(struct redactor *redactor)
{
	for (size_t i = 0; i < redactor->count; i++) {
		free(redactor->items[i].secret);
		free(redactor->items[i].stand_in);
	}
	free(redactor->items);
	buffer_clear(&redactor->held);
	buffer_clear(&redactor->masked);
	*redactor = (struct redactor){ 0 };
}
