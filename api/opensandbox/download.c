
#include "api/opensandbox/adapter.h"
#include "api/opensandbox/lines.h"
#include "api/rest/headers.h"
#include "api/rest/rest.h"

struct download {
	struct line_window window;
	bool is_lines, is_range, is_over;
};

static void download_on_open(struct exchange *exchange, void *data, const json_t *status)
{
	struct download *download = data;

	download->is_over = download->is_range && !rest_set_range(exchange, status);
	if (download->is_over)
		return;
	exchange_set_header(exchange, "Content-Disposition", "attachment");
	if (download->is_lines)
		exchange_stream_begin(exchange, 200, "text/plain; charset=utf-8", -1);
	else
		exchange_stream_begin(exchange, download->is_range ? 206 : 200, "application/octet-stream",
				      number_at(status, "length"));
}

static void download_on_bytes(struct exchange *exchange, void *data, int stream, const char *bytes,
			      size_t size)
{
	AUTO(buffer_clear) struct buffer lines = { 0 };
	struct download *download = data;
	int r;

	(void)stream;
	if (download->is_over)
		return;
	if (!download->is_lines) {
		exchange_stream_write(exchange, bytes, size);
		return;
	}
	r = line_window_feed(&download->window, bytes, size, &lines);
	if (buffer_size(&lines) > 0)
		exchange_stream_write(exchange, buffer_front(&lines), buffer_size(&lines));
	download->is_over = r < 0 || download->window.to_give == 0;
	if (download->is_over)
		exchange_stream_end(exchange, r >= 0);
}

void files_download(struct exchange *exchange, const json_t *sandbox)
{
	static const struct bridge_hooks hooks = { .progress = download_on_open,
						   .output = download_on_bytes };
	struct download *download = exchange_alloc(exchange, sizeof(*download), NULL);
	const char *path = exchange_query(exchange, "path"), *header = exchange_header(exchange, "Range");
	int64_t first_line = 1, line_count = INT64_MAX;
	struct byte_range range;

	(void)sandbox;
	if (!download || !adapter_query_count(exchange, "offset", 1, &first_line) ||
	    !adapter_query_count(exchange, "limit", 1, &line_count))
		return;
	download->window = (struct line_window){ .to_skip = first_line - 1, .to_give = line_count };
	download->is_lines = exchange_query(exchange, "offset") || exchange_query(exchange, "limit");
	download->is_range = header && byte_range_parse(header, &range);
	if (!download->is_range)
		range = (struct byte_range){ 0, -1 };
	if (!path)
		exchange_refuse(exchange, 400, "the query needs a path");
	else if (header && download->is_lines)
		exchange_refuse(exchange, 400, "offset and limit count lines, and exclude a Range");
	else
		adapter_call(exchange, "file.read",
			     json_pack("{s:o, s:I, s:o}", "path", jsonx_bytes(path), "offset",
				       (json_int_t)range.offset, "length",
				       range.length < 0 ? json_null() : json_integer(range.length)),
			     &hooks, download);
}
