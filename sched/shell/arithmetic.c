/*
 * Shell arithmetic. Bash expands the text, removes its quotes and then evaluates it, along with the value of
 * each variable that it names. This finds the variables read and assigned, and leaves the grammar unchecked.
 */
#include "sched/shell/shell-private.h"

/* Stands in the expanded text for an expansion. */
#define VALUE '\001'

struct expression {
	const char *at;
	size_t start;
};

static const char *skip_spaces(const char *text)
{
	return text + strspn(text, " \t\n");
}

static bool is_step(const char *text)
{
	return (*text == '+' || *text == '-') && text[1] == *text;
}

static bool is_update(const char *text)
{
	return is_step(text) || (shell_is_one_of(*text, "+-*/%&|^") && text[1] == '=') ||
	       !strncmp(text, "<<=", 3) || !strncmp(text, ">>=", 3);
}

static void scan_operands(struct shell_parser *p, struct expression *e, bool in_subscript);

/* stepped: it follows ++ or --. */
static void scan_operand(struct shell_parser *p, struct expression *e, bool stepped)
{
	const char *first = e->at, *name, *next;
	bool number = shell_is_digit(*first), named = false, assigned;

	for (; shell_is_name(*e->at) || *e->at == VALUE || (number && shell_is_one_of(*e->at, "#@")); e->at++)
		named |= shell_is_letter(*e->at) || *e->at == '_';
	if (number || !named)
		return;
	if (memchr(first, VALUE, e->at - first)) {
		shell_add_hazard(p, e->start, SHELL_HAZARD_ARITHMETIC, NULL);
		return;
	}
	name = shell_copy(p, first, e->at - first);
	if (*e->at == '[') {
		e->at++;
		shell_enter(p);
		scan_operands(p, e, true);
		shell_leave(p);
	}
	next = skip_spaces(e->at);
	assigned = next[0] == '=' && next[1] != '=';
	if (assigned || stepped || is_update(next))
		shell_add_variable(p, e->start, name, true);
	if (!assigned || stepped)
		shell_add_hazard(p, e->start, SHELL_HAZARD_ARITHMETIC, name);
}

static void scan_operands(struct shell_parser *p, struct expression *e, bool in_subscript)
{
	bool stepped = false;

	while (!p->failed && *(e->at = skip_spaces(e->at))) {
		if (shell_is_name(*e->at) || *e->at == VALUE) {
			scan_operand(p, e, stepped);
			stepped = false;
		} else if (is_step(e->at)) {
			stepped = true;
			e->at += strspn(e->at, "+-");
		} else if (*e->at++ == ']' && in_subscript) {
			return;
		}
	}
}

/* Replaces each expansion among the cells from base with VALUE, and notes what it evaluates. */
static void replace_expansions(struct shell_parser *p, size_t base, size_t start)
{
	size_t kept = base, count = 0;

	for (size_t i = base; i < p->cell_count; i++)
		count += p->cells[i].first;
	for (size_t i = base; i < p->cell_count; i++) {
		struct shell_cell cell = p->cells[i];

		if (cell.first && !cell.number)
			shell_add_hazard(p, start, SHELL_HAZARD_ARITHMETIC, count == 1 ? p->last_name : NULL);
		if (cell.first)
			p->cells[kept++] = (struct shell_cell){ .c = VALUE };
		else if (cell.kind != CELL_EXPANSION)
			p->cells[kept++] = cell;
	}
	p->cell_count = kept;
}

static void read_part(struct shell_parser *p)
{
	size_t start = p->in.at, base = p->cell_count;

	if (!shell_accept_weak_quotes(p) && !shell_accept_expansion(p, QUOTING_TEXT)) {
		if (shell_is_one_of(shell_peek(p), "<>"))
			shell_push(p, shell_take(p), CELL_PLAIN);
		else
			shell_read_word_part(p);
	}
	replace_expansions(p, base, start);
}

void shell_read_arithmetic(struct shell_parser *p, const char *closers)
{
	struct shell_token token = { p->in.at, p->cell_count };
	struct expression expression = { .start = token.start };
	const char *pair = *closers == ')' ? "()" : *closers == ']' ? "[]" : "\0";
	size_t depth = 0;
	char c;

	shell_enter(p);
	while ((c = shell_peek(p)) && !(shell_is_one_of(c, closers) && (!depth || c != pair[1]))) {
		depth += c == pair[0];
		depth -= c == pair[1];
		read_part(p);
	}
	expression.at = shell_token_finish(p, token).text;
	/* A subscript is expanded again when it is evaluated, so a $ that was escaped still counts. */
	if (strchr(expression.at, '[') && strpbrk(expression.at, "$`"))
		shell_add_hazard(p, token.start, SHELL_HAZARD_ARITHMETIC, NULL);
	scan_operands(p, &expression, false);
	shell_leave(p);
}

void shell_read_whole_arithmetic(struct shell_parser *p)
{
	shell_read_arithmetic(p, "");
}

bool shell_accept_arithmetic(struct shell_parser *p)
{
	struct shell_mark mark = shell_mark(p);

	if (!shell_accept(p, "(("))
		return false;
	shell_read_arithmetic(p, ")");
	if (shell_accept(p, "))"))
		return true;
	if (!shell_peek(p))
		shell_fail(p, mark.at, "this (( is never closed");
	/* Bash reads such text again from a copy, but takes here-documents from what follows it. */
	if (memmem(p->in.text + mark.at, p->in.at - mark.at, "<<", 2))
		shell_complain(p, mark.at, "a here-document within (( that is not arithmetic: write ( (");
	shell_rewind(p, mark);
	return p->failed;
}
