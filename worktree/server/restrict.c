#include "worktree/server/restrict.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/filter.h"
#include "base/landlock.h"
#include "base/path.h"
#include "fs/volume/storage.h"
#include "worktree/common/base.h"
#include "worktree/layout.h"

#define OWN (LANDLOCK_READ | LANDLOCK_CHANGE)

/* Root keeps what it takes to handle other users' files. */
static int drop_capabilities(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[2];
	unsigned kept = 1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_DAC_READ_SEARCH |
			1U << CAP_FOWNER | 1U << CAP_FSETID;

	if (syscall(SYS_capget, &header, sets) < 0)
		return -errno;
	sets[0] = (struct __user_cap_data_struct){ sets[0].effective & kept, sets[0].permitted & kept, 0 };
	sets[1] = (struct __user_cap_data_struct){ 0 };
	return errno_result(syscall(SYS_capset, &header, sets));
}

static int find_folder(const struct volume *volume, int dir_fd, const char *name)
{
	storage_refresh(volume, dir_fd);
	return open_beneath(dir_fd, name, O_PATH | O_DIRECTORY, 0);
}

/* A folder that can't be opened gets no rule. The call then meets the same trouble, and explains it. */
static int allow_folder(const struct landlock *landlock, int fd, unsigned rights)
{
	return fd < 0 ? 0 : landlock_allow(landlock, fd, "", rights);
}

static int allow_bases(const struct landlock *landlock, const struct git_call *call, unsigned reach)
{
	const struct volume *volume = call->volume;
	AUTO(close) int locks_fd = storage_open_dir(volume, volume->state_fd, BASE_STATE_DIR);
	AUTO(close) int repos_fd = find_folder(volume, volume->fd, REPOS_DIR);
	AUTO(close) int base_fd = -1;
	int r = allow_folder(landlock, locks_fd, OWN);

	if (reach & REACH_BASES) {
		r = r ?: allow_folder(landlock, volume->contexts_fd, LANDLOCK_READ);
		return r ?: allow_folder(landlock, repos_fd, OWN);
	}
	if (repos_fd >= 0 && call->name)
		base_fd = find_folder(volume, repos_fd, call->name);
	return r ?: allow_folder(landlock, base_fd, OWN);
}

static int apply_landlock(const struct git_call *call, unsigned reach)
{
	static const char *const libraries[] = { "/usr/lib", "/usr/lib64" };
	AUTO(landlock_close) struct landlock landlock = { .fd = -1 };
	int r = landlock_open(&landlock);

	/* On network storage, a folder is opened to learn of other nodes' changes in it. */
	r = r ?: allow_folder(&landlock, call->volume->fd, LANDLOCK_LIST);
	r = r ?: allow_folder(&landlock, call->volume->trash_fd, OWN);
	r = r ?: allow_bases(&landlock, call, reach);
	if (call->context) {
		r = r
			    ?: allow_folder(&landlock, call->context->fd,
					    reach & REACH_ONLY_READS ? LANDLOCK_READ : OWN);
		r = r ?: allow_folder(&landlock, call->context->state_fd, OWN);
	}
	r = r ?: allow_folder(&landlock, call->draft_fd, OWN);
	/* iconv loads a module for each encoding. */
	for (size_t i = 0; i < COUNT_OF(libraries) && r == 0; i++)
		r = access(libraries[i], F_OK) < 0
			    ? 0
			    : landlock_allow(&landlock, AT_FDCWD, libraries[i], LANDLOCK_READ);
	if (reach & REACH_SOURCE) {
		r = r ?: landlock_allow(&landlock, AT_FDCWD, "/", LANDLOCK_READ | LANDLOCK_EXECUTE);
		r = r ?: landlock_allow(&landlock, AT_FDCWD, "/dev/null", LANDLOCK_WRITE);
	}
	return r ?: landlock_enforce(&landlock);
}

int restrict_call(const struct git_call *call, unsigned reach, struct fault *fault)
{
	int r;

	/* Reflogs have local times, and the zone's file is about to be out of reach. */
	tzset();
	/* A rule needs its folder. If it can't be made, the call says why. */
	if (reach & REACH_NEW_BASE)
		mkdirat(call->volume->fd, REPOS_DIR, 0755);
	r = apply_landlock(call, reach);
	if (r < 0 && r != -EOPNOTSUPP)
		return fault_set(fault, r, "confine the git helper with Landlock");
	r = drop_capabilities();
	if (r < 0)
		return fault_set(fault, r, "drop the git helper's capabilities");
	r = filter_install(reach & REACH_SOURCE ? &filter_git_source : &filter_git);
	if (r < 0 && r != -EOPNOTSUPP)
		return fault_set(fault, r, "install the git helper's seccomp filter");
	return 0;
}
