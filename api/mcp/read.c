/* The tool read. It finds a line by reading the file in windows, and keeps only what it will show. */
#include <inttypes.h>
#include <string.h>

#include "api/mcp/excerpt.h"
#include "api/mcp/tools.h"
#include "base/jsonx.h"

#define WINDOW_SIZE (4 << 20)
#define SEEK_MAX (INT64_C(1) << 30)

static bool read_is_by_bytes(const struct mcp_request *request)
{
	return json_object_get(request->arguments, "offset") || json_object_get(request->arguments, "length");
}

static bool reading_is_done(const struct mcp_reading *reading)
{
	return reading->is_full || reading->line > reading->last;
}

static void read_on_output(struct mcp_request *request, int stream, const char *data, size_t size)
{
	struct mcp_reading *reading = &request->reading;

	(void)stream;
	if (reading->position == 0 && !read_is_by_bytes(request))
		reading->image_type = image_type_of(data, size);
	while (size > 0 && !reading_is_done(reading)) {
		const char *newline = memchr(data, '\n', size);
		size_t piece = newline ? (size_t)(newline - data) + 1 : size;
		size_t room = reading->room - buffer_size(&reading->text);

		if (reading->line < reading->first) {
			reading->begin += (int64_t)piece;
		} else {
			reading->is_full = piece > room;
			piece = reading->is_full ? room : piece;
			reading->is_broken |= buffer_append(&reading->text, data, piece) < 0;
		}
		reading->line += newline && !reading->is_full;
		reading->position += (int64_t)piece;
		data += piece;
		size -= piece;
	}
}

/* Text may have a stray NUL, but not one in every ten bytes, nor one among bytes that are not UTF-8. */
static bool reading_is_binary(const struct mcp_reading *reading)
{
	const char *data = buffer_front(&reading->text);
	size_t size = buffer_size(&reading->text), stray = text_stray_size(data, size), count = 0;

	for (size_t i = 0; i < size; i++)
		count += data[i] == 0;
	return count > 0 && (count > size / 10 + 1 ||
			     !jsonx_is_utf8(data + stray, text_whole_size(data + stray, size - stray)));
}

/* Each line comes without the carriage return at its end, which edit doesn't need. */
static int lines_number(const char *data, size_t size, int64_t number, struct buffer *body)
{
	for (const char *end = data + size; data < end; number++) {
		const char *newline = memchr(data, '\n', end - data);
		size_t length = (newline ?: end) - data;

		length -= newline && length > 0 && newline[-1] == '\r';
		if (text_add(body, "%" PRId64 "\t", number) < 0 || text_add_visible(body, data, length) < 0 ||
		    buffer_append(body, "\n", newline != NULL) < 0)
			return -ENOMEM;
		data = newline ? newline + 1 : end;
	}
	return 0;
}

/* Takes over fields, and adds what every result has. */
static void read_report(struct mcp_request *request, const json_t *file, struct buffer *summary,
			json_t *fields, size_t size)
{
	const char *data = buffer_front(&request->reading.text);
	bool has_numbers = !read_is_by_bytes(request) &&
			   !json_is_false(json_object_get(request->arguments, "line_numbers"));
	AUTO(buffer_clear) struct buffer body = { 0 };
	int r = has_numbers ? lines_number(data, size, request->reading.first, &body)
			    : buffer_append(&body, data, size);

	if (!jsonx_is_utf8(data, size))
		text_add(summary, " Bytes that are not UTF-8 are shown as U+FFFD.");
	if (has_numbers && memchr(data, 0, size))
		text_add(summary, " A NUL is shown as " SYMBOL_NUL ".");
	if (has_numbers && memmem(data, size, "\r\n", 2))
		text_add(summary, " It has CRLF line ends, which edit keeps.");
	json_object_set_new(fields, "size", json_integer(number_at(file, "size")));
	if (r < 0 ||
	    json_object_set_new(fields, has_numbers ? "lines" : "content",
				jsonx_text(buffer_front(&body), buffer_size(&body))) < 0 ||
	    buffer_append(summary, "", 1) < 0) {
		json_decref(fields);
		request_say(request, "error", NULL, "Out of memory.");
		return;
	}
	request_report(request, "ok", buffer_front(summary), fields, &body);
}

/* A range is narrowed to whole characters, unless nothing would be left. */
static void read_report_bytes(struct mcp_request *request, const json_t *file)
{
	struct buffer *text = &request->reading.text;
	AUTO(buffer_clear) struct buffer summary = { 0 };
	int64_t begin = number_at(file, "offset"), total = number_at(file, "size"), end;
	size_t stray = begin > 0 ? text_stray_size(buffer_front(text), buffer_size(text)) : 0;
	size_t size = text_whole_size(buffer_front(text), buffer_size(text));
	json_t *fields = json_object();

	if (size == 0 || begin + (int64_t)buffer_size(text) >= total)
		size = buffer_size(text);
	if (stray >= size)
		stray = 0;
	end = begin + (int64_t)size;
	buffer_consume(text, stray);
	text_add(&summary, "Bytes %" PRId64 " to %" PRId64 " of %" PRId64 ".", begin + (int64_t)stray, end,
		 total);
	if (end < total) {
		text_add(&summary, " Go on with offset=%" PRId64 ".", end);
		json_object_set_new(fields, "next_offset", json_integer(end));
	}
	read_report(request, file, &summary, fields, size - stray);
}

static void read_report_lines(struct mcp_request *request, const json_t *file)
{
	const struct mcp_reading *reading = &request->reading;
	AUTO(buffer_clear) struct buffer summary = { 0 };
	const char *data = buffer_front(&reading->text);
	size_t size = buffer_size(&reading->text);
	const char *newline = memrchr(data, '\n', size);
	int64_t total = number_at(file, "size"), end;
	json_t *fields = json_object();

	if (reading->is_full)
		size = newline ? (size_t)(newline - data) + 1 : text_whole_size(data, size);
	end = reading->begin + (int64_t)size;
	if (size == 0) {
		text_add(&summary, total ? "The file ends before line %" PRId64 "." : "The file is empty.",
			 reading->first);
	} else if (reading->is_full && !newline) {
		text_add(&summary, "The first %zu bytes of line %" PRId64 ". Go on with offset=%" PRId64 ".",
			 size, reading->first, end);
		json_object_set_new(fields, "next_offset", json_integer(end));
	} else {
		text_add(&summary, "Lines %" PRId64 " to %" PRId64, reading->first,
			 reading->line - (data[size - 1] == '\n'));
		if (end < total) {
			text_add(&summary,
				 "; %" PRId64 " more bytes follow. Go on with start_line=%" PRId64 ".",
				 total - end, reading->line);
			json_object_set_new(fields, "next_line", json_integer(reading->line));
		} else {
			text_add(&summary, ", the end of the file.");
		}
	}
	read_report(request, file, &summary, fields, size);
}

static void read_window(struct mcp_request *request, int64_t offset, int64_t length);

static void read_on_window(struct mcp_request *request, const json_t *file, const struct fault *fault)
{
	struct mcp_reading *reading = &request->reading;
	int64_t total = number_at(file, "size");

	if (!fault && !reading->etag)
		reading->etag = strdup(string_at(file, "etag"));
	if (fault)
		request_fail(request, fault);
	else if (reading->is_broken || !reading->etag)
		request_say(request, "error", NULL, "Out of memory.");
	else if (reading->image_type)
		image_read(request, total);
	else if (reading_is_binary(reading))
		request_say(request, "ok", json_pack("{s:I, s:b}", "size", (json_int_t)total, "binary", true),
			    "A binary file of %" PRId64
			    " bytes, not shown. Look at it with bash: od, base64, or "
			    "iconv if it is UTF-16.",
			    total);
	else if (read_is_by_bytes(request))
		read_report_bytes(request, file);
	else if (reading_is_done(reading) || reading->position >= total ||
		 reading->position <= number_at(file, "offset"))
		read_report_lines(request, file);
	else if (reading->position >= SEEK_MAX && reading->line < reading->first)
		request_say(request, "limit", NULL,
			    "Limit reached: line %" PRId64 " is not in the file's first GiB. Use offset.",
			    reading->first);
	else
		read_window(request, reading->position, WINDOW_SIZE);
}

static void read_window(struct mcp_request *request, int64_t offset, int64_t length)
{
	request_call(request, "file.read",
		     json_pack("{s:O, s:I, s:I, s:s*}", "path", json_object_get(request->arguments, "path"),
			       "offset", (json_int_t)offset, "length", (json_int_t)length, "if_match",
			       request->reading.etag),
		     read_on_window);
}

void read_run(struct mcp_request *request)
{
	struct mcp_reading *reading = &request->reading;
	int64_t first = number_at(request->arguments, "start_line"),
		count = number_at(request->arguments, "line_count");
	int64_t length = number_at(request->arguments, "length");

	request->output = read_on_output;
	reading->line = 1;
	reading->first = first ? first : 1;
	reading->last = count ? reading->first + count - 1 : INT64_MAX;
	reading->room = length && length < EXCERPT_FILE_MAX ? (size_t)length : EXCERPT_FILE_MAX;
	if (!read_is_by_bytes(request))
		read_window(request, 0, 2 * (int64_t)EXCERPT_FILE_MAX);
	else if (first || count)
		request_say(request, "error", NULL, "Error: give a range of lines or of bytes, not both.");
	else
		read_window(request, number_at(request->arguments, "offset"), (int64_t)reading->room);
}
