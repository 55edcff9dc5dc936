/* Takes the escape sequences out of a job's output, for a reader that has no screen. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/buffer.h"

#define SYMBOL_NUL "\xe2\x90\x80" /* U+2400 */

/* A zeroed one is at the start of a stream. A line feed ends any sequence, so that a broken one hides little.
 */
struct plain_text {
	enum {
		PLAIN_TEXT,
		PLAIN_ESCAPE,
		PLAIN_CONTROL, /* after ESC [ */
		PLAIN_STRING,  /* after ESC ], P, X, ^ or _ */
	} state;
	bool has_text;     /* the line has */
	bool has_returned; /* a carriage return has ended the last line already */
};

/*
 * All the text that was ever shown, to search in. Works in place, and returns the new size. A carriage return
 * that begins a line anew becomes a line feed, and other control characters but tabs go.
 */
size_t plain_text_filter(struct plain_text *plain, char *data, size_t size);

/*
 * Appends the text that stays: of a line that was redrawn, the last form. A run of NULs is one SYMBOL_NUL.
 * Sets *is_redrawn if that dropped text, and otherwise leaves it.
 */
int plain_text_render(const char *data, size_t size, struct buffer *text, bool *is_redrawn);
