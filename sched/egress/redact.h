/* Takes known texts out of a stream, however it is cut into pieces. A zeroed redactor knows none. */
#pragma once

#include "base/buffer.h"

struct redactor {
	struct redaction *items;
	size_t count;
	struct buffer held, masked; /* the stream's undecided end: as it came, and as it would leave */
};

/* Each int is 0 or -ENOMEM. */

/* Both are copied. An empty or known secret is ignored. Add all before the stream starts. */
int redactor_add(struct redactor *redactor, const char *secret, const char *stand_in);

/* Appends to out, with "*" for every byte of a secret. Holds back only an end that starts like a secret. */
int redactor_feed(struct redactor *redactor, const void *data, size_t size, struct buffer *out);
int redactor_end(struct redactor *redactor, struct buffer *out);

/* A whole text, apart from the stream, with stand-ins for secrets. malloc'd, or NULL. */
char *redactor_text(const struct redactor *redactor, const char *text);

void redactor_clear(struct redactor *redactor);

static inline void auto_redactor_clear(struct redactor *redactor)
{
	redactor_clear(redactor);
}
