/* Any requirement file splits into lines that go forward, and any line can be read as a package. */
#include <string.h>

#include "sched/policy/package.h"
#include "sched/sources/requirements.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(requirements_clear) struct requirements file = { 0 };
	struct package package;
	struct fault fault;

	if (requirements_open((const char *)data, size, &file, &fault) < 0)
		return 0;
	for (size_t last = 0; requirements_next(&file, &fault) != 0; last = file.line) {
		if (file.line <= last || strpbrk(file.requirement, "\r\n"))
			abort();
		for (enum ecosystem ecosystem = 0; ecosystem < ECOSYSTEM_OTHER; ecosystem++)
			package_parse(ecosystem, file.requirement, &package);
	}
	return 0;
}
