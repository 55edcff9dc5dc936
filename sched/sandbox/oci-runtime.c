#include <stdbool.h>
#include <stdio.h>

#include "sched/sandbox/oci-runtime.h"

/* Not PATH: a daemon may have inherited anybody's. */
static char *find_installed(const char *name)
{
	static const char *const folders[] = { "/usr/local/sbin", "/usr/local/bin", "/usr/sbin",
					       "/usr/bin",        "/sbin",          "/bin" };

	for (size_t i = 0; i < COUNT_OF(folders); i++) {
		char path[64];

		snprintf(path, sizeof(path), "%s/%s", folders[i], name);
		if (access(path, X_OK) == 0)
			return realpath(path, NULL);
	}
	return NULL;
}

int oci_runtime_find(const struct isolation_config *config, char **ret, struct fault *fault)
{
	bool is_gvisor = config->mode == ISOLATION_GVISOR;
	const char *usual = is_gvisor ? "runsc" : "crun or runc";
	char *path;

	if (config->runtime)
		path = access(config->runtime, X_OK) == 0 ? realpath(config->runtime, NULL) : NULL;
	else
		path = is_gvisor ? find_installed("runsc") : find_installed("crun") ?: find_installed("runc");
	if (path) {
		*ret = path;
		return 0;
	}
	if (config->runtime)
		fault_set(fault, -errno, "find the runtime \"%s\"", config->runtime);
	else
		fault_say(fault, -ENOENT, "the isolation \"%s\" needs %s", isolation_names[config->mode],
			  usual);
	return fault_remedy(fault, "install %s, or give its path as \"oci_runtime\" in workfs.json", usual);
}
