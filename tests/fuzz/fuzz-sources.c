/* Whatever sources.json holds, what is accepted makes a well-formed environment. */
#include <string.h>

#include "sched/policy/sources-declared.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct sources *sources = NULL;
	struct fault fault;

	if (sources_parse((const char *)data, size, &sources, &fault) < 0)
		return 0;
	for (char *const *entry = sources_env(sources); *entry; entry++)
		if (!strchr(*entry, '=') || strchr(*entry, '\n'))
			abort();
	sources_free(sources);
	return 0;
}
