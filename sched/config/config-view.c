#include "sched/config/config-view.h"

#include <string.h>

#include "base/size.h"

static bool sets_quota(const char *name, const json_t *value)
{
	if (strcmp(name, "quota_bytes") != 0 && strcmp(name, "quota_inodes") != 0)
		return false;
	return json_is_string(value) ? size_parse(json_string_value(value)) != 0
				     : json_number_value(value) != 0;
}

int view_config_read(const struct jsonfile *file, bool *ret_binds, struct fault *fault)
{
	AUTO(jsonfile_member_clear) struct jsonfile_member member = jsonfile_enter(file->root);
	size_t quota_at = 0;
	bool binds = false;
	int r;

	while ((r = jsonfile_next(file, &member)) > 0) {
		const char *name = json_string_value(member.key),
			   *word = json_string_value(member.value) ?: "";

		if (!quota_at && sets_quota(name, member.value))
			quota_at = member.key_start;
		if (strcmp(name, "view") != 0)
			continue;
		binds = strcmp(word, "bind") == 0;
		if (!binds && strcmp(word, "fuse") != 0)
			return jsonfile_refuse(file, member.key_start, fault,
					       "\"view\" must be \"fuse\" or \"bind\"");
	}
	if (r < 0)
		return fault_set(fault, r, "read \"%s\"", file->name);
	if (binds && quota_at) {
		jsonfile_refuse(file, quota_at, fault, BIND_SETTING " can't enforce a quota");
		return fault_remedy(fault, "remove the key and limit the volume itself, " BIND_OR_FUSE);
	}
	*ret_binds = binds;
	return 0;
}
