/* The shell parser's input: characters, keywords, nesting, and going back. */
#include <stdio.h>

#include "sched/shell/shell-private.h"

char shell_peek(struct shell_parser *p)
{
	struct shell_input *in = &p->in;

	if (p->failed)
		return 0;
	while (in->at + 1 < in->end && in->text[in->at] == '\\' && in->text[in->at + 1] == '\n')
		in->at += 2;
	return in->at < in->end ? in->text[in->at] : 0;
}

char shell_take_raw(struct shell_parser *p)
{
	return !p->failed && p->in.at < p->in.end ? p->in.text[p->in.at++] : 0;
}

char shell_take(struct shell_parser *p)
{
	shell_peek(p);
	return shell_take_raw(p);
}

bool shell_accept(struct shell_parser *p, const char *text)
{
	size_t start;

	if (shell_peek(p) != *text)
		return false;
	for (start = p->in.at; *text; text++) {
		if (shell_take(p) != *text) {
			p->in.at = start;
			return false;
		}
	}
	return true;
}

static bool look_ahead(struct shell_parser *p, bool (*accept)(struct shell_parser *, const char *),
		       const char *text)
{
	size_t start;
	bool found;

	if (shell_peek(p) != *text)
		return false;
	start = p->in.at;
	found = accept(p, text);
	p->in.at = start;
	return found;
}

bool shell_at(struct shell_parser *p, const char *text)
{
	return look_ahead(p, shell_accept, text);
}

bool shell_at_word(struct shell_parser *p)
{
	return !shell_ends_word(shell_peek(p)) || shell_at(p, "<(") || shell_at(p, ">(");
}

bool shell_accept_keyword(struct shell_parser *p, const char *keyword)
{
	size_t start = p->in.at;

	if (!shell_accept(p, keyword))
		return false;
	if (!shell_at_word(p))
		return true;
	p->in.at = start;
	return false;
}

bool shell_at_keyword(struct shell_parser *p, const char *keyword)
{
	return look_ahead(p, shell_accept_keyword, keyword);
}

const char *shell_take_name(struct shell_parser *p)
{
	size_t start = p->in.at, size = 0;
	char *name;

	for (; shell_is_name(shell_peek(p)); size++)
		shell_take(p);
	if (!size)
		return NULL;
	name = shell_alloc(p, size + 1);
	p->in.at = start;
	for (size_t i = 0; i < size; i++)
		name[i] = shell_take(p);
	name[size] = 0;
	return name;
}

char shell_skip_blanks(struct shell_parser *p)
{
	while (shell_is_one_of(shell_peek(p), " \t"))
		shell_take(p);
	if (shell_peek(p) == '#')
		while (p->in.at < p->in.end && p->in.text[p->in.at] != '\n')
			p->in.at++;
	return shell_peek(p);
}

char shell_skip_lines(struct shell_parser *p)
{
	while (shell_skip_blanks(p) == '\n') {
		shell_take(p);
		shell_read_here_bodies(p);
	}
	return shell_peek(p);
}

void shell_fail_unexpected(struct shell_parser *p, const char *expected)
{
	char c = shell_peek(p), found[32], cause[128];
	const char *text = p->in.text + p->in.at;
	int size = 1;

	if (!c || c == '\n') {
		snprintf(found, sizeof(found), "end of %s", c ? "line" : "script");
	} else if (c < ' ' || c > '~') {
		snprintf(found, sizeof(found), "%s", c == '\r' ? "carriage return" : "character");
	} else {
		while (size < 20 && p->in.at + size < p->in.end && text[size] > ' ' && text[size] <= '~' &&
		       (shell_ends_word(c) ? text[size] == c : !shell_ends_word(text[size])))
			size++;
		snprintf(found, sizeof(found), "\"%.*s\"", size, text);
	}
	snprintf(cause, sizeof(cause), "unexpected %s, expected %s%s", found, expected,
		 !p->script->error.cause && memmem(p->in.text, p->in.end, "\r\n", 2) ? " (lines end in CRLF)"
										     : "");
	shell_fail(p, p->in.at, cause);
}

void shell_enter(struct shell_parser *p)
{
	_Static_assert(SHELL_DEPTH_MAX == 64, "the message names the limit");

	if (++p->depth > SHELL_DEPTH_MAX)
		shell_fail(p, p->in.at, "nested more than 64 deep");
}

void shell_leave(struct shell_parser *p)
{
	p->depth--;
}

struct shell_mark shell_mark(const struct shell_parser *p)
{
	return (struct shell_mark){
		.at = p->in.at,
		.commands = p->script->command_count,
		.functions = p->script->function_count,
		.variables = p->script->variable_count,
		.hazards = p->script->hazard_count,
		.cells = p->cell_count,
		.heres = p->here_count,
	};
}

void shell_rewind(struct shell_parser *p, struct shell_mark mark)
{
	size_t cost = p->in.at - mark.at;

	if (cost > p->reread_budget)
		shell_fail(p, mark.at, "too many (( or [ that could be read in two ways");
	if (p->failed)
		return;
	p->reread_budget -= cost;
	p->in.at = mark.at;
	p->script->command_count = mark.commands;
	p->script->function_count = mark.functions;
	p->script->variable_count = mark.variables;
	p->script->hazard_count = mark.hazards;
	p->cell_count = mark.cells;
	p->here_count = mark.heres;
}

struct shell_input shell_input_copied(const struct shell_parser *p, size_t start, const char *text)
{
	return (struct shell_input){
		.text = text, .end = strlen(text), .copied = true, .span = shell_span_from(p, start)
	};
}

void shell_read_nested(struct shell_parser *p, struct shell_input input, void (*read)(struct shell_parser *))
{
	struct shell_input outer = p->in;

	if (p->failed)
		return;
	p->in = input;
	p->in.first_here = p->here_count;
	shell_enter(p);
	read(p);
	shell_leave(p);
	p->here_count = p->in.first_here;
	p->in = outer;
	p->failed = false;
}
