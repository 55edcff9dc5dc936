/* How a diff reads. Standard output gets only the patch or its summary, and all else is a notice. */
#include <string.h>

#include "base/jsonx.h"
#include "tools/cli/commands.h"
#include "tools/client/print.h"

#define NOTICES_MAX 20
#define NAME_COLUMN_MAX 60
#define BAR_MAX 30

#define BOLD "\033[1m"
#define RED "\033[31m"
#define GREEN "\033[32m"
#define CYAN "\033[36m"
#define PLAIN "\033[m"

static bool wants_colour(void)
{
	const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM");

	return isatty(STDOUT_FILENO) && !(refusal && *refusal) &&
	       !(terminal && strcmp(terminal, "dumb") == 0);
}

/* Of the control characters, only tabs stay as they are. */
static void print_escaped(const char *text, size_t size)
{
	for (const char *end = text + size; text < end;) {
		const char *stop = memchr(text, '\t', end - text) ?: end;
		AUTO(free) char *safe = text_escape(text, stop - text, TEXT_WHOLE);

		printf("%s%s", safe ?: "?", stop < end ? "\t" : "");
		text = stop + 1;
	}
}

enum part {
	PART_HEADER,
	PART_HUNKS,
	PART_BINARY
};

static const char *line_colour(const char *line, enum part *part)
{
	if (strncmp(line, "diff --git ", 11) == 0)
		*part = PART_HEADER;
	else if (*part == PART_HEADER && strncmp(line, "@@", 2) == 0)
		*part = PART_HUNKS;
	else if (*part == PART_HEADER && strncmp(line, "GIT binary", 10) == 0)
		*part = PART_BINARY;
	if (*part != PART_HUNKS)
		return *part == PART_HEADER ? BOLD : NULL;
	if (*line == '@')
		return CYAN;
	return *line == '+' ? GREEN : *line == '-' ? RED : NULL;
}

static void print_for_terminal(const char *patch)
{
	bool has_colour = wants_colour();
	enum part part = PART_HEADER;

	for (const char *line = patch; *line; line += *line == '\n') {
		const char *colour = has_colour ? line_colour(line, &part) : NULL;
		size_t size = strcspn(line, "\n");

		fputs(colour ?: "", stdout);
		print_escaped(line, size);
		puts(colour ? PLAIN : "");
		line += size;
	}
}

/* Prints nothing unless is_shown. Returns its size in bytes. */
static int print_name(const json_t *file, bool is_shown)
{
	AUTO(free) char *old = json_object_get(file, "old_path") ? text_of_path(file, "old_path") : NULL;
	AUTO(free) char *new = text_of_path(file, "path");

	if (is_shown)
		return printf(" %s%s%s", old ?: "", old ? " => " : "", new ?: "?");
	return snprintf(NULL, 0, " %s%s%s", old ?: "", old ? " => " : "", new ?: "?");
}

static void print_bar(char mark, json_int_t lines, json_int_t most, const char *colour)
{
	json_int_t width = most > BAR_MAX ? (lines * BAR_MAX + most - 1) / most : lines;

	fputs(colour && width > 0 ? colour : "", stdout);
	for (json_int_t i = 0; i < width; i++)
		putchar(mark);
	fputs(colour && width > 0 ? PLAIN : "", stdout);
}

static json_int_t changed_lines(const json_t *file)
{
	return number_at(file, "insertions") + number_at(file, "deletions");
}

static void print_stat(const json_t *files, const json_t *totals)
{
	bool has_colour = wants_colour();
	json_int_t most = 0;
	const json_t *file;
	int column = 0;
	size_t i;

	json_array_foreach (files, i, file) {
		int width = print_name(file, false);

		column = width > column && width <= NAME_COLUMN_MAX ? width : column;
		most = changed_lines(file) > most ? changed_lines(file) : most;
	}
	json_array_foreach (files, i, file) {
		int width = print_name(file, true);

		printf("%*s | %-12s ", width < column ? column - width : 0, "", string_at(file, "status"));
		if (json_is_integer(json_object_get(file, "insertions")))
			printf("%*lld%s", snprintf(NULL, 0, "%lld", most), changed_lines(file),
			       changed_lines(file) > 0 ? " " : "");
		else
			fputs(string_or_null(file, "left_out") ?: "binary", stdout);
		print_bar('+', number_at(file, "insertions"), most, has_colour ? GREEN : NULL);
		print_bar('-', number_at(file, "deletions"), most, has_colour ? RED : NULL);
		putchar('\n');
	}
	if (number_at(totals, "files") > 0)
		printf(" %lld file%s changed, %lld insertion%s(+), %lld deletion%s(-)\n",
		       COUNTED(number_at(totals, "files")), COUNTED(number_at(totals, "insertions")),
		       COUNTED(number_at(totals, "deletions")));
}

static void note_left_out(const json_t *files, json_int_t count)
{
	json_int_t noted = 0;

	for (size_t i = 0; i < json_array_size(files) && noted < NOTICES_MAX; i++) {
		const json_t *file = json_array_get(files, i);
		AUTO(free) char *path = string_or_null(file, "left_out") ? text_of_path(file, "path") : NULL;

		if (!path)
			continue;
		print_notice("left out \"%s\": %s", path, string_at(file, "reason"));
		noted++;
	}
	if (count > noted)
		print_notice("left out %lld more file%s (list them with --json, or choose some with --path)",
			     COUNTED(count - noted));
}

void diff_print(const json_t *result)
{
	const json_t *files = json_object_get(result, "files"), *totals = json_object_get(result, "totals");
	json_int_t unlisted = number_at(totals, "files") - (json_int_t)json_array_size(files);
	AUTO(free) char *patch = NULL;

	if (jsonx_bytes_get(json_object_get(result, "patch"), &patch) < 0) {
		print_stat(files, totals);
		fflush(stdout);
		if (unlisted > 0)
			print_notice("%lld more file%s changed (choose some with --path)", COUNTED(unlisted));
		return;
	}
	if (isatty(STDOUT_FILENO))
		print_for_terminal(patch);
	else
		fputs(patch, stdout);
	fflush(stdout);
	note_left_out(files, number_at(totals, "left_out"));
}
