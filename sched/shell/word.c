/* Shell words: where they end, what they say after quote removal, and assignments. */
#include "sched/shell/shell-private.h"

void shell_push(struct shell_parser *p, char c, enum shell_cell_kind kind)
{
	SHELL_APPEND(p, p->cells, p->cell_count, ((struct shell_cell){ .c = c, .kind = kind }));
}

/* The length of a leading name=, name+= or name[...]=, or 0. */
static size_t assigning_length(const struct shell_cell *cells, size_t count)
{
	size_t i = 0, depth = 0;

	while (i < count && cells[i].kind == CELL_PLAIN && shell_is_name(cells[i].c))
		i++;
	if (!i || shell_is_digit(cells[0].c))
		return 0;
	if (i < count && shell_cell_is(cells[i], '[')) {
		do {
			depth += shell_cell_is(cells[i], '[');
			depth -= shell_cell_is(cells[i], ']');
		} while (++i < count && depth);
	}
	if (i < count && shell_cell_is(cells[i], '+'))
		i++;
	return i < count && shell_cell_is(cells[i], '=') ? i + 1 : 0;
}

static bool has_glob(const struct shell_cell *cells, size_t count)
{
	bool bracket = false;

	for (size_t i = 0; i < count; i++) {
		if (cells[i].kind == CELL_PLAIN && shell_is_one_of(cells[i].c, bracket ? "*?]" : "*?"))
			return true;
		bracket |= shell_cell_is(cells[i], '[');
	}
	return false;
}

/* value is where an assignment's value starts. */
static bool has_tilde(const struct shell_cell *cells, size_t count, size_t value)
{
	for (size_t i = value; i < count; i++)
		if (shell_cell_is(cells[i], '~') && (i == value || shell_cell_is(cells[i - 1], ':')))
			return true;
	return false;
}

static bool is_number(const struct shell_cell *cells, size_t count)
{
	size_t digits = 0, expansions = 0, signs = 0;

	for (size_t i = 0; i < count; i++) {
		if (cells[i].kind == CELL_QUOTE)
			continue;
		if (cells[i].number)
			expansions += cells[i].first;
		else if (cells[i].kind != CELL_EXPANSION && shell_is_digit(cells[i].c))
			digits++;
		else if (cells[i].c != '-' || digits || expansions || signs++)
			return false;
	}
	return digits ? !expansions : expansions == 1;
}

struct shell_word shell_word_make(struct shell_parser *p, const struct shell_cell *cells, size_t count,
				  size_t start)
{
	size_t size = 0, value = assigning_length(cells, count);
	char *text = shell_alloc(p, count + 1);
	struct shell_word word = {
		.span = shell_span_from(p, start),
		.text = text,
		.glob = has_glob(cells, count),
		.tilde = value ? has_tilde(cells, count, value) : count && shell_cell_is(cells[0], '~'),
		.number = is_number(cells, count),
		.assignment = value > 0,
	};

	for (size_t i = 0; i < count; i++) {
		word.computed |= cells[i].computed;
		word.splits |= cells[i].splits;
		if (cells[i].kind != CELL_QUOTE)
			text[size++] = cells[i].c;
		if (!word.computed)
			word.known = size;
	}
	text[size] = 0;
	return word;
}

struct shell_word shell_token_finish(struct shell_parser *p, struct shell_token token)
{
	size_t count = p->cell_count - token.base;
	const struct shell_cell *cells = count ? p->cells + token.base : NULL;
	struct shell_word word = shell_word_make(p, cells, count, token.start);

	word.tilde |= has_tilde(cells, count, 0);
	word.glob = word.splits = false;
	p->cell_count = token.base;
	return word;
}

bool shell_token_is_plain(const struct shell_parser *p, struct shell_token token)
{
	for (size_t i = token.base; i < p->cell_count; i++)
		if (p->cells[i].kind != CELL_PLAIN)
			return false;
	return true;
}

bool shell_accept_assigning(struct shell_parser *p, struct shell_assignment *assignment, unsigned *flags)
{
	struct shell_mark mark = shell_mark(p);

	assignment->element = shell_accept(p, "[");
	if (assignment->element) {
		shell_read_arithmetic(p, "]");
		if (!shell_accept(p, "]"))
			shell_fail(p, mark.at, "this [ is never closed");
		*flags |= WORD_SUBSCRIPT;
	}
	assignment->append = shell_accept(p, "+=");
	if (assignment->append || shell_accept(p, "="))
		return true;
	shell_rewind(p, mark);
	return false;
}

static void read_array(struct shell_parser *p)
{
	size_t start = p->in.at;

	shell_take(p);
	shell_enter(p);
	while (shell_skip_lines(p) && shell_at_word(p)) {
		struct shell_assignment element;
		struct shell_word *words = NULL;
		size_t count = 0;
		unsigned flags = 0;

		if (shell_peek(p) == '[' && shell_accept_assigning(p, &element, &flags))
			flags = 0;
		/* The words aren't kept, but their braces may be a hazard. */
		shell_expand_braces(p, shell_read_token(p, flags), &words, &count);
	}
	if (!shell_accept(p, ")"))
		shell_fail_unexpected(p, "\")\"");
	shell_leave(p);
	shell_push_expansion(p, start, (struct shell_expansion){ .computed = SHELL_ARRAY }, true);
}

/* Reads from open to the matching close, with blanks and operators as part of the word. */
static void read_group(struct shell_parser *p, char open, char close)
{
	size_t start = p->in.at, depth = 0;

	do {
		char c = shell_peek(p);

		if (!c) {
			shell_fail(p, start,
				   open == '[' ? "this [ is never closed" : "this ( is never closed");
			return;
		}
		depth += c == open;
		depth -= c == close;
		shell_read_word_part(p);
	} while (depth);
}

static bool array_may_start(const struct shell_parser *p, struct shell_token token, unsigned flags)
{
	size_t count = p->cell_count - token.base;

	if (!count)
		return flags & WORD_VALUE;
	return (flags & WORD_ARRAY) && assigning_length(p->cells + token.base, count) == count;
}

static bool pattern_may_start(const struct shell_parser *p, struct shell_token token, unsigned flags)
{
	if (flags & WORD_REGEX)
		return true;
	return (flags & WORD_PATTERN) && p->cell_count > token.base &&
	       p->cells[p->cell_count - 1].kind != CELL_QUOTED &&
	       shell_is_one_of(p->cells[p->cell_count - 1].c, "?*+@!");
}

struct shell_token shell_read_token(struct shell_parser *p, unsigned flags)
{
	struct shell_token token = { p->in.at, p->cell_count };

	for (;;) {
		char c = shell_peek(p);

		if (c == '[' && (flags & WORD_SUBSCRIPT)) {
			read_group(p, '[', ']');
			flags &= ~WORD_SUBSCRIPT;
		} else if (c == '(' && array_may_start(p, token, flags)) {
			read_array(p);
		} else if (c == '(' && pattern_may_start(p, token, flags)) {
			read_group(p, '(', ')');
		} else if (shell_at_word(p) || (c == '|' && (flags & WORD_REGEX))) {
			shell_read_word_part(p);
		} else {
			return token;
		}
	}
}

struct shell_token shell_expect_token(struct shell_parser *p, unsigned flags, const char *expected)
{
	struct shell_token token;

	shell_skip_blanks(p);
	token = shell_read_token(p, flags);
	if (p->cell_count == token.base)
		shell_fail_unexpected(p, expected);
	return token;
}
