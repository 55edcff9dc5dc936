/* The shell's quotes: '...', "...", $'...' and the text of a here-document. */
#include "sched/shell/shell-private.h"

void shell_read_single_quoted(struct shell_parser *p)
{
	size_t start = p->in.at - 1;
	char c;

	shell_push(p, 0, CELL_QUOTE);
	while ((c = shell_take_raw(p)) && c != '\'')
		shell_push(p, c, CELL_QUOTED);
	if (!c)
		shell_fail(p, start, "this ' is never closed");
}

static void read_expanding(struct shell_parser *p, enum shell_quoting quoting)
{
	const char *escaped = quoting == QUOTING_DOUBLE ? "$`\\\"" : "$`\\";
	char c;

	while ((c = shell_peek(p)) && (c != '"' || quoting != QUOTING_DOUBLE)) {
		if (shell_accept_expansion(p, quoting))
			continue;
		shell_take(p);
		if (c == '\\' && p->in.at < p->in.end && shell_is_one_of(p->in.text[p->in.at], escaped))
			c = shell_take_raw(p);
		shell_push(p, c, CELL_QUOTED);
	}
}

void shell_read_double_quoted(struct shell_parser *p)
{
	size_t start = p->in.at - 1;

	shell_enter(p);
	shell_push(p, 0, CELL_QUOTE);
	read_expanding(p, QUOTING_DOUBLE);
	if (!shell_accept(p, "\""))
		shell_fail(p, start, "this \" is never closed");
	shell_leave(p);
}

void shell_read_text(struct shell_parser *p)
{
	read_expanding(p, QUOTING_TEXT);
}

/* Takes up to limit digits, and returns whether there were any. */
static bool take_digits(const char **at, const char *end, unsigned base, size_t limit, uint32_t *value)
{
	const char *start = *at;

	for (*value = 0; *at < end && (size_t)(*at - start) < limit; ++*at) {
		char c = **at;
		unsigned digit = shell_is_digit(c)    ? c - '0'
				 : shell_is_letter(c) ? (c | 0x20) - 'a' + 10
						      : 99;

		if (digit >= base)
			break;
		*value = *value * base + digit;
	}
	return *at > start;
}

/* As in a UTF-8 locale. Bash drops what has more than 31 bits. */
static void push_code_point(struct shell_parser *p, uint32_t value)
{
	unsigned more = 1;

	if (value >> 31)
		return;
	if (value < 0x80) {
		shell_push(p, (char)value, CELL_QUOTED);
		return;
	}
	while (value >> (5 * more + 6))
		more++;
	shell_push(p, (char)((0xff80 >> more) | (value >> (6 * more))), CELL_QUOTED);
	while (more--)
		shell_push(p, (char)(0x80 | ((value >> (6 * more)) & 0x3f)), CELL_QUOTED);
}

/* Decodes what follows a backslash, and returns where it ends. */
static const char *push_escape(struct shell_parser *p, const char *at, const char *end)
{
	static const char letters[] = "abeEfnrtv\\'\"?", meanings[] = "\a\b\033\033\f\n\r\t\v\\'\"?";
	const char *letter = strchr(letters, *at), *next = at + 1;
	uint32_t value;

	if (letter) {
		value = (unsigned char)meanings[letter - letters];
	} else if (take_digits(&at, end, 8, 3, &value)) {
		next = at;
	} else if (*at == 'x' && next < end && *next == '{') {
		next++;
		take_digits(&next, end, 16, SIZE_MAX, &value);
		next += next < end && *next == '}';
	} else if ((*at == 'u' || *at == 'U') && take_digits(&next, end, 16, *at == 'u' ? 4 : 8, &value)) {
		push_code_point(p, value);
		return next;
	} else if (*at == 'c' && next < end) {
		value = *next == '?' ? 0x7f : *next & 0x1f;
		next += *next == '\\' && next + 1 < end && next[1] == '\\' ? 2 : 1;
	} else if (*at != 'x' || !take_digits(&next, end, 16, 2, &value)) {
		value = '\\';
		next = at;
	}
	shell_push(p, (char)value, CELL_QUOTED);
	return next;
}

void shell_read_ansi_quoted(struct shell_parser *p)
{
	size_t start = p->in.at, base;
	const char *at = p->in.text + start, *end;
	char c;

	while ((c = shell_take_raw(p)) && c != '\'')
		if (c == '\\')
			shell_take_raw(p);
	if (!c) {
		shell_fail(p, start - 1, "this ' is never closed");
		return;
	}
	shell_push(p, 0, CELL_QUOTE);
	base = p->cell_count;
	for (end = p->in.text + p->in.at - 1; at < end;) {
		if (*at == '\\' && at + 1 < end)
			at = push_escape(p, at + 1, end);
		else
			shell_push(p, *at++, CELL_QUOTED);
	}
	/* A NUL ends the string, though not the word. */
	while (base < p->cell_count && p->cells[base].c)
		base++;
	p->cell_count = base;
}

bool shell_accept_weak_quotes(struct shell_parser *p)
{
	struct shell_token token = { p->in.at, p->cell_count };
	bool ansi = shell_accept(p, "$'");
	const char *text;

	if (ansi)
		shell_read_ansi_quoted(p);
	else if (shell_accept(p, "'"))
		shell_read_single_quoted(p);
	else
		return false;
	text = shell_token_finish(p, token).text;
	/* Bash puts the decoded text back into the word, where it can change what its neighbours mean. */
	if (ansi && strpbrk(text, "$`\\\"'}"))
		shell_add_hazard(p, token.start, SHELL_HAZARD_PROMPT, NULL);
	shell_read_nested(p, shell_input_copied(p, token.start, text), shell_read_text);
	return true;
}
