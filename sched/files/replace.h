/*
 * What an edit does to a file's bytes. Unless the old text has a carriage return, its line feeds match CRLF
 * too, and those of the new text become the line ends that the file has at that place.
 */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/fault.h"

#define REPLACE_RESULT_MAX_MIB 128

struct bytes {
	const char *data;
	size_t size;
};

/* Appends the new content, and returns the number of replacements. -ENODATA: there is no match. */
int replace_text(struct bytes file, struct bytes old, struct bytes new, bool all, struct buffer *ret,
		 struct fault *fault);
