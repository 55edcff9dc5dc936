#include "sched/config/text.h"

#include <string.h>

bool text_normalize_path(const char *path, char *out)
{
	char *end = out;

	while (*(path += strspn(path, "/"))) {
		size_t size = strcspn(path, "/");

		if (size == 2 && !strncmp(path, "..", 2))
			return false;
		if (size != 1 || path[0] != '.') {
			*end++ = '/';
			end = mempcpy(end, path, size);
		}
		path += size;
	}
	*end = 0;
	return true;
}

bool text_is_variable_name(const char *name)
{
	size_t size = strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_0123456789");

	return size > 0 && size <= NAME_SIZE_MAX && !name[size] && (name[0] < '0' || name[0] > '9');
}

bool text_is_object_name(const char *name)
{
	size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-.");

	return size > 0 && size <= NAME_SIZE_MAX && !name[size] && !strchr("-.", name[0]) &&
	       !strchr("-.", name[size - 1]);
}
