/* Takes the escape sequences out of a terminal's output, for a reader that has no screen. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A zeroed one is at the start of a stream. */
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
 * Works in place, and returns the new size. A carriage return that begins a line anew becomes a line feed,
 * and other control characters but tabs go. A line feed ends any sequence, so that a broken one hides little.
 */
size_t plain_text_filter(struct plain_text *plain, char *data, size_t size);
