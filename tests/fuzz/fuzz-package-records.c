#include <string.h>

#include "base/cleanup.h"
#include "sched/system/package-records.h"
#include "tests/fuzz/fuzz.h"

static void check_record(const char *text, bool (*parse)(char *, struct package_record *), size_t md5_digits)
{
	AUTO(free) char *line = strdup(text);
	struct package_record record;

	if (line && parse(line, &record) &&
	    (strlen(record.md5) != md5_digits || !record.name[0] || !strstr(text, record.name)))
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(free) char *copy = strndup((const char *)data, size);
	const char *service;

	if (!copy)
		return 0;
	check_record(copy, conffile_parse, MD5_DIGITS);
	check_record(copy, var_file_parse, MD5_DIGITS);
	check_record(copy, package_name_parse, 0);
	service = tmpfiles_parse_service(copy);
	if (service && (!service[0] || service[0] == '.' || strchr(service, '/')))
		abort();
	return 0;
}
