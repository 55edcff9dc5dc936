/* The shell's [[ ... ]]. */
#include "sched/shell/shell-private.h"

struct operand {
	size_t start;
	struct shell_word word;
	const char *name; /* if it is one variable's value and nothing else */
	bool plain;
};

static void read_terms(struct shell_parser *p);

static struct operand read_operand(struct shell_parser *p, unsigned flags)
{
	struct shell_token token;
	struct operand operand;
	size_t parts = 0;

	shell_skip_blanks(p);
	if (shell_at_keyword(p, "]]"))
		shell_fail_unexpected(p, "an operand");
	p->last_name = NULL;
	token = shell_expect_token(p, flags, "an operand");
	for (size_t i = token.base; i < p->cell_count; i++)
		parts += p->cells[i].first || p->cells[i].kind == CELL_PLAIN ||
			 p->cells[i].kind == CELL_QUOTED;
	operand.start = token.start;
	operand.name = parts == 1 ? p->last_name : NULL;
	operand.plain = shell_token_is_plain(p, token);
	operand.word = shell_token_finish(p, token);
	return operand;
}

/* code is the part of a literal operand that bash evaluates, if any. */
static void evaluate(struct shell_parser *p, const struct operand *operand, enum shell_hazard_kind kind,
		     const char *code)
{
	if (operand->word.number)
		return;
	if (operand->word.computed || operand->word.tilde)
		shell_add_hazard(p, operand->start, kind, operand->name);
	else if (code)
		shell_read_nested(p, shell_input_copied(p, operand->start, code),
				  shell_read_whole_arithmetic);
}

static bool accept_any(struct shell_parser *p, const char *const *keywords)
{
	for (; *keywords; keywords++)
		if (shell_accept_keyword(p, *keywords))
			return true;
	return false;
}

static void read_comparison(struct shell_parser *p, const struct operand *left)
{
	static const char *const numeric[] = { "-eq", "-ne", "-lt", "-le", "-gt", "-ge", NULL };
	static const char *const matching[] = { "==", "=", "!=", NULL };
	static const char *const files[] = { "-nt", "-ot", "-ef", NULL };

	if (shell_skip_blanks(p) == '\n')
		shell_fail_unexpected(p, "an operator or \"]]\"");
	if (accept_any(p, numeric)) {
		struct operand right;

		evaluate(p, left, SHELL_HAZARD_ARITHMETIC, left->word.text);
		right = read_operand(p, 0);
		evaluate(p, &right, SHELL_HAZARD_ARITHMETIC, right.word.text);
	} else if (accept_any(p, matching)) {
		read_operand(p, WORD_PATTERN);
	} else if (shell_accept_keyword(p, "=~")) {
		read_operand(p, WORD_REGEX);
	} else if (accept_any(p, files) || shell_accept(p, "<") || shell_accept(p, ">")) {
		read_operand(p, 0);
	}
}

static void read_term(struct shell_parser *p)
{
	struct operand first;
	const char *text;

	do
		shell_skip_lines(p);
	while (shell_accept_keyword(p, "!"));
	if (shell_accept(p, "(")) {
		read_terms(p);
		if (!shell_accept(p, ")"))
			shell_fail_unexpected(p, "\")\"");
		return;
	}
	first = read_operand(p, 0);
	text = first.word.text;
	if (first.plain && text[0] == '-' && shell_is_one_of(text[1], "abcdefghknoprstuvwxzGLNORS") &&
	    !text[2]) {
		struct operand operand = read_operand(p, 0);

		if (text[1] == 'v')
			evaluate(p, &operand, SHELL_HAZARD_INDIRECT, strchr(operand.word.text, '['));
	} else {
		read_comparison(p, &first);
	}
}

static void read_terms(struct shell_parser *p)
{
	shell_enter(p);
	do {
		read_term(p);
		shell_skip_lines(p);
	} while (shell_accept(p, "&&") || shell_accept(p, "||"));
	shell_leave(p);
}

void shell_read_test(struct shell_parser *p)
{
	read_terms(p);
	if (!shell_accept_keyword(p, "]]"))
		shell_fail_unexpected(p, "\"]]\"");
}
