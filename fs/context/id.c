/* Which names a context may have. */
#include <string.h>

#include "fs/context/context.h"

#define LETTERS_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

const char *context_id_flaw(const char *id)
{
	size_t size = strnlen(id, CONTEXT_ID_MAX + 1);

	if (size == 0)
		return "it is empty";
	if (size > CONTEXT_ID_MAX)
		return "it is longer than 128 characters";
	if (!strchr(LETTERS_AND_DIGITS, id[0]))
		return "it must start with a letter or a digit";
	if (strspn(id, LETTERS_AND_DIGITS "._-") != size)
		return "it may hold only ASCII letters, digits, \".\", \"_\" and \"-\"";
	if (strstr(id, ".."))
		return "git allows no \"..\" in a branch name";
	if (id[size - 1] == '.' || (size >= 5 && !strcmp(id + size - 5, ".lock")))
		return "git allows no branch name that ends in \".\" or \".lock\"";
	return NULL;
}

int context_check_id(const char *id, struct fault *fault)
{
	const char *flaw = context_id_flaw(id);

	return flaw ? fault_say(fault, -EINVAL, "invalid context id \"%.140s\": %s", id, flaw) : 0;
}
