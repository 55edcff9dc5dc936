/* Reads what ripgrep prints, in pieces of any size, and holds a bounded part of it. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RIPGREP_TEXT_MAX 400 /* of a line */

enum ripgrep_kind {
	RIPGREP_FILE, /* from --files */
	RIPGREP_MATCH,
	RIPGREP_CONTEXT,
	/* Paths that it passed over. */
	RIPGREP_BINARY, /* it has a match */
	RIPGREP_IGNORED,
	RIPGREP_LARGE,
	RIPGREP_SPECIAL, /* a FIFO, a socket, or a link other than to a folder */
	RIPGREP_UNREADABLE,
	RIPGREP_PATTERN_FAILED,
	RIPGREP_GONE,    /* or replaced, meanwhile */
	RIPGREP_FAILED,  /* with an error that is not the file's own */
	RIPGREP_MESSAGE, /* a line of text that is about no path */
};

struct ripgrep_item {
	enum ripgrep_kind kind;
	const char *path; /* without the leading "./" */
	int64_t line;
	const char *text; /* of a long line, the part around its first match */
	size_t text_size;
	int error; /* a negative errno, for RIPGREP_FAILED */
};

/* Zero it, and set the first three. It is for --null --line-number --column --debug, on paths in "./". */
struct ripgrep_output {
	void (*take)(void *data, const struct ripgrep_item *item);
	void *data;
	bool lists_files;

	enum {
		AT_PATH,
		AT_LINE,
		AT_COLUMN,
		AT_TEXT
	} state;
	char path[2 * PATH_MAX], message[2 * PATH_MAX];
	char head[RIPGREP_TEXT_MAX + 2], window[RIPGREP_TEXT_MAX + 2];
	size_t path_size, message_size;
	int64_t line, column, text_size;
};

/* stream is 0 for its standard output, and 1 for its standard error. */
void ripgrep_output_add(struct ripgrep_output *output, int stream, const char *bytes, size_t size);
