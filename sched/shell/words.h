/* Questions about the words of a parsed command. */
#pragma once

#include <string.h>

#include "sched/shell/shell.h"

/* Whether name is among the list's words, which spaces separate. A final "*" on one matches any ending. */
bool name_is_in(const char *name, const char *list);

static inline bool word_is_known(const struct shell_word *word)
{
	return !word->computed && !word->glob;
}

static inline bool word_is(const struct shell_word *word, const char *text)
{
	return !word->computed && !strcmp(word->text, text);
}

/* How many bytes come before its first expansion or glob character. */
static inline size_t word_certain_size(const struct shell_word *word)
{
	size_t size = word->glob ? strcspn(word->text, "*?[") : word->known;

	return size < word->known ? size : word->known;
}

/* Whether it may become several words, or none. */
static inline bool word_spreads(const struct shell_word *word)
{
	return (word->splits && !word->number) || word->glob;
}

/* The end of a path from its last slash on, if nothing after that is computed. Otherwise NULL. */
static inline const char *word_last_name(const struct shell_word *word)
{
	const char *last = strrchr(word->text, '/');

	return last && !strpbrk(last, "$`)}*?[") ? last : NULL;
}

static inline struct shell_word word_literal(const char *text)
{
	return (struct shell_word){ .text = text, .known = strlen(text) };
}

/* The word without its first size bytes, which are known. */
static inline struct shell_word word_after(const struct shell_word *word, size_t size)
{
	struct shell_word rest = *word;

	rest.text += size;
	rest.known -= size < rest.known ? size : rest.known;
	return rest;
}
