/* The shell's redirections, and the bodies of here-documents. */
#include <limits.h>

#include "sched/shell/shell-private.h"

#define FD_IMPLIED (-2)

/* Longer ones first. */
static const struct form {
	const char *text;
	enum shell_redirection_kind kind;
	int fd;
	bool document;
} forms[] = {
	{ "<<<", SHELL_HERE, 0, false },     { "<<-", SHELL_HERE, 0, true },  { "<<", SHELL_HERE, 0, true },
	{ "<&", SHELL_DUPLICATE, 0, false }, { "<>", SHELL_WRITE, 0, false }, { "<", SHELL_READ, 0, false },
	{ ">&", SHELL_DUPLICATE, 1, false }, { ">>", SHELL_WRITE, 1, false }, { ">|", SHELL_WRITE, 1, false },
	{ "&>>", SHELL_WRITE, 1, false },    { "&>", SHELL_WRITE, 1, false }, { ">", SHELL_WRITE, 1, false },
};

bool shell_at_redirection(struct shell_parser *p)
{
	return (shell_is_one_of(shell_peek(p), "<>") && !shell_at_word(p)) || shell_at(p, "&>");
}

static struct shell_word read_delimiter(struct shell_parser *p, size_t command, bool strip_tabs)
{
	struct shell_token token = shell_expect_token(p, 0, "the word that ends the here-document");
	struct shell_here here = {
		.command = command,
		.redirection = p->script->commands[command].redirection_count,
		.strip_tabs = strip_tabs,
		.context = p->context,
	};

	for (size_t i = token.base; i < p->cell_count; i++) {
		struct shell_cell cell = p->cells[i];

		here.quoted |= cell.kind == CELL_QUOTE || cell.kind == CELL_QUOTED;
		/* Bash rewrites these before it looks for them, so the body's end isn't certain. */
		if (cell.computed && (cell.kind == CELL_QUOTE || shell_is_one_of(cell.c, "(`'\"\\")))
			shell_complain(p, token.start,
				       "a substitution in the word that ends a here-document");
	}
	here.delimiter = shell_token_finish(p, token).text;
	SHELL_APPEND(p, p->heres, p->here_count, here);
	return (struct shell_word){ .span = shell_span_from(p, token.start), .text = "" };
}

static struct shell_word read_target(struct shell_parser *p, const struct form *form, int fd)
{
	struct shell_word word, *words = NULL;
	struct shell_token token;
	size_t count = 0;

	/* The dash is a token of its own: >&-ls runs ls. */
	if (form->kind == SHELL_DUPLICATE && shell_skip_blanks(p) == '-') {
		shell_take(p);
		return (struct shell_word){ .span = shell_span_from(p, p->in.at - 1),
					    .text = "-",
					    .known = 1 };
	}
	token = shell_expect_token(p, 0, "a word after the redirection");
	if (form->kind == SHELL_HERE || p->failed)
		return shell_token_finish(p, token);
	shell_expand_braces(p, token, &words, &count);
	word = count ? words[0] : shell_token_finish(p, token);
	if (count != 1) {
		word.computed |= SHELL_BRACES;
		word.known = 0;
	}
	/* When >& turns out to name a file, bash expands the name a second time. */
	if (form->kind == SHELL_DUPLICATE && fd == 1 && !word.number &&
	    (word.computed || word.glob || word.tilde || strpbrk(word.text, "$`("))) {
		shell_add_hazard(p, token.start, SHELL_HAZARD_PROMPT, NULL);
		if (!word.computed)
			shell_read_nested(p, shell_input_copied(p, token.start, word.text), shell_read_text);
		p->cell_count = token.base;
	}
	return word;
}

static void read_redirection(struct shell_parser *p, size_t command, int fd)
{
	const struct form *form = forms;
	struct shell_redirection redirection;
	struct shell_command *owner;

	while (!shell_accept(p, form->text) && form < forms + COUNT_OF(forms) - 1)
		form++;
	redirection.kind = form->kind;
	redirection.fd = fd == FD_IMPLIED ? form->fd : fd;
	redirection.target = form->document ? read_delimiter(p, command, form->text[2] == '-')
					    : read_target(p, form, redirection.fd);
	owner = &p->script->commands[command];
	SHELL_APPEND(p, owner->redirections, owner->redirection_count, redirection);
}

void shell_read_redirection(struct shell_parser *p, size_t command)
{
	read_redirection(p, command, FD_IMPLIED);
}

/* Notes the variable of {name} or {name[...]}, if the token is that. */
static bool accept_fd_variable(struct shell_parser *p, struct shell_token token, const char *text)
{
	size_t size = 0, last = p->cell_count - 1;
	bool element;

	if (!shell_cell_is(p->cells[token.base], '{') || !shell_cell_is(p->cells[last], '}') ||
	    shell_is_digit(text[1]))
		return false;
	while (p->cells[token.base + 1 + size].kind == CELL_PLAIN && shell_is_name(text[1 + size]))
		size++;
	element =
		shell_cell_is(p->cells[token.base + 1 + size], '[') && shell_cell_is(p->cells[last - 1], ']');
	if (!size || (!element && token.base + 1 + size != last))
		return false;
	shell_add_variable(p, token.start, shell_copy(p, text + 1, size), true);
	if (element)
		shell_add_hazard(p, token.start, SHELL_HAZARD_ARITHMETIC, NULL);
	return true;
}

bool shell_accept_numbered_redirection(struct shell_parser *p, size_t command, struct shell_token token)
{
	struct shell_word word;
	long long fd = -1;

	if (!shell_is_one_of(shell_peek(p), "<>") || p->cell_count == token.base)
		return false;
	word = shell_word_make(p, p->cells + token.base, p->cell_count - token.base, token.start);
	if (word.number && shell_is_digit(*word.text) && shell_token_is_plain(p, token))
		fd = strtoll(word.text, NULL, 10);
	if (fd > INT_MAX || (fd < 0 && !accept_fd_variable(p, token, word.text)))
		return false;
	p->cell_count = token.base;
	read_redirection(p, command, (int)fd);
	return true;
}

static char take_body(struct shell_parser *p, const struct shell_here *here)
{
	return here->quoted ? shell_take_raw(p) : shell_take(p);
}

/* Pushes a line without its break. Returns whether it had one. */
static bool push_line(struct shell_parser *p, const struct shell_here *here)
{
	char c;

	while ((c = take_body(p, here)) && c != '\n') {
		shell_push(p, c, CELL_QUOTED);
		if (c == '\\' && !here->quoted && (c = shell_take_raw(p)))
			shell_push(p, c, CELL_QUOTED);
	}
	return c;
}

/* Where text ends, if the cells from i start with it. Otherwise SIZE_MAX. */
static size_t cells_match(const struct shell_parser *p, size_t i, const char *text)
{
	for (; *text; text++, i++)
		if (i == p->cell_count || p->cells[i].c != *text)
			return SIZE_MAX;
	return i;
}

/* Pushes a line of the body. Returns false, pushing nothing, at the body's end. */
static bool read_body_line(struct shell_parser *p, const struct shell_here *here)
{
	size_t start = p->in.at, base = p->cell_count, text = base, end;
	bool ended = !push_line(p, here) && p->cell_count == base;

	while (here->strip_tabs && text < p->cell_count && p->cells[text].c == '\t')
		text++;
	end = cells_match(p, text, here->delimiter);
	ended |= end == p->cell_count || cells_match(p, base, here->delimiter) == p->cell_count;
	/* Within $(...), "E)" also ends it, and the rest of that line is script. */
	for (size_t i = end; !ended && p->in.in_substitution && i < p->cell_count; i++) {
		ended = p->cells[i].c == ')';
		if (ended)
			for (p->in.at = start; end > base; end--)
				take_body(p, here);
	}
	if (ended) {
		p->cell_count = base;
		return false;
	}
	shell_push(p, '\n', CELL_QUOTED);
	memmove(p->cells + base, p->cells + text, (p->cell_count - text) * sizeof(*p->cells));
	p->cell_count -= text - base;
	return true;
}

static void read_body(struct shell_parser *p, struct shell_here here)
{
	struct shell_token token = { p->in.at, p->cell_count };
	struct shell_context context = p->context;
	struct shell_word body;
	size_t end = token.start;

	while (read_body_line(p, &here))
		end = p->in.at;
	body = shell_token_finish(p, token);
	if (!here.quoted) {
		struct shell_input input = shell_input_copied(p, token.start, body.text);

		/* Text that is still as it was typed is read in place, for exact spans. */
		if (!p->in.copied && input.end == end - token.start &&
		    !memcmp(body.text, p->in.text + token.start, input.end))
			input = (struct shell_input){ .text = p->in.text, .at = token.start, .end = end };
		p->context = here.context;
		shell_read_nested(p, input, shell_read_text);
		p->context = context;
		body = shell_token_finish(p, token);
	}
	p->script->commands[here.command].redirections[here.redirection].target = body;
}

void shell_read_here_bodies(struct shell_parser *p)
{
	for (size_t i = p->in.first_here; i < p->here_count && !p->failed; i++)
		read_body(p, p->heres[i]);
	p->here_count = p->in.first_here;
}
