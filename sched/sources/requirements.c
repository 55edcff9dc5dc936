#include "sched/sources/requirements.h"

#include <iconv.h>
#include <stdint.h>
#include <string.h>

#define BLANKS " \t\x1f"

static const char *marked_encoding(const char *data, size_t size)
{
	if (size >= 4 && (!memcmp(data, "\xff\xfe\0\0", 4) || !memcmp(data, "\0\0\xfe\xff", 4)))
		return "UTF-32";
	if (size >= 2 && (!memcmp(data, "\xff\xfe", 2) || !memcmp(data, "\xfe\xff", 2)))
		return "UTF-16";
	return NULL;
}

/* out has room for twice the size. Returns the size written. */
static int convert(const char *encoding, const char *data, size_t size, char *out)
{
	iconv_t converter = iconv_open("UTF-8", encoding);
	char *in = (char *)data, *end = out;
	size_t room = 2 * size, result;

	if ((intptr_t)converter == -1)
		return -EILSEQ;
	result = iconv(converter, &in, &size, &end, &room);
	iconv_close(converter);
	return result == (size_t)-1 ? -EILSEQ : (int)(end - out);
}

/* A comment in the first two lines can tell pip to use any of Python's codecs. */
static bool declares_other_encoding(const char *text)
{
	for (int line = 0; line < 2 && *text; line++) {
		const char *end = strchrnul(text, '\n'), *at = text;

		while (*text == '#' && (at = memmem(at, (size_t)(end - at), "coding", 6))) {
			const char *name;

			at += 6;
			if (*at != ':' && *at != '=')
				continue;
			name = at + 1 + strspn(at + 1, BLANKS);
			if (strncasecmp(name, "utf-8", 5) != 0 && strncasecmp(name, "utf8", 4) != 0 &&
			    strncasecmp(name, "ascii", 5) != 0)
				return true;
		}
		text = end + (*end != 0);
	}
	return false;
}

int requirements_open(const char *data, size_t size, struct requirements *ret, struct fault *fault)
{
	const char *encoding = marked_encoding(data, size);
	int length = (int)size;

	if (size > REQUIREMENTS_SIZE_MAX)
		return fault_say(fault, -EFBIG, "it is over the limit of %zu bytes", REQUIREMENTS_SIZE_MAX);
	ret->next = ret->text = calloc(1, 2 * size + 1);
	ret->options = calloc(REQUIREMENTS_WORDS_MAX, sizeof(*ret->options));
	if (!ret->text || !ret->options)
		return fault_set(fault, -ENOMEM, "decode it");
	if (encoding)
		length = convert(encoding, data, size, ret->text);
	else
		memcpy(ret->text, data, size);
	if (length < 0 || strlen(ret->text) != (size_t)length)
		return fault_say(fault, -EILSEQ,
				 "it is neither UTF-8, nor UTF-16 or UTF-32 with a byte order mark");
	if (!strncmp(ret->text, "\xef\xbb\xbf", 3))
		ret->next += 3;
	else if (!encoding && declares_other_encoding(ret->text))
		return fault_say(fault, -EILSEQ, "it declares an encoding other than UTF-8");
	return 0;
}

void auto_requirements_clear(struct requirements *file)
{
	free(file->text);
	free(file->options);
}

/* The size of the line break at text, by Python's splitlines, or 0. */
static size_t break_size(const char *text)
{
	if (!strncmp(text, "\r\n", 2) || !strncmp(text, "\xc2\x85", 2))
		return 2;
	if (!strncmp(text, "\xe2\x80\xa8", 3) || !strncmp(text, "\xe2\x80\xa9", 3))
		return 3;
	return *text && strchr("\n\r\v\f\x1c\x1d\x1e", *text);
}

/* Joins in place. A comment line ends what it continues, and is never continued itself. */
static char *take_line(struct requirements *file)
{
	char *line = file->next, *end = line;
	bool continues = true;

	file->line = file->lines_read + 1;
	while (continues && *file->next) {
		char *start = file->next, *stop = start;
		bool is_comment = start[strspn(start, BLANKS)] == '#';

		while (*stop && !break_size(stop))
			stop++;
		file->next = stop + break_size(stop);
		file->lines_read++;
		if (is_comment)
			break;
		continues = stop > start && stop[-1] == '\\';
		while (continues && stop > start && stop[-1] == '\\')
			stop--;
		while (continues && start < stop && *start == '\\')
			start++;
		memmove(end, start, (size_t)(stop - start));
		end += stop - start;
	}
	*end = 0;
	return line;
}

static char *strip(char *line)
{
	char *end;

	line += strspn(line, BLANKS);
	for (end = line; *end && !(*end == '#' && (end == line || strchr(BLANKS, end[-1])));)
		end++;
	while (end > line && strchr(BLANKS, end[-1]))
		end--;
	*end = 0;
	return line;
}

/* Unquotes one word in place, as shlex does. Returns what follows it, or NULL if a quote is left open. */
static char *take_word(char *in)
{
	char *out = in, quote = 0;

	for (; *in && (quote || !strchr(" \t", *in)); in++) {
		if (*in == quote)
			quote = 0;
		else if (!quote && (*in == '"' || *in == '\''))
			quote = *in;
		else if (*in == '\\' && in[1] && (!quote || (quote == '"' && strchr("\"\\", in[1]))))
			*out++ = *++in;
		else
			*out++ = *in;
	}
	in += strspn(in, " \t");
	*out = 0;
	return quote ? NULL : in;
}

int requirements_next(struct requirements *file, struct fault *fault)
{
	char *line, *options;

	do {
		if (!*file->next)
			return 0;
		line = strip(take_line(file));
	} while (!*line);
	file->has_variable = strstr(line, "${");
	file->requirement = *line == '-' ? "" : line;
	file->option_count = 0;
	options = *line == '-' ? line : strstr(line, " -");
	if (options && options != line)
		*options++ = 0;
	while (options && *options) {
		if (file->option_count == REQUIREMENTS_WORDS_MAX)
			return fault_say(fault, -EINVAL, "the line has more than %d words",
					 REQUIREMENTS_WORDS_MAX);
		file->options[file->option_count++] = options;
		options = take_word(options);
		if (!options)
			return fault_say(fault, -EINVAL, "a quote is never closed");
	}
	return 1;
}
