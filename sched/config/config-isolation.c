#include "sched/config/config-isolation.h"

#include <limits.h>
#include <string.h>

#include "sched/config/config-text.h"

const char *const isolation_names[ISOLATION_COUNT] = { "namespaces", "container", "gvisor" };

static int read_runtime(const struct jsonfile *file, const struct jsonfile_member *member, char **ret,
			struct fault *fault)
{
	const char *text = json_string_value(member->value) ?: "";

	if (json_is_null(member->value))
		return 0;
	if (text[0] != '/' || strlen(text) >= PATH_MAX || text_has_control(text))
		return jsonfile_refuse(file, member->key_start, fault,
				       "\"oci_runtime\" must be a program's absolute path, or null");
	*ret = strdup(text);
	return *ret ? 0 : fault_set(fault, -ENOMEM, "read \"%s\"", file->name);
}

int isolation_config_read(const struct jsonfile *file, const struct jsonfile_member *member,
			  struct isolation_config *config, struct fault *fault)
{
	const char *text = json_string_value(member->value) ?: "";

	if (!strcmp(json_string_value(member->key), "oci_runtime"))
		return read_runtime(file, member, &config->runtime, fault);
	for (enum isolation mode = 0; mode < ISOLATION_COUNT; mode++)
		if (!strcmp(text, isolation_names[mode])) {
			config->mode = mode;
			return 0;
		}
	return jsonfile_refuse(file, member->key_start, fault,
			       "\"isolation\" must be \"namespaces\", \"container\" or \"gvisor\"");
}
