/* Compares one word of a command with one of a deny or ask rule. */
#pragma once

#include "sched/policy/arguments.h"
#include "sched/shell/words.h"

/* In this order, so that "and" is the lesser of two and "or" the greater. */
enum match {
	MATCH_NO,
	MATCH_MAYBE,
	MATCH_YES,
};

/* What a command's relative paths start from. */
struct whereabouts {
	const char *folder; /* NULL: not known */
	const char *workspace;
	bool takes_files; /* its program's operands are paths, whatever they look like */
};

static inline enum match both(enum match one, enum match other)
{
	return one < other ? one : other;
}

static inline enum match either(enum match one, enum match other)
{
	return one > other ? one : other;
}

static inline bool ends_in_wildcard(const struct shell_word *word)
{
	return word->known > 0 && word->text[word->known - 1] == WILDCARD;
}

/* Whether a word that is not known before it runs may turn out to be the wanted one. */
bool word_may_become(const struct shell_word *word, const struct shell_word *wanted);

/* Goes by their text alone. */
enum match word_match(const struct shell_word *word, const struct shell_word *wanted);

bool program_takes_files(const char *name);
bool word_is_path(const struct whereabouts *where, const struct shell_word *word);

/* Also goes by where a relative path leads. A rule's own are meant from the workspace. */
enum match word_match_from(const struct whereabouts *where, const struct shell_word *word,
			   const struct shell_word *wanted);
