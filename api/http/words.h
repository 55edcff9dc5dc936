/* A header's value that is a list of words with commas between, such as "keep-alive, Upgrade". */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Gives the next word and its size, and moves *list past it. NULL at the end, or if *list is NULL. */
const char *words_next(const char **list, size_t *ret_size);

/* In any case. list may be NULL. */
bool words_have(const char *list, const char *word);
