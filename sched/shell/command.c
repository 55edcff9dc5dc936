/* The shell's lists, pipelines and simple commands. */
#include "sched/shell/shell-private.h"

static bool at_any_keyword(struct shell_parser *p, const char *const *keywords)
{
	for (; *keywords; keywords++)
		if (shell_at_keyword(p, *keywords))
			return true;
	return false;
}

static bool at_list_end(struct shell_parser *p)
{
	static const char *const closers[] = { "}",    "then", "elif", "else", "fi", "do",
					       "done", "esac", "in",   "]]",   NULL };

	return !shell_peek(p) || shell_peek(p) == ')' || shell_at(p, ";;") || shell_at(p, ";&") ||
	       at_any_keyword(p, closers);
}

/* Returns an index, since the list moves as it grows. */
static size_t command_begin(struct shell_parser *p)
{
	struct shell_command command = {
		.span = shell_span_from(p, p->in.at),
		.piped = p->context.piped,
		.subshell = p->context.subshell,
		.conditional = p->context.conditional,
		.repeated = p->context.repeated,
	};

	SHELL_APPEND(p, p->script->commands, p->script->command_count, command);
	return p->script->command_count - 1;
}

static void command_extend(struct shell_parser *p, size_t index)
{
	p->script->commands[index].span.end = shell_span_from(p, p->in.at).end;
}

/* That something runs in a subshell shows only at the | or & after it. */
static void mark_subshell(struct shell_parser *p, struct shell_mark since)
{
	for (size_t i = since.commands; i < p->script->command_count; i++)
		p->script->commands[i].subshell = true;
	for (size_t i = since.functions; i < p->script->function_count; i++)
		p->script->functions[i].certain = false;
}

void shell_read_trailing_redirections(struct shell_parser *p)
{
	size_t end = p->in.at, index = SIZE_MAX;
	char c;

	while ((c = shell_skip_blanks(p)) && (shell_at_redirection(p) || shell_is_digit(c) || c == '{')) {
		size_t start = p->in.at;

		if (index == SIZE_MAX)
			index = command_begin(p);
		if (shell_at_redirection(p))
			shell_read_redirection(p, index);
		else if (!shell_accept_numbered_redirection(p, index, shell_read_token(p, 0)))
			shell_fail(p, start, "unexpected word after a compound command");
		command_extend(p, index);
		end = p->in.at;
	}
	p->in.at = end;
}

/* *flags gains what the word needs, if it is not an assignment. */
static bool accept_assignment(struct shell_parser *p, size_t index, unsigned *flags)
{
	size_t start = p->in.at;
	struct shell_assignment assignment = { 0 };
	struct shell_command *command;

	if (!shell_is_digit(shell_peek(p)))
		assignment.name = shell_take_name(p);
	if (!assignment.name || !shell_accept_assigning(p, &assignment, flags)) {
		if (!p->failed)
			p->in.at = start;
		return false;
	}
	assignment.value = shell_token_finish(p, shell_read_token(p, WORD_VALUE));
	assignment.span = shell_span_from(p, start);
	command = &p->script->commands[index];
	SHELL_APPEND(p, command->assignments, command->assignment_count, assignment);
	return true;
}

/* Whether the next word is an assignment when blanks and operators end it even within [...]. */
static bool at_unbroken_assignment(struct shell_parser *p)
{
	struct shell_mark mark = shell_mark(p);
	bool assignment = shell_token_finish(p, shell_read_token(p, 0)).assignment;

	shell_rewind(p, mark);
	return assignment;
}

static bool at_subscripted_name(struct shell_parser *p)
{
	size_t start = p->in.at;
	bool found = !shell_is_digit(shell_peek(p)) && shell_take_name(p) && shell_peek(p) == '[';

	p->in.at = start;
	return found;
}

static bool takes_arrays(const char *name)
{
	static const char *const names[] = { "alias", "declare", "eval",     "export",
					     "let",   "local",   "readonly", "typeset" };

	for (size_t i = 0; i < COUNT_OF(names); i++)
		if (!strcmp(name, names[i]))
			return true;
	return false;
}

/* Pops a function's name. NULL: bash would refuse it. */
static const char *finish_function_name(struct shell_parser *p, struct shell_token token)
{
	bool plain = shell_token_is_plain(p, token);
	struct shell_word word = shell_token_finish(p, token);

	return plain && !word.number && !strchr(word.text, '$') ? word.text : NULL;
}

static bool accept_parentheses(struct shell_parser *p)
{
	size_t start = p->in.at;

	if (shell_accept(p, "(") && shell_skip_blanks(p) && shell_accept(p, ")"))
		return true;
	p->in.at = start;
	return false;
}

/* Reads the rest of a function or a named coprocess, if the command's first word turns out to be its name. */
static bool accept_named(struct shell_parser *p, struct shell_token token, bool coprocess)
{
	size_t end = p->in.at;

	shell_skip_blanks(p);
	if (coprocess && shell_at_compound(p)) {
		struct shell_word name = shell_token_finish(p, token);

		if (name.computed)
			shell_add_hazard(p, token.start, SHELL_HAZARD_INDIRECT, NULL);
		else
			shell_add_variable(p, token.start, name.text, false);
		return shell_accept_compound(p);
	}
	if (accept_parentheses(p)) {
		shell_read_function_body(p, token.start, finish_function_name(p, token));
		return true;
	}
	p->in.at = end;
	return false;
}

static void read_simple(struct shell_parser *p, bool coprocess)
{
	size_t index = command_begin(p), start = p->in.at;
	bool named = false, arrays = false;
	bool interrupted = false; /* by a redirection after an assignment; bash then reads plain words */

	for (; shell_skip_blanks(p); command_extend(p, index)) {
		unsigned flags = arrays ? WORD_ARRAY : 0;
		struct shell_command *command;
		struct shell_token token;

		if (shell_at_redirection(p)) {
			shell_read_redirection(p, index);
			interrupted = p->script->commands[index].assignment_count;
			continue;
		}
		if (!shell_at_word(p))
			break;
		if (!named && (!interrupted || at_unbroken_assignment(p)) &&
		    accept_assignment(p, index, &flags))
			continue;
		/* After "coproc name", a command may be starting. */
		if (coprocess && p->script->commands[index].word_count == 1 && at_subscripted_name(p))
			flags |= WORD_SUBSCRIPT;
		token = shell_read_token(p, flags);
		if (p->failed)
			break;
		if (shell_accept_numbered_redirection(p, index, token)) {
			interrupted = p->script->commands[index].assignment_count;
			continue;
		}
		if (token.start == start && accept_named(p, token, coprocess))
			return;
		command = &p->script->commands[index];
		shell_expand_braces(p, token, &command->words, &command->word_count);
		if (!named)
			arrays = command->word_count && takes_arrays(command->words[0].text);
		named = true;
	}
}

static void read_simple_or_compound(struct shell_parser *p, bool coprocess)
{
	if (shell_accept_compound(p))
		return;
	if (at_list_end(p) || shell_at_keyword(p, "!") || !(shell_at_word(p) || shell_at_redirection(p)))
		shell_fail_unexpected(p, "a command");
	else
		read_simple(p, coprocess);
}

static void read_command(struct shell_parser *p)
{
	size_t start = p->in.at;

	if (shell_accept_keyword(p, "function")) {
		const char *name = finish_function_name(p, shell_expect_token(p, 0, "the function's name"));

		shell_skip_blanks(p);
		accept_parentheses(p);
		shell_read_function_body(p, start, name);
	} else if (shell_accept_keyword(p, "coproc")) {
		struct shell_context context = p->context;

		shell_add_variable(p, start, "COPROC", false);
		p->context.subshell = p->context.piped = true;
		shell_skip_blanks(p);
		read_simple_or_compound(p, true);
		p->context = context;
	} else {
		read_simple_or_compound(p, false);
	}
}

/* Skips any "!" and "time -p --", and returns whether there was one. */
static bool skip_pipeline_prefix(struct shell_parser *p)
{
	for (bool found = false;; found = true) {
		shell_skip_blanks(p);
		if (shell_accept_keyword(p, "time")) {
			shell_skip_blanks(p);
			shell_accept_keyword(p, "-p");
			shell_skip_blanks(p);
			shell_accept_keyword(p, "--");
		} else if (!shell_accept_keyword(p, "!")) {
			return found;
		}
	}
}

static void read_pipeline(struct shell_parser *p)
{
	struct shell_context context = p->context;
	struct shell_mark first = shell_mark(p);

	if (skip_pipeline_prefix(p) && (!shell_peek(p) || shell_is_one_of(shell_peek(p), ";\n")))
		return;
	read_command(p);
	while (shell_skip_blanks(p) == '|' && !shell_at(p, "||")) {
		if (!shell_accept(p, "|&"))
			shell_take(p);
		if (!p->context.subshell)
			mark_subshell(p, first);
		p->context.subshell = p->context.piped = true;
		shell_skip_lines(p);
		read_command(p);
	}
	p->context = context;
}

static void read_and_or(struct shell_parser *p)
{
	bool conditional = p->context.conditional;

	read_pipeline(p);
	while (shell_accept(p, "&&") || shell_accept(p, "||")) {
		p->context.conditional = true;
		shell_skip_lines(p);
		read_pipeline(p);
	}
	p->context.conditional = conditional;
}

bool shell_read_list(struct shell_parser *p)
{
	bool any = false;

	shell_enter(p);
	while (shell_skip_lines(p) && !at_list_end(p)) {
		struct shell_mark first = shell_mark(p);

		any = true;
		read_and_or(p);
		if (at_list_end(p))
			break;
		if (shell_accept(p, "&"))
			mark_subshell(p, first);
		else if (!shell_accept(p, ";") && shell_peek(p) != '\n')
			shell_fail_unexpected(p, "the end of the command");
	}
	shell_leave(p);
	return any;
}

void shell_read_script(struct shell_parser *p)
{
	/* The script itself is not a level. */
	p->depth--;
	shell_read_list(p);
	p->depth++;
	if (shell_peek(p))
		shell_fail_unexpected(p, "a command");
}
