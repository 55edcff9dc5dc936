#include "sched/sandbox/cgroup-quota.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "sched/sandbox/cgroup-file.h"

static bool group_is_below(const char *path, bool is_v2, unsigned cores)
{
	AUTO(close) int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	AUTO(free) char *text = NULL;
	int64_t quota, period;

	if (fd < 0 || cgroup_read(fd, is_v2 ? "cpu.max" : "cpu.cfs_quota_us", &text) < 0)
		return false;
	quota = cgroup_parse_number(text, NULL);
	if (quota < 0)
		return false;
	period = is_v2 ? cgroup_parse_number(strchrnul(text, ' '), NULL)
		       : cgroup_read_number(fd, "cpu.cfs_period_us", NULL);
	return quota / cores < period;
}

/* A container may see its own group at the root, and a path that leads nowhere. */
static bool chain_is_below(const char *list, const char *root, const char *controller, unsigned cores)
{
	AUTO(free) char *text = NULL;
	char path[PATH_MAX];
	const char *group;

	if (cgroup_read(AT_FDCWD, list, &text) < 0)
		return false;
	group = cgroup_parse_path(text, controller);
	snprintf(path, sizeof(path), "%s/%s%s", root, controller, group ?: "");
	while (!group_is_below(path, !*controller, cores)) {
		char *slash = strrchr(path, '/');

		if (!slash || (size_t)(slash - path) <= strlen(root))
			return false;
		*slash = 0;
	}
	return true;
}

bool cgroup_quota_is_below(const char *list, const char *root, unsigned cores)
{
	return chain_is_below(list, root, "", cores) || chain_is_below(list, root, "cpu", cores);
}
