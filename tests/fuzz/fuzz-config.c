/* Whatever workfs.json holds, a config that is accepted is one that the daemon can rely on. */
#include "sched/config/config.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(config_free) struct config *config = NULL;
	struct fault fault;

	if (config_parse((const char *)data, size, 0, 0, &config, &fault) < 0)
		return 0;
	if (config->job_uid == 0 || config->job_gid == 0 || config->default_timeout_ms < 1 ||
	    config->default_timeout_ms > config->max_timeout_ms)
		abort();
	for (char **path = config->sandbox_paths; *path; path++) {
		if ((*path)[0] != '/' || !(*path)[1])
			abort();
	}
	return 0;
}
