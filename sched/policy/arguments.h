/*
 * Sorts a command's words into options, their values and operands, much as getopt_long would. A deny rule is
 * read in the same way, so that the two can be compared whatever their order. A table describes the programs
 * that rules name most often. Of any other option it is not known whether it takes a value.
 */
#pragma once

#include <stdint.h>

#include "sched/shell/shell.h"

/* Stands for a wildcard in a rule's words, which can't hold a control character. */
#define WILDCARD '\1'
#define WILDCARD_TEXT "\1"

/* A bit for each ASCII character. */
typedef __uint128_t letter_set;

static inline letter_set letter_set_of(char letter)
{
	return (unsigned char)letter < 128 ? (letter_set)1 << letter : 0;
}

enum argument_kind {
	ARGUMENT_OPERAND,
	ARGUMENT_OPTION, /* "--" too */
	ARGUMENT_VALUE,  /* of the option before it */
};

/* In "git -C x switch -C y", one -C is the program's and the other its subcommand's. */
enum option_owner {
	OWNER_ANY,
	OWNER_PROGRAM,
	OWNER_SUBCOMMAND,
};

struct argument {
	const struct shell_word *word;
	enum argument_kind kind;
	bool follows_end;   /* comes after "--" */
	bool may_be_value;  /* an operand after an option that is not known */
	bool may_be_option; /* when it runs, it may become any option */
	bool is_among_many; /* an operand of a program that treats them all alike */
	bool is_doubtful;   /* a value, or after "--", only if an unknown option before that takes no value */

	/* Options only, and doubtful words that look like one. */
	enum option_owner owner;
	const char *name; /* without its dashes and its value */
	size_t name_size;
	struct shell_word value; /* within the word; its text is NULL if there is none */
	letter_set letters;      /* a bit for each short option that it holds or stands for */
	letter_set doubtful;     /* and for each that it may */
	letter_set last_letter;  /* the one that a value belongs to */
	bool is_long;
	bool is_cluster; /* its name is nothing but short options */
	bool is_known;   /* to the table */
};

/* Fills ret[0] to ret[count - 1] from the words after the program's name, which must outlive them. */
void arguments_read(const char *program, const struct shell_word *words, size_t count, struct argument *ret);
