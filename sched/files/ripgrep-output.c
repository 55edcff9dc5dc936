/*
 * Standard output has "PATH\0LINE:COLUMN:TEXT\n" for a match, and "PATH\0LINE-TEXT\n" for a line beside one.
 * With --json it would have each line whole, and again for every match in it.
 */
#include "sched/files/ripgrep-output.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/utf8.h"

#define TEXT_LEAD 100 /* before a match that is far into its line */
#define NUMBER_MAX (INT64_C(1) << 56)

static const char *prefix_skip(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : text;
}

static char *text_find_last(char *text, const char *part)
{
	char *last = NULL;

	for (; (text = strstr(text, part)); text++)
		last = text;
	return last;
}

static void item_give(struct ripgrep_output *output, struct ripgrep_item item)
{
	item.path = prefix_skip(item.path ?: "", "./");
	output->take(output->data, &item);
}

/* Standard output */

static int64_t window_start(const struct ripgrep_output *output)
{
	return MAX(output->column - 1 - TEXT_LEAD, 0);
}

static void line_give(struct ripgrep_output *output)
{
	int64_t from = output->text_size > RIPGREP_TEXT_MAX ? window_start(output) : 0;
	const char *text = from > 0 ? output->window : output->head;
	size_t size = MIN(MAX(output->text_size - from, 0), RIPGREP_TEXT_MAX + 2), start = 0, end;

	if (size > 0 && size <= RIPGREP_TEXT_MAX + 1 && text[size - 1] == '\r')
		size--;
	end = MIN(size, RIPGREP_TEXT_MAX);
	while (from > 0 && start < MIN(end, 3) && byte_continues(text[start]))
		start++;
	for (int i = 0; i < 3 && end < size && end > start && byte_continues(text[end]); i++)
		end--;
	item_give(output, (struct ripgrep_item){ .kind = output->column ? RIPGREP_MATCH : RIPGREP_CONTEXT,
						 .path = output->path,
						 .line = output->line,
						 .text = text + start,
						 .text_size = end - start });
}

static void text_take(struct ripgrep_output *output, char byte)
{
	int64_t in_window = output->text_size - window_start(output);

	if (byte == '\n') {
		line_give(output);
		output->state = AT_PATH;
		return;
	}
	if (output->text_size < (int64_t)sizeof(output->head))
		output->head[output->text_size] = byte;
	if (in_window >= 0 && in_window < (int64_t)sizeof(output->window))
		output->window[in_window] = byte;
	output->text_size++;
}

static void number_take(struct ripgrep_output *output, char byte)
{
	int64_t *number = output->state == AT_LINE ? &output->line : &output->column;

	if (byte >= '0' && byte <= '9')
		*number = MIN(*number * 10 + (byte - '0'), NUMBER_MAX);
	else
		output->state = output->state == AT_LINE && byte == ':' ? AT_COLUMN : AT_TEXT;
}

/* The note about a binary file is a line without a NUL. Any other line feed is part of a name. */
static void path_take(struct ripgrep_output *output, char byte)
{
	char *note;

	output->path[output->path_size] = 0;
	note = byte == '\n' ? text_find_last(output->path, ": binary file matches (") : NULL;
	if (note && !output->lists_files) {
		*note = 0;
		item_give(output, (struct ripgrep_item){ .kind = RIPGREP_BINARY, .path = output->path });
	} else if (byte) {
		output->path[output->path_size] = byte;
		output->path_size += output->path_size < sizeof(output->path) - 1;
		return;
	} else if (output->lists_files) {
		item_give(output, (struct ripgrep_item){ .kind = RIPGREP_FILE, .path = output->path });
	} else {
		output->state = AT_LINE;
		output->line = output->column = output->text_size = 0;
	}
	output->path_size = 0;
}

/* Standard error */

/* "ignoring PATH: WHY", where a line feed in the path may have cut off the rest. */
static void debug_give(struct ripgrep_output *output, char *line)
{
	char *path = strstr(line, ": ignoring ./"), *why, *rest;
	enum ripgrep_kind kind = RIPGREP_IGNORED;

	if (!path)
		return;
	path += strlen(": ignoring ");
	if ((why = strstr(path, ": Ignore(IgnoreMatch("))) {
		if (strstr(why, "IgnoreMatch(Types("))
			return;
	} else if ((why = strstr(path, ": failed to pass "))) {
		kind = RIPGREP_SPECIAL;
	} else if ((why = text_find_last(path, ": ")) && strtoll(why + 2, &rest, 10) > 0 &&
		   strcmp(rest, " bytes") == 0) {
		kind = RIPGREP_LARGE;
	}
	if (why)
		*why = 0;
	item_give(output, (struct ripgrep_item){ .kind = kind, .path = path });
}

/* "PATH: WHAT". */
static void error_give(struct ripgrep_output *output, char *line)
{
	char *number = text_find_last(line, " (os error "), *end = strstr(line, ": PCRE2: ");
	long error = number ? strtol(number + strlen(" (os error "), NULL, 10) : 0;
	struct ripgrep_item item = { .kind = RIPGREP_UNREADABLE, .path = line };

	if (end) {
		item.kind = RIPGREP_PATTERN_FAILED;
	} else if (error == ENOENT || error == ESTALE || error == ENOTDIR || error == EISDIR) {
		item.kind = RIPGREP_GONE;
	} else if (error == EIO || error == ENOTCONN || error == ECONNABORTED || error == EMFILE) {
		item.kind = RIPGREP_FAILED;
		item.error = (int)-error;
	}
	end = end ?: strstr(line, ": IO error for operation on ") ?: text_find_last(line, ": ");
	if (end)
		*end = 0;
	item_give(output, item);
}

static void message_take(struct ripgrep_output *output, char byte)
{
	char *line = output->message;

	if (byte != '\n') {
		line[output->message_size] = byte;
		output->message_size += output->message_size < sizeof(output->message) - 1;
		return;
	}
	line[output->message_size] = 0;
	output->message_size = 0;
	line += prefix_skip(line, "rg: ") - line;
	if (prefix_skip(line, "DEBUG|") != line)
		debug_give(output, line);
	else if (prefix_skip(line, "./") != line)
		error_give(output, line);
	else
		item_give(output, (struct ripgrep_item){
					  .kind = RIPGREP_MESSAGE, .text = line, .text_size = strlen(line) });
}

void ripgrep_output_add(struct ripgrep_output *output, int stream, const char *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		if (stream == 1)
			message_take(output, bytes[i]);
		else if (output->state == AT_PATH)
			path_take(output, bytes[i]);
		else if (output->state == AT_TEXT)
			text_take(output, bytes[i]);
		else
			number_take(output, bytes[i]);
	}
}
