#include <string.h>

#include "sched/sandbox/cgroup-file.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(free) char *text = strndup((const char *)data, size);
	const char *path;

	if (!text)
		return 0;
	cgroup_parse_number(text, NULL);
	cgroup_parse_number(text, "max");
	path = cgroup_parse_path(text, size % 2 ? "cpu" : "");
	if (path && (path[0] != '/' || strstr(path, "/../") || strchr(path, '\n')))
		abort();
	return 0;
}
