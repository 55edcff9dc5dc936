/* Brace expansion. A word is left computed if it makes too much, or takes one of bash's odder paths. */
#include <stdio.h>

#include "sched/shell/shell-private.h"

/* What a word costs of the budget, besides its characters. */
#define WORD_COST 64

/* Cells still to expand, and what follows them. */
struct piece {
	size_t start, end;
	const struct piece *next;
};

struct expander {
	struct shell_parser *p;
	struct shell_token token;
	size_t end; /* of the token's cells; the word being made lies above them */
	struct shell_word **words;
	size_t *count, made;
	unsigned depth;
	bool gave_up;
};

struct sequence {
	long first, last, step;
	int width;
	bool letters;
};

static void expand(struct expander *e, struct piece piece);

static bool spend(struct expander *e, size_t cost)
{
	if (cost > e->p->brace_budget)
		e->gave_up = true;
	else
		e->p->brace_budget -= cost;
	return !e->gave_up;
}

static bool is_at(const struct expander *e, size_t i, size_t end, char c)
{
	return i < end && shell_cell_is(e->p->cells[i], c);
}

static bool is_dots(const struct expander *e, size_t i, size_t end)
{
	return is_at(e, i, end, '.') && is_at(e, i + 1, end, '.');
}

/* Finds the next comma outside inner braces, or the } that follows such a comma or "..". */
static size_t find_outer(struct expander *e, size_t i, size_t end, char wanted)
{
	bool ready = wanted == ',';

	for (size_t depth = 0; i < end && spend(e, 1); i++) {
		if (!depth && ready && is_at(e, i, end, wanted))
			return i;
		if (is_at(e, i, end, '{'))
			depth++;
		else if (depth)
			depth -= is_at(e, i, end, '}');
		else
			ready |= is_at(e, i, end, ',') || (is_dots(e, i, end) && !is_at(e, i + 2, end, '}'));
	}
	return end;
}

static void push_cells(struct expander *e, size_t start, size_t end)
{
	if (spend(e, end - start))
		for (size_t i = start; i < end; i++)
			SHELL_APPEND(e->p, e->p->cells, e->p->cell_count, e->p->cells[i]);
}

static void emit(struct expander *e)
{
	struct shell_parser *p = e->p;
	size_t count = p->cell_count - e->end;

	e->gave_up |= ++e->made > SHELL_BRACE_WORDS_MAX;
	if (spend(e, WORD_COST + count) && count)
		SHELL_APPEND(p, *e->words, *e->count,
			     shell_word_make(p, p->cells + e->end, count, e->token.start));
}

static bool take_number(const char **at, long *value, int *width)
{
	const char *start = *at, *digits = start + shell_is_one_of(*start, "+-");
	size_t count = strspn(digits, "0123456789");

	if (!count || count > 9)
		return false;
	*value = strtol(start, NULL, 10);
	*at = digits + count;
	if (*digits == '0' && count > 1 && *start != '+')
		*width = 1;
	return true;
}

static bool sequence_parse(const char *text, struct sequence *s)
{
	const char *at = text, *second;
	int ignored;

	*s = (struct sequence){ .step = 1 };
	if (shell_is_letter(at[0]) && !strncmp(at + 1, "..", 2) && shell_is_letter(at[3])) {
		*s = (struct sequence){ at[0], at[3], 1, 0, true };
		at += 4;
	} else {
		if (!take_number(&at, &s->first, &s->width) || strncmp(at, "..", 2) != 0)
			return false;
		second = at += 2;
		if (!take_number(&at, &s->last, &s->width))
			return false;
		if (s->width)
			s->width = at - second > second - 2 - text ? at - second : second - 2 - text;
	}
	if (!strncmp(at, "..", 2)) {
		at += 2;
		if (!take_number(&at, &s->step, &ignored))
			return false;
	}
	s->step = s->step ? labs(s->step) : 1;
	return !*at;
}

static void expand_sequence(struct expander *e, size_t start, size_t end, struct piece rest)
{
	struct shell_parser *p = e->p;
	size_t base = p->cell_count;
	struct sequence s;
	char text[40] = "";

	for (size_t i = start; i < end && end - start < sizeof(text); i++)
		text[i - start] = p->cells[i].kind == CELL_PLAIN ? p->cells[i].c : '?';
	if (!sequence_parse(text, &s)) {
		e->gave_up = true;
		return;
	}
	for (long done = 0; done <= labs(s.last - s.first) && !e->gave_up; done += s.step) {
		long value = s.first < s.last ? s.first + done : s.first - done;

		if (s.letters)
			snprintf(text, sizeof(text), "%c", (int)value);
		else
			snprintf(text, sizeof(text), "%0*ld", s.width, value);
		for (const char *c = text; *c; c++)
			shell_push(p, *c, CELL_PLAIN);
		expand(e, rest);
		p->cell_count = base;
	}
}

static void expand_group(struct expander *e, size_t start, size_t end, struct piece rest)
{
	if (find_outer(e, start, end, ',') == end) {
		expand_sequence(e, start, end, rest);
		return;
	}
	while (start <= end && !e->gave_up) {
		size_t comma = find_outer(e, start, end, ',');

		expand(e, (struct piece){ start, comma, &rest });
		start = comma + 1;
	}
}

/* Returns where the first group opens, or the piece's end. */
static size_t find_group(struct expander *e, struct piece piece, size_t *close)
{
	for (size_t i = piece.start; i < piece.end && !e->gave_up; i++) {
		if (!is_at(e, i, piece.end, '{'))
			continue;
		if (is_at(e, i + 1, piece.end, '}') && i == piece.start)
			continue;
		*close = find_outer(e, i + 1, piece.end, '}');
		if (*close == piece.end)
			continue;
		/* After a blank, bash skips {} or not by how the blank was quoted. */
		e->gave_up |=
			is_at(e, i + 1, piece.end, '}') && shell_is_one_of(e->p->cells[i - 1].c, " \t\n");
		return i;
	}
	return piece.end;
}

static void expand(struct expander *e, struct piece piece)
{
	size_t base = e->p->cell_count, close = 0, open = find_group(e, piece, &close);

	e->gave_up |= ++e->depth > SHELL_DEPTH_MAX;
	push_cells(e, piece.start, open);
	if (!e->gave_up) {
		if (open < piece.end)
			expand_group(e, open + 1, close, (struct piece){ close + 1, piece.end, piece.next });
		else if (piece.next)
			expand(e, *piece.next);
		else
			emit(e);
	}
	e->depth--;
	e->p->cell_count = base;
}

/* Bash expands braces first, so they can put syntax together: {$,}{x@P}, or the ` that lies in {Z..a}. */
static bool may_make_syntax(const struct expander *e)
{
	const struct shell_cell *cells = e->p->cells;

	for (size_t i = e->token.base; i < e->end; i++) {
		if (shell_cell_is(cells[i], '$') &&
		    (is_at(e, i + 1, e->end, ',') || is_at(e, i + 1, e->end, '}')))
			return true;
		if (i + 4 < e->end && shell_cell_is(cells[i], '{') && is_dots(e, i + 2, e->end) &&
		    shell_is_letter(cells[i + 1].c) && shell_is_letter(cells[i + 4].c) &&
		    (cells[i + 1].c < 'a') != (cells[i + 4].c < 'a'))
			return true;
	}
	return false;
}

static struct shell_word word_unexpanded(const struct expander *e)
{
	struct shell_parser *p = e->p;
	struct shell_word word =
		shell_word_make(p, p->cells + e->token.base, e->end - e->token.base, e->token.start);
	size_t before = strcspn(word.text, "{");

	if (e->gave_up) {
		word.computed |= SHELL_BRACES;
		word.splits = true;
		word.known = before < word.known ? before : word.known;
		word.number = !word.text[strspn(word.text, "0123456789{}.,-")];
	}
	return word;
}

void shell_expand_braces(struct shell_parser *p, struct shell_token token, struct shell_word **words,
			 size_t *count)
{
	struct expander e = { .p = p, .token = token, .end = p->cell_count, .words = words, .count = count };
	struct piece whole = { token.base, e.end, NULL };
	size_t before = *count, close;
	bool has_group;

	if (token.base == e.end)
		return;
	has_group = find_group(&e, whole, &close) < e.end || e.gave_up;
	if (has_group && may_make_syntax(&e)) {
		shell_add_hazard(p, token.start, SHELL_HAZARD_PROMPT, NULL);
		e.gave_up = true;
	}
	if (has_group)
		expand(&e, whole);
	if (!has_group || e.gave_up) {
		*count = before;
		SHELL_APPEND(p, *words, *count, word_unexpanded(&e));
	}
	p->cell_count = token.base;
}
