/*
 * Parses a script as "bash -c" 5.2 does, and lists what it would do: every simple command at any depth, the
 * functions it defines, the variables that its syntax assigns, and the places where bash evaluates a value as
 * code. It knows no rule and no builtin's meaning, and it runs nothing.
 *
 * Aliases and extglob are off, as in "bash -c": @(a|b) is a syntax error outside [[ ]].
 *
 * Thread-safe. Everything in a result belongs to it, and nothing points into the source.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/fault.h"

#define SHELL_SIZE_MAX (1024 * 1024)
/* Compound commands, substitutions, ${...} and double quotes, one within another. */
#define SHELL_DEPTH_MAX 64
/* Words that braces may make of one word. Past it, the word is computed. */
#define SHELL_BRACE_WORDS_MAX 256

/* Byte offsets in the source. Within text that bash rewrites first (backquotes, <<-), it covers all of that
 * text. */
struct shell_span {
	size_t start, end;
};

/* Why a word's value isn't known before it runs. */
enum {
	SHELL_PARAMETER = 1 << 0,    /* $x, ${...}, and $"..." */
	SHELL_SUBSTITUTION = 1 << 1, /* $(...), `...` */
	SHELL_ARITHMETIC = 1 << 2,   /* $((...)), $[...] */
	SHELL_PROCESS = 1 << 3,      /* <(...), >(...) */
	SHELL_BRACES = 1 << 4,       /* braces that were not expanded here */
	SHELL_ARRAY = 1 << 5,        /* name=(...) */
};

/* Braces are expanded: cu{r,}l is two words with one span. */
struct shell_word {
	struct shell_span span;
	/* After quote removal. Globs, a tilde and expansions stay as typed: "$d"/'a'* gives $d/a*. Never
	 * NULL. */
	const char *text;
	size_t known;      /* how many bytes of text come before the first expansion: all of them if none */
	unsigned computed; /* 0 for a literal word */
	bool splits;       /* an expansion may make several words of it, or none: unquoted, or "$@" */
	bool glob;         /* has an unquoted *, ? or [...], and so may also become other words */
	bool tilde;        /* has an unquoted ~ at its start, or after the = or a : of an assignment */
	bool number;       /* digits, or one $((...)), ${#x}, $#, $?, $$ or $!: harmless in arithmetic */
	bool assignment;   /* is written as name=..., name+=... or name[...]=... */
};

struct shell_assignment {
	struct shell_span span;
	const char *name;
	struct shell_word value;
	bool append;  /* += */
	bool element; /* name[...]= */
};

enum shell_redirection_kind {
	SHELL_READ,      /* < */
	SHELL_WRITE,     /* >, >>, >|, <>, &>, &>> */
	SHELL_DUPLICATE, /* <&, >& */
	SHELL_HERE,      /* <<, <<-, <<<: target is the body or the string */
};

struct shell_redirection {
	enum shell_redirection_kind kind;
	int fd; /* as written or implied; -1 for {name}> */
	struct shell_word target;
};

/* A command may have no words: x=1, or >file. A compound command's redirections are listed as such a one. */
struct shell_command {
	struct shell_span span;
	struct shell_assignment *assignments;
	size_t assignment_count;
	struct shell_word *words;
	size_t word_count;
	struct shell_redirection *redirections;
	size_t redirection_count;
	bool piped;       /* it, or a compound command around it, follows a | */
	bool subshell;    /* in ( ), a substitution, a pipeline, a coprocess or the background */
	bool conditional; /* after && or ||, or within if, case, a loop or a function */
	bool repeated;    /* within a loop or a function, so it may run after commands that follow it */
};

struct shell_function {
	struct shell_span span; /* with its body */
	const char *name;
	bool certain; /* defined neither in a subshell nor conditionally */
};

/* A variable assigned by for, select, ${x:=...}, arithmetic, {x}> or coproc. */
struct shell_variable {
	struct shell_span span;
	const char *name;
	bool number; /* given only numbers here: by arithmetic, {x}>, or for x in 1 2 {3..9} */
};

enum shell_hazard_kind {
	SHELL_HAZARD_ARITHMETIC, /* a value is evaluated as arithmetic, where a[$(...)] in it would run */
	SHELL_HAZARD_INDIRECT,   /* ${!x}, [[ -v $x ]]: a value is used as a name, with any subscript */
	SHELL_HAZARD_PROMPT,     /* a value is expanded again: ${x@P}, >&$x, {$,}x */
};

struct shell_hazard {
	struct shell_span span;
	enum shell_hazard_kind kind;
	/* The variable whose value is evaluated, such as "i" or "1". NULL: other text, such as a command's
	 * output. */
	const char *name;
};

struct shell_script {
	struct shell_command *commands; /* ordered by where they start */
	size_t command_count;
	struct shell_function *functions;
	size_t function_count;
	struct shell_variable *variables;
	size_t variable_count;
	struct shell_hazard *hazards;
	size_t hazard_count;
	/*
	 * The first syntax error or exceeded limit; cause is NULL if there is none. The lists then hold what
	 * came before it. Bash goes on after an error within backquotes or a here-document, and so do the
	 * lists.
	 */
	struct {
		const char *cause;
		unsigned line, column; /* from 1; the column counts bytes */
	} error;
	struct shell_block *blocks; /* private */
};

/* A syntax error is a result, not a failure. -E2BIG: longer than SHELL_SIZE_MAX. -ENOMEM. */
int shell_parse(const char *source, size_t size, struct shell_script **ret, struct fault *fault);

/* The same for an arithmetic expression, such as an argument of let. */
int shell_parse_arithmetic(const char *source, size_t size, struct shell_script **ret, struct fault *fault);

void shell_script_free(struct shell_script *script);
DEFINE_AUTO(shell_script, shell_script_free)
