#include "api/opensandbox/lines.h"

#include "api/common/text.h"
#include <errno.h>

static void line_cutter_give(struct line_cutter *cutter, size_t size, line_callback *on_line, void *data)
{
	on_line(data, buffer_front(&cutter->line), size);
	buffer_consume(&cutter->line, size);
}

int line_cutter_feed(struct line_cutter *cutter, const char *bytes, size_t size, line_callback *on_line,
		     void *data)
{
	struct buffer *line = &cutter->line;

	for (const char *at = bytes; at < bytes + size; at++) {
		size_t held = buffer_size(line);

		if (*at != '\n' && *at != '\r') {
			if (held == LINE_SIZE_MAX)
				line_cutter_give(cutter, text_whole_size(buffer_front(line), held), on_line,
						 data);
			if (buffer_append(line, at, 1) < 0)
				return -ENOMEM;
		} else if (held > 0) {
			line_cutter_give(cutter, held, on_line, data);
		} else if (*at == '\r' || !cutter->follows_cr) {
			on_line(data, "\n", 1);
		}
		cutter->follows_cr = *at == '\r';
	}
	return 0;
}

void line_cutter_flush(struct line_cutter *cutter, line_callback *on_line, void *data)
{
	if (buffer_size(&cutter->line) > 0)
		line_cutter_give(cutter, buffer_size(&cutter->line), on_line, data);
	buffer_clear(&cutter->line);
}

int line_window_feed(struct line_window *window, const char *bytes, size_t size, struct buffer *out)
{
	for (const char *at = bytes; at < bytes + size && window->to_give > 0; at++) {
		if (window->to_skip > 0) {
			window->to_skip -= *at == '\n';
			continue;
		}
		if (window->owes_lf && buffer_append(out, "\n", 1) < 0)
			return -ENOMEM;
		window->owes_lf = *at == '\n';
		if (*at == '\n') {
			window->held_crs = 0;
			window->to_give--;
			continue;
		}
		if (*at == '\r' && window->held_crs < LINE_SIZE_MAX) {
			window->held_crs++;
			continue;
		}
		for (; window->held_crs > 0; window->held_crs--) {
			if (buffer_append(out, "\r", 1) < 0)
				return -ENOMEM;
		}
		if (buffer_append(out, at, 1) < 0)
			return -ENOMEM;
	}
	return 0;
}
