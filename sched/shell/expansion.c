/* The shell's expansions: $x, ${...}, $(...), `...`, $((...)) and <(...). */
#include "sched/shell/shell-private.h"

#define SPECIAL_PARAMETERS "@*#?-$!"

void shell_push_expansion(struct shell_parser *p, size_t start, struct shell_expansion expansion, bool quoted)
{
	for (size_t i = start; i < p->in.at; i++) {
		struct shell_cell cell = {
			.c = p->in.text[i],
			.kind = CELL_EXPANSION,
			.computed = expansion.computed,
			.splits = !quoted || expansion.many,
			.number = expansion.number,
			.first = i == start,
		};

		SHELL_APPEND(p, p->cells, p->cell_count, cell);
	}
	p->last_name = expansion.name;
}

/* Bash ends a substitution that starts with ( by counting parentheses, even those that the grammar ignores.
 */
static bool may_hide_parentheses(const char *text, size_t size)
{
	for (size_t i = 1; i < size; i++)
		if (text[i] == '#' && shell_ends_word(text[i - 1]))
			return true;
	return memmem(text, size, "<<", 2) || memmem(text, size, "case", 4);
}

/* What follows $(, <( or >(. */
static void read_substitution(struct shell_parser *p, bool piped)
{
	struct shell_context context = p->context;
	struct shell_input outer = p->in;
	bool counted = shell_peek(p) == '(';

	p->context.subshell = true;
	p->context.piped |= piped;
	p->in.in_substitution = true;
	p->in.first_here = p->here_count;
	shell_read_list(p);
	if (counted && may_hide_parentheses(outer.text + outer.at, p->in.at - outer.at))
		shell_complain(
			p, outer.at,
			"a comment, case or here-document within (( that is not arithmetic: write ( (");
	if (p->here_count > p->in.first_here)
		shell_complain(p, p->in.at, "a here-document is still open at the end of its substitution");
	if (!shell_accept(p, ")"))
		shell_fail_unexpected(p, "\")\"");
	p->in.in_substitution = outer.in_substitution;
	p->in.first_here = outer.first_here;
	p->context = context;
}

static void read_backquotes(struct shell_parser *p, enum shell_quoting quoting)
{
	struct shell_token token = { p->in.at - 1, p->cell_count };
	struct shell_context context = p->context;
	char c;

	while ((c = shell_take(p)) && c != '`') {
		if (c == '\\') {
			c = shell_take_raw(p);
			if (!shell_is_one_of(c, quoting == QUOTING_DOUBLE ? "$`\\\"" : "$`\\"))
				shell_push(p, '\\', CELL_QUOTED);
		}
		shell_push(p, c, CELL_QUOTED);
	}
	if (!c)
		shell_fail(p, token.start, "this ` is never closed");
	p->context.subshell = true;
	shell_read_nested(p, shell_input_copied(p, token.start, shell_token_finish(p, token).text),
			  shell_read_script);
	p->context = context;
}

static const char *take_parameter(struct shell_parser *p, bool braced)
{
	char c = shell_peek(p);

	if (!shell_is_one_of(c, SPECIAL_PARAMETERS) && (braced || !shell_is_digit(c)))
		return shell_take_name(p);
	shell_take(p);
	return shell_copy(p, &c, 1);
}

/* Takes the # of ${#x} or the ! of ${!x}, but not that of ${#} or ${!:-x}. */
static char take_prefix(struct shell_parser *p)
{
	size_t start = p->in.at;
	char prefix = shell_take(p), c = shell_take(p), after = shell_peek(p);

	p->in.at = start;
	if (!shell_is_one_of(prefix, "#!"))
		return 0;
	if (shell_is_name(c) || (shell_is_one_of(c, SPECIAL_PARAMETERS) && after == '}') ||
	    (prefix == '!' && shell_is_one_of(c, "@*#?")))
		return shell_take(p);
	return 0;
}

/*
 * Within "${x:-...}" bash removes the inner double quotes before it expands the word. That joins "$"(a) into
 * a substitution, and changes what \" means within backquotes.
 */
static bool may_join_into_code(const struct shell_parser *p, struct shell_token token)
{
	const char *text = p->in.text + token.start;
	size_t size = p->in.at - token.start;
	bool dollar = false;

	for (size_t i = token.base; i < p->cell_count; i++) {
		struct shell_cell cell = p->cells[i];

		if (dollar && shell_is_one_of(cell.c, "({["))
			return true;
		if (cell.kind != CELL_QUOTE && cell.c != '\\')
			dollar = cell.kind != CELL_EXPANSION && cell.c == '$';
	}
	return memchr(text, '`', size) && memmem(text, size, "\\\"", 2);
}

/* Reads the word or pattern that ends ${...}. Returns whether it is only digits. */
static bool read_operand(struct shell_parser *p, bool quoted)
{
	struct shell_token token = { p->in.at, p->cell_count };
	bool digits = true;
	char c;

	while ((c = shell_peek(p)) && c != '}') {
		digits &= shell_is_digit(c);
		if (quoted && (shell_accept_weak_quotes(p) || shell_accept_expansion(p, QUOTING_TEXT)))
			continue;
		shell_read_word_part(p);
	}
	if (quoted && may_join_into_code(p, token))
		shell_add_hazard(p, token.start, SHELL_HAZARD_PROMPT, NULL);
	return digits;
}

/* Reads from after the parameter to the closing brace. Returns whether it gives the value, or else a number.
 */
static bool read_operation(struct shell_parser *p, size_t start, const char *name, bool quoted)
{
	bool colon = shell_accept(p, ":"), digits;
	char c = shell_peek(p);

	if (shell_is_one_of(c, "-=+?")) {
		shell_take(p);
		digits = read_operand(p, quoted);
		if (c == '=' && name)
			shell_add_variable(p, start, name, digits);
		else if (c == '=')
			shell_add_hazard(p, start, SHELL_HAZARD_INDIRECT, NULL);
		return digits;
	}
	if (colon) {
		shell_read_arithmetic(p, "}");
		return false;
	}
	if (shell_accept(p, "@P"))
		shell_add_hazard(p, start, SHELL_HAZARD_PROMPT, name);
	else if (!shell_is_one_of(c, "}#%/^,~@"))
		shell_complain(p, start, "bad substitution");
	read_operand(p, false);
	return c == '}';
}

/* What follows ${. */
static struct shell_expansion read_parameter(struct shell_parser *p, size_t start, bool quoted)
{
	struct shell_expansion expansion = { .computed = SHELL_PARAMETER };
	size_t base = p->cell_count;
	char prefix = take_prefix(p);
	const char *name = take_parameter(p, true);
	bool lists_names = prefix == '!' && (shell_at(p, "[@]}") || shell_at(p, "[*]}") ||
					     shell_at(p, "@}") || shell_accept(p, "*"));

	if (!name)
		shell_complain(p, start, "bad substitution");
	if (shell_accept(p, "[")) {
		shell_read_arithmetic(p, "]}");
		if (!shell_accept(p, "]"))
			shell_complain(p, start, "bad substitution");
	}
	if (read_operation(p, start, prefix ? NULL : name, quoted) && name) {
		expansion.number = prefix == '#' || (!prefix && shell_is_one_of(*name, "#?$!"));
		expansion.name = prefix ? NULL : name;
	}
	if (!shell_accept(p, "}"))
		shell_fail(p, start, "this ${ is never closed");
	if (prefix == '!' && !lists_names)
		shell_add_hazard(p, start, SHELL_HAZARD_INDIRECT, name);
	expansion.many =
		prefix == '!' || (prefix != '#' && memchr(p->in.text + start, '@', p->in.at - start));
	p->cell_count = base;
	return expansion;
}

/* What follows $. Nothing is computed if the $ stands for itself. */
static struct shell_expansion read_dollar(struct shell_parser *p, size_t start, bool quoted)
{
	const struct shell_expansion arithmetic = { .computed = SHELL_ARITHMETIC, .number = true };
	const char *name;

	if (shell_accept_arithmetic(p))
		return arithmetic;
	if (shell_accept(p, "(")) {
		read_substitution(p, false);
		return (struct shell_expansion){ .computed = SHELL_SUBSTITUTION };
	}
	if (shell_accept(p, "[")) {
		shell_read_arithmetic(p, "]");
		if (!shell_accept(p, "]"))
			shell_fail(p, start, "this $[ is never closed");
		return arithmetic;
	}
	if (shell_accept(p, "{")) {
		struct shell_expansion expansion;

		shell_enter(p);
		expansion = read_parameter(p, start, quoted);
		shell_leave(p);
		return expansion;
	}
	name = take_parameter(p, false);
	if (!name)
		return (struct shell_expansion){ 0 };
	return (struct shell_expansion){ SHELL_PARAMETER, shell_is_one_of(*name, "#?$!"), *name == '@',
					 name };
}

bool shell_accept_expansion(struct shell_parser *p, enum shell_quoting quoting)
{
	struct shell_expansion expansion = { 0 };
	bool quoted = quoting != QUOTING_NONE;
	char c = shell_peek(p);
	size_t start = p->in.at;

	if (shell_accept(p, "$")) {
		expansion = read_dollar(p, start, quoted);
	} else if (shell_accept(p, "`")) {
		read_backquotes(p, quoting);
		expansion.computed = SHELL_SUBSTITUTION;
	} else if (!quoted && (shell_accept(p, "<(") || shell_accept(p, ">("))) {
		read_substitution(p, c == '>');
		expansion.computed = SHELL_PROCESS;
		quoted = true;
	}
	if (expansion.computed)
		shell_push_expansion(p, start, expansion, quoted);
	else
		p->in.at = start;
	return expansion.computed;
}

void shell_read_word_part(struct shell_parser *p)
{
	if (shell_accept(p, "'")) {
		shell_read_single_quoted(p);
	} else if (shell_accept(p, "\"")) {
		shell_read_double_quoted(p);
	} else if (shell_accept(p, "$'")) {
		shell_read_ansi_quoted(p);
	} else if (shell_accept(p, "$\"")) {
		/* A message catalogue may replace the text. */
		shell_push(p, 0, CELL_QUOTE);
		p->cells[p->cell_count - 1].computed = SHELL_PARAMETER;
		shell_read_double_quoted(p);
	} else if (shell_accept(p, "\\")) {
		char c = shell_take_raw(p);

		shell_push(p, c ? c : '\\', CELL_QUOTED);
	} else if (!shell_accept_expansion(p, QUOTING_NONE)) {
		shell_push(p, shell_take(p), CELL_PLAIN);
	}
}
