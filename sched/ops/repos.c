#include "sched/ops/repos.h"

#include <string.h>

#include "sched/config/credential.h"

/* No other call gets secrets: those read what jobs wrote. Only the helper learns the submodules' URLs. */
int repos_add_access(const struct config *config, json_t *request)
{
	const char *op = json_string_value(json_object_get(request, "op"));
	const char *ca_file = config->network.ca_file;

	if (!op || (strcmp(op, "repo.add") != 0 && strcmp(op, "repo.fetch") != 0))
		return 0;
	AUTO(json_decref) json_t *names = credentials_names(config->credentials);

	if (!names ||
	    json_object_set_new(request, "credentials", credentials_plan(config->credentials, names)) < 0 ||
	    (ca_file && json_object_set_new(request, "ca_file", jsonx_bytes(ca_file)) < 0))
		return -ENOMEM;
	return 0;
}
