#include <string.h>

#include "base/cleanup.h"
#include "sched/system/package-records.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(free) char *line = strndup((const char *)data, size);
	AUTO(free) char *copy = strndup((const char *)data, size);
	struct conffile file;
	const char *service;

	if (!line || !copy)
		return 0;
	if (conffile_parse(line, &file) && (strlen(file.md5) != MD5_DIGITS || !file.path[0]))
		abort();
	service = tmpfiles_parse_service(copy);
	if (service && (!service[0] || service[0] == '.' || strchr(service, '/')))
		abort();
	return 0;
}
