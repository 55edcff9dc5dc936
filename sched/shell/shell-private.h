/*
 * What the files of the shell parser share. It descends recursively over characters, with no token stream,
 * because what a character means in bash depends on where it stands.
 *
 * After shell_fail the input appears to have ended, so every loop stops without checking for errors. All
 * memory belongs to the result; if it runs out, shell_alloc jumps back to the entry point.
 */
#pragma once

#include <setjmp.h>
#include <stdint.h>
#include <string.h>

#include "sched/shell/shell.h"

enum shell_cell_kind {
	CELL_PLAIN,
	CELL_QUOTED,
	CELL_EXPANSION, /* part of an expansion's source text */
	CELL_QUOTE,     /* no character: a quote opened here, so that "" is a word */
};

/* A character of a word being read. */
struct shell_cell {
	char c;
	uint8_t kind;
	uint8_t computed;
	bool splits : 1;
	bool number : 1;
	bool first : 1; /* of its expansion */
};

struct shell_expansion {
	unsigned computed;
	bool number;
	bool many;        /* several words even within quotes */
	const char *name; /* the variable whose value it gives unchanged */
};

struct shell_context {
	bool piped, subshell, conditional, repeated;
};

/* A here-document whose body starts after the next line break. */
struct shell_here {
	size_t command, redirection;
	const char *delimiter;
	bool quoted, strip_tabs;
	struct shell_context context;
};

struct shell_input {
	const char *text;
	size_t at, end;
	bool copied; /* text is not the source, and span stands for all of it */
	struct shell_span span;
	bool in_substitution;
	size_t first_here; /* those before it wait for a line break further out */
};

struct shell_parser {
	struct shell_script *script;
	const char *source;
	struct shell_input in;
	struct shell_context context;
	int depth;
	bool failed;
	struct shell_cell *cells; /* a stack: a word within a word is built on top of it */
	size_t cell_count;
	struct shell_here *heres;
	size_t here_count;
	const char *last_name; /* of the expansion that ended last */
	size_t reread_budget, brace_budget;
	jmp_buf out_of_memory;
};

/* A place to return to, when text turns out to be something else. */
struct shell_mark {
	size_t at, commands, functions, variables, hazards, cells, heres;
};

/* A word that has been read, and whose cells are still on the stack. */
struct shell_token {
	size_t start, base;
};

enum {
	WORD_ARRAY = 1 << 0,     /* name=(...) is allowed */
	WORD_SUBSCRIPT = 1 << 1, /* blanks within the first [...] don't end it */
	WORD_PATTERN = 1 << 2,   /* @(a|b) is allowed */
	WORD_REGEX = 1 << 3,     /* (...) and | are allowed */
	WORD_VALUE = 1 << 4,     /* follows name=, and so may start with (...) */
};

static inline bool shell_is_digit(char c)
{
	return c >= '0' && c <= '9';
}

static inline bool shell_is_letter(char c)
{
	return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static inline bool shell_is_name(char c)
{
	return shell_is_letter(c) || shell_is_digit(c) || c == '_';
}

static inline bool shell_is_one_of(char c, const char *set)
{
	return c && strchr(set, c);
}

static inline bool shell_ends_word(char c)
{
	return !c || strchr(" \t\n;&|()<>", c);
}

static inline bool shell_cell_is(struct shell_cell cell, char c)
{
	return cell.kind == CELL_PLAIN && cell.c == c;
}

/* shell.c: memory and the result. */

void *shell_alloc(struct shell_parser *p, size_t size);
char *shell_copy(struct shell_parser *p, const char *text, size_t size);
/* Returns the array, with room for one more item. */
void *shell_grow(struct shell_parser *p, void *array, size_t count, size_t item_size);

#define SHELL_APPEND(p, array, count, item)                                                                  \
	do {                                                                                                 \
		__typeof__(*(array)) item_ = (item);                                                         \
		(array) = shell_grow((p), (array), (count), sizeof(item_));                                  \
		(array)[(count)++] = item_;                                                                  \
	} while (0)

/* These take the span from start to the current position. */
struct shell_span shell_span_from(const struct shell_parser *p, size_t start);
void shell_add_variable(struct shell_parser *p, size_t start, const char *name, bool number);
void shell_add_hazard(struct shell_parser *p, size_t start, enum shell_hazard_kind kind, const char *name);
/* Records an error that bash finds only when it gets there, and goes on. */
void shell_complain(struct shell_parser *p, size_t at, const char *cause);
void shell_fail(struct shell_parser *p, size_t at, const char *cause);

/* input.c: characters. All but shell_take_raw skip a backslash that ends a line. 0 is the end. */

char shell_peek(struct shell_parser *p);
char shell_take(struct shell_parser *p);
char shell_take_raw(struct shell_parser *p);
bool shell_accept(struct shell_parser *p, const char *text);
bool shell_at(struct shell_parser *p, const char *text);
bool shell_accept_keyword(struct shell_parser *p, const char *keyword);
bool shell_at_keyword(struct shell_parser *p, const char *keyword);
bool shell_at_word(struct shell_parser *p);
/* Takes letters, digits and underscores. NULL: there are none. */
const char *shell_take_name(struct shell_parser *p);
/* Skips blanks and a comment, and returns the next character. */
char shell_skip_blanks(struct shell_parser *p);
/* Also skips line breaks, and reads the here-documents that follow them. */
char shell_skip_lines(struct shell_parser *p);
void shell_fail_unexpected(struct shell_parser *p, const char *expected);
/* Goes one level deeper, failing past the limit. Always paired with shell_leave. */
void shell_enter(struct shell_parser *p);
void shell_leave(struct shell_parser *p);
struct shell_mark shell_mark(const struct shell_parser *p);
void shell_rewind(struct shell_parser *p, struct shell_mark mark);
/* Reads text that bash parses only when it runs, so that an error in it doesn't end the script. */
void shell_read_nested(struct shell_parser *p, struct shell_input input, void (*read)(struct shell_parser *));
/* Input for text that was made from what lies between start and the current position. */
struct shell_input shell_input_copied(const struct shell_parser *p, size_t start, const char *text);

/* word.c */

void shell_push(struct shell_parser *p, char c, enum shell_cell_kind kind);
struct shell_token shell_read_token(struct shell_parser *p, unsigned flags);
bool shell_token_is_plain(const struct shell_parser *p, struct shell_token token);
struct shell_word shell_word_make(struct shell_parser *p, const struct shell_cell *cells, size_t count,
				  size_t start);
/* Pops the token's cells, and makes one word of them, as where bash neither splits nor globs. */
struct shell_word shell_token_finish(struct shell_parser *p, struct shell_token token);
/* Reads a word that must be there. */
struct shell_token shell_expect_token(struct shell_parser *p, unsigned flags, const char *expected);
/* Takes "[...]=" or "=", or either with "+=", if it is next. *flags gains what reading it as a word needs. */
bool shell_accept_assigning(struct shell_parser *p, struct shell_assignment *assignment, unsigned *flags);

/* quote.c: each starts after the opening quote, and pushes cells. */

void shell_read_single_quoted(struct shell_parser *p);
void shell_read_double_quoted(struct shell_parser *p);
void shell_read_ansi_quoted(struct shell_parser *p);
/* All the input, as the body of an unquoted here-document. */
void shell_read_text(struct shell_parser *p);
/* Reads '...' or $'...', if it is next, where it groups text but doesn't keep it from being expanded. */
bool shell_accept_weak_quotes(struct shell_parser *p);

/* expansion.c */

enum shell_quoting {
	QUOTING_NONE,
	QUOTING_DOUBLE,
	QUOTING_TEXT
};

/* Reads an expansion, if one is next, and pushes its source text. */
bool shell_accept_expansion(struct shell_parser *p, enum shell_quoting quoting);
void shell_push_expansion(struct shell_parser *p, size_t start, struct shell_expansion expansion,
			  bool quoted);
/* Reads one character, escape, quoted string or expansion of an unquoted word. */
void shell_read_word_part(struct shell_parser *p);

/* arithmetic.c */

/* Reads up to the first of closers that is outside brackets, and leaves it. */
void shell_read_arithmetic(struct shell_parser *p, const char *closers);
void shell_read_whole_arithmetic(struct shell_parser *p);
/* Reads ((...)) if it is next, and is not a subshell within a subshell. */
bool shell_accept_arithmetic(struct shell_parser *p);

/* brace.c: pops the token's cells, and appends the words that it makes. */
void shell_expand_braces(struct shell_parser *p, struct shell_token token, struct shell_word **words,
			 size_t *count);

/* redirection.c */

bool shell_at_redirection(struct shell_parser *p);
/* If the token is the 2 of 2> or the {x} of {x}>, pops it and reads the redirection. */
bool shell_accept_numbered_redirection(struct shell_parser *p, size_t command, struct shell_token token);
void shell_read_redirection(struct shell_parser *p, size_t command);
void shell_read_here_bodies(struct shell_parser *p);

/* test.c: what follows [[. */
void shell_read_test(struct shell_parser *p);

/* compound.c */

bool shell_at_compound(struct shell_parser *p);
bool shell_accept_compound(struct shell_parser *p);
/* Reads the body of a function. name is NULL if bash would refuse it. */
void shell_read_function_body(struct shell_parser *p, size_t start, const char *name);

/* command.c */

/* Reads commands up to a closing word or operator, which it leaves. Returns whether there were any. */
bool shell_read_list(struct shell_parser *p);
void shell_read_script(struct shell_parser *p);
void shell_read_trailing_redirections(struct shell_parser *p);
