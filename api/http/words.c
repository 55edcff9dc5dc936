#include "api/http/words.h"

#include <string.h>

#define SEPARATORS ", \t"

const char *words_next(const char **list, size_t *ret_size)
{
	const char *word = *list ? *list + strspn(*list, SEPARATORS) : "";

	if (!*word)
		return NULL;
	*ret_size = strcspn(word, SEPARATORS);
	*list = word + *ret_size;
	return word;
}

bool words_have(const char *list, const char *word)
{
	const char *next;
	size_t size;

	while ((next = words_next(&list, &size))) {
		if (size == strlen(word) && strncasecmp(next, word, size) == 0)
			return true;
	}
	return false;
}
