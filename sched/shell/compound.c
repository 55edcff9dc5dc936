/* The shell's compound commands, and the bodies of functions. */
#include <stdio.h>

#include "sched/shell/shell-private.h"

static void expect(struct shell_parser *p, const char *text)
{
	char quoted[16];

	if (*text == ')' ? shell_accept(p, text) : shell_accept_keyword(p, text))
		return;
	snprintf(quoted, sizeof(quoted), "\"%s\"", text);
	shell_fail_unexpected(p, quoted);
}

static void read_commands(struct shell_parser *p)
{
	if (!shell_read_list(p))
		shell_fail_unexpected(p, "a command");
}

static void read_until(struct shell_parser *p, const char *closer)
{
	read_commands(p);
	expect(p, closer);
}

static void read_group(struct shell_parser *p)
{
	read_until(p, "}");
}

static void read_if(struct shell_parser *p)
{
	p->context.conditional = true;
	do {
		read_until(p, "then");
		read_commands(p);
	} while (shell_accept_keyword(p, "elif"));
	if (shell_accept_keyword(p, "else"))
		read_commands(p);
	expect(p, "fi");
}

static void read_while(struct shell_parser *p)
{
	p->context.conditional = p->context.repeated = true;
	read_until(p, "do");
	read_until(p, "done");
}

static void read_loop_body(struct shell_parser *p)
{
	p->context.conditional = p->context.repeated = true;
	if (shell_skip_blanks(p) == ';')
		shell_take(p);
	shell_skip_lines(p);
	if (shell_accept_keyword(p, "{")) {
		read_group(p);
	} else {
		expect(p, "do");
		read_until(p, "done");
	}
}

/* Reads "name in words", and returns the variable's place in the list. */
static size_t read_loop_variable(struct shell_parser *p)
{
	struct shell_token token = shell_expect_token(p, 0, "a variable's name");
	size_t index = p->script->variable_count, count = 0;
	struct shell_word *words = NULL;
	bool numbers = true;

	shell_add_variable(p, token.start, shell_token_finish(p, token).text, false);
	shell_skip_lines(p);
	if (!shell_accept_keyword(p, "in"))
		return index;
	while (shell_skip_blanks(p) && shell_at_word(p))
		shell_expand_braces(p, shell_read_token(p, 0), &words, &count);
	for (size_t i = 0; i < count; i++)
		numbers &= words[i].number;
	p->script->variables[index].number = numbers;
	return index;
}

static void read_for(struct shell_parser *p)
{
	shell_skip_blanks(p);
	if (!shell_accept_arithmetic(p))
		read_loop_variable(p);
	read_loop_body(p);
}

static void read_select(struct shell_parser *p)
{
	size_t start = p->in.at, index = read_loop_variable(p);

	p->script->variables[index].number = false;
	shell_add_variable(p, start, "REPLY", false);
	read_loop_body(p);
}

static void skip_word(struct shell_parser *p, const char *expected)
{
	p->cell_count = shell_expect_token(p, 0, expected).base;
}

static void read_case(struct shell_parser *p)
{
	skip_word(p, "a word");
	shell_skip_lines(p);
	expect(p, "in");
	p->context.conditional = true;
	while (shell_skip_lines(p) && !shell_at_keyword(p, "esac")) {
		shell_accept(p, "(");
		do {
			skip_word(p, "a pattern");
			shell_skip_blanks(p);
		} while (shell_accept(p, "|"));
		expect(p, ")");
		shell_read_list(p);
		if (!shell_accept(p, ";;&") && !shell_accept(p, ";;") && !shell_accept(p, ";&"))
			break;
	}
	expect(p, "esac");
}

static const struct compound {
	const char *keyword;
	void (*read)(struct shell_parser *p);
} compounds[] = {
	{ "{", read_group }, { "if", read_if },         { "while", read_while }, { "until", read_while },
	{ "for", read_for }, { "select", read_select }, { "case", read_case },   { "[[", shell_read_test },
};

static const struct compound *find_compound(struct shell_parser *p)
{
	for (size_t i = 0; i < COUNT_OF(compounds); i++)
		if (shell_at_keyword(p, compounds[i].keyword))
			return &compounds[i];
	return NULL;
}

bool shell_at_compound(struct shell_parser *p)
{
	return shell_peek(p) == '(' || find_compound(p);
}

bool shell_accept_compound(struct shell_parser *p)
{
	const struct compound *compound = find_compound(p);
	struct shell_context context = p->context;

	if (compound) {
		shell_accept(p, compound->keyword);
		compound->read(p);
	} else if (!shell_accept_arithmetic(p)) {
		if (!shell_accept(p, "("))
			return false;
		p->context.subshell = true;
		read_until(p, ")");
	}
	p->context = context;
	shell_read_trailing_redirections(p);
	return true;
}

void shell_read_function_body(struct shell_parser *p, size_t start, const char *name)
{
	struct shell_context context = p->context;
	struct shell_function function = { .name = name,
					   .certain = !context.subshell && !context.conditional };

	p->context.conditional = p->context.repeated = true;
	shell_skip_lines(p);
	if (!shell_accept_compound(p))
		shell_fail_unexpected(p, "the function's body");
	p->context = context;
	function.span = shell_span_from(p, start);
	if (name && !p->failed)
		SHELL_APPEND(p, p->script->functions, p->script->function_count, function);
}
