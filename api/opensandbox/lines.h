/* Cuts bytes into lines in the two ways that OpenSandbox's own server does. Zeroed states are ready. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

#define LINE_SIZE_MAX ((size_t)1 << 20)

/*
 * For a command's output. A line ends at LF, CR or CRLF, and comes without that ending; an empty one comes as
 * "\n". One that passes LINE_SIZE_MAX comes in pieces, which are cut between characters.
 */
struct line_cutter {
	struct buffer line;
	bool follows_cr;
};

typedef void line_callback(void *data, const char *line, size_t size);

int line_cutter_feed(struct line_cutter *cutter, const char *bytes, size_t size, line_callback *on_line,
		     void *data);

/* Gives the unfinished line, if any, and frees the memory. */
void line_cutter_flush(struct line_cutter *cutter, line_callback *on_line, void *data);

/* For a download: some of a file's lines, without their endings, joined by LF. */
struct line_window {
	int64_t to_skip, to_give;
	size_t held_crs;
	bool owes_lf;
};

/* Appends to out what belongs in the window, which is complete once to_give is 0. */
int line_window_feed(struct line_window *window, const char *bytes, size_t size, struct buffer *out);
