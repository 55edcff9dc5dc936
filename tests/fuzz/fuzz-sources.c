/* Whatever sources.json holds, what is accepted makes a well-formed environment, and can be reviewed. */
#include <string.h>

#include "base/jsonx.h"
#include "sched/config/config.h"
#include "sched/judge/judge.h"
#include "sched/policy/policy.h"
#include "sched/policy/sources-declared.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct sources *sources = NULL;
	AUTO(json_decref) json_t *inert = NULL;
	struct fault fault;

	if (sources_parse((const char *)data, size, &sources, &fault) < 0)
		return 0;
	for (char *const *entry = sources_env(sources); *entry; entry++)
		if (!strchr(*entry, '=') || strchr(*entry, '\n'))
			abort();
	inert = policy_inert_rules(&(struct policy){ .sources = sources }, &(struct config){ 0 }, "/v");
	if (!inert)
		abort();
	sources_free(sources);
	return 0;
}
