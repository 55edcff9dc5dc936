#include "sched/shell/words.h"

bool name_is_in(const char *name, const char *list)
{
	while (*list) {
		size_t size = strcspn(list, " ");
		bool is_open = size > 1 && list[size - 1] == '*';

		if (!strncmp(name, list, size - is_open) && (is_open || !name[size]))
			return true;
		list += size + (list[size] == ' ');
	}
	return false;
}
