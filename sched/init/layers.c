#include "sched/init/layers.h"

#include <fcntl.h>

#include "base/filter.h"
#include "base/landlock.h"
#include "sched/config/isolation.h"
#include "sched/init/mount-steps.h"
#include "sched/init/var-tmp.h"

#define OR_DO_WITHOUT ", or take it out of sandbox.require in workfs.json"

/*
 * Every rule is on the root of a mount, which keeps its inode. One on the context's folder would be lost
 * when the view has the kernel look that up afresh.
 */
static int apply_landlock(const char *volume_path, struct fault *fault)
{
	const struct {
		const char *path;
		unsigned rights;
		bool may_be_sealed;
	} rules[] = {
		{ "/", LANDLOCK_READ | LANDLOCK_EXECUTE, false },
		{ "/dev", LANDLOCK_WRITE, false },
		{ "/proc", LANDLOCK_WRITE, false },
		{ "/dev/shm", LANDLOCK_CHANGE, false },
		{ "/tmp", LANDLOCK_CHANGE, false },
		{ "/run", LANDLOCK_CHANGE, true },
		{ JOB_VAR_TMP, LANDLOCK_CHANGE, true },
		{ volume_path, LANDLOCK_CHANGE, false },
	};
	AUTO(landlock_close) struct landlock landlock = { .fd = -1 };
	int result = landlock_open_sharing_sockets(&landlock);

	if (result == -EOPNOTSUPP) {
		fault_say(fault, result, "the layer \"landlock\" is required, and this kernel offers %s",
			  landlock_abi() ? "only its ABI 1" : "none");
		return fault_remedy(fault,
				    "boot Linux 5.19 or later with landlock in lsm= and allow its calls "
				    "in the seccomp profile" OR_DO_WITHOUT);
	}
	for (size_t i = 0; i < COUNT_OF(rules) && !result; i++) {
		if (rules[i].may_be_sealed && !mount_steps_is_own_tmpfs(rules[i].path))
			continue;
		result = landlock_allow(&landlock, AT_FDCWD, rules[i].path, rules[i].rights);
		if (result < 0)
			return fault_set(fault, result, "add a Landlock rule for \"%s\"", rules[i].path);
	}
	result = result ?: landlock_enforce(&landlock);
	return result < 0 ? fault_set(fault, result, "confine the job with Landlock") : 0;
}

static int apply_seccomp(struct fault *fault)
{
	int result = filter_install(&filter_job);

	if (result != -EOPNOTSUPP)
		return result < 0 ? fault_set(fault, result, "install the seccomp filter") : 0;
	fault_say(fault, result, "the layer \"seccomp\" is required, and no filter can be installed");
	return fault_remedy(fault,
			    "use a kernel built with CONFIG_SECCOMP_FILTER and allow the call seccomp in "
			    "the container's profile" OR_DO_WITHOUT);
}

int layers_apply(const char *volume_path, unsigned required, unsigned *ret, struct fault *fault)
{
	unsigned applied = 1U << LAYER_NAMESPACES;

	for (enum layer layer = LAYER_LANDLOCK; layer < LAYER_COUNT; layer++) {
		struct fault cause = { 0 };
		int result =
			layer == LAYER_LANDLOCK ? apply_landlock(volume_path, &cause) : apply_seccomp(&cause);

		if (result == 0) {
			applied |= 1U << layer;
		} else if (result != -EOPNOTSUPP || (required & 1U << layer)) {
			*fault = cause;
			return result;
		}
	}
	*ret = applied;
	return 0;
}

/* In namespaces of its own a job could list the covered mounts, and mount a sysfs because one is there. */
int layers_check_cover(unsigned applied, struct fault *fault)
{
	if (applied & 1U << LAYER_SECCOMP)
		return 0;
	fault_say(fault, -EOPNOTSUPP,
		  "without pivot_root the layer \"seccomp\" is required, and no filter can be installed");
	return fault_remedy(fault, "allow the call pivot_root or seccomp in the container's seccomp profile");
}
