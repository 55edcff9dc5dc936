/*
 * Confines itself to reading one folder, and becomes ripgrep with the arguments that it was given.
 * sched/files/ripgrep.h starts it, with that folder as RIPGREP_FOLDER_FD.
 */
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/fault.h"
#include "base/filter.h"
#include "base/io.h"
#include "base/landlock.h"
#include "base/path.h"
#include "sched/files/ripgrep.h"

#define MEMORY_MAX_BYTES ((rlim_t)1 << 30)
#define NEW_ROOT "/dev" /* any folder can hold it, and this one must exist anyway */

static const char *const libraries[] = { "/lib", "/lib64", "/usr/lib", "/usr/lib64" };

static int program_open(struct fault *fault)
{
	int fd = path_open_command("rg");

	if (fd >= 0)
		return fd;
	fault_say(fault, -ENOENT, "ripgrep (rg) is not in the daemon's PATH");
	return fault_remedy(fault, "install the package ripgrep");
}

/* In a view that is the jobs' user. */
static int owner_become(void)
{
	struct stat st;

	if (geteuid() != 0)
		return 0;
	if (fstat(RIPGREP_FOLDER_FD, &st) < 0)
		return -errno;
	if (st.st_uid == 0)
		return 0;
	if (setgroups(0, NULL) < 0 || setresgid(st.st_gid, st.st_gid, st.st_gid) < 0)
		return -errno;
	return errno_result(setresuid(st.st_uid, st.st_uid, st.st_uid));
}

static int own_file_write(const char *path, const char *text)
{
	AUTO(close) int fd = open(path, O_WRONLY | O_CLOEXEC);

	return fd < 0 ? -errno : io_write_all(fd, text, strlen(text));
}

static int namespaces_enter(void)
{
	char users[32], groups[32];
	int r;

	snprintf(users, sizeof(users), "%u %u 1", geteuid(), geteuid());
	snprintf(groups, sizeof(groups), "%u %u 1", getegid(), getegid());
	/* A change of user has given the files in /proc/self to root. */
	if (prctl(PR_SET_DUMPABLE, 1L) < 0 || unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0)
		return -errno;
	r = own_file_write("/proc/self/setgroups", "deny");
	r = r ?: own_file_write("/proc/self/uid_map", users);
	r = r ?: own_file_write("/proc/self/gid_map", groups);
	return r ?: errno_result(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
}

static int folder_show(const char *path, const char *at)
{
	return path_make_dirs(at, 0755) ?: errno_result(mount(path, at, NULL, MS_BIND | MS_REC, NULL));
}

/* Without Landlock: a root that has only the libraries, and the current folder. */
static int root_replace(void)
{
	int r = namespaces_enter();

	r = r ?: errno_result(mount("tmpfs", NEW_ROOT, "tmpfs", MS_NOSUID | MS_NODEV, "mode=755"));
	for (size_t i = 0; r == 0 && i < COUNT_OF(libraries); i++) {
		char at[32];

		snprintf(at, sizeof(at), NEW_ROOT "%s", libraries[i]);
		if (access(libraries[i], F_OK) == 0)
			r = folder_show(libraries[i], at);
	}
	if (r < 0)
		return r;
	/* EINVAL: it is in a view, which lies in a tree that holds nothing else. */
	r = folder_show(".", NEW_ROOT "/searched") ?: errno_result(chdir(NEW_ROOT "/searched"));
	return r < 0 && r != -EINVAL ? r : errno_result(chroot(NEW_ROOT));
}

static int files_restrict(int program_fd)
{
	AUTO(landlock_close) struct landlock landlock = { .fd = -1 };
	int r = landlock_open(&landlock);

	if (r == -EOPNOTSUPP)
		return root_replace();
	for (size_t i = 0; r == 0 && i < COUNT_OF(libraries); i++) {
		if (access(libraries[i], F_OK) == 0)
			r = landlock_allow(&landlock, AT_FDCWD, libraries[i],
					   LANDLOCK_READ | LANDLOCK_EXECUTE);
	}
	r = r ?: landlock_allow(&landlock, program_fd, "", LANDLOCK_READ | LANDLOCK_EXECUTE);
	r = r ?: landlock_allow(&landlock, RIPGREP_FOLDER_FD, "", LANDLOCK_READ);
	return r ?: landlock_enforce(&landlock);
}

static int confine(int program_fd)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[2] = { 0 };
	int r = owner_become();

	r = r ?: errno_result(fchdir(RIPGREP_FOLDER_FD));
	r = r ?: files_restrict(program_fd);
	r = r ?: errno_result(syscall(SYS_capset, &header, none));
	r = r ?: errno_result(close_range(RIPGREP_FOLDER_FD, ~0U, CLOSE_RANGE_CLOEXEC));
	r = r ?: errno_result(prctl(PR_SET_PDEATHSIG, (long)SIGKILL));
	r = r ?: filter_install(&filter_search);
	/* These fail only if the limits are lower already. */
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	setrlimit(RLIMIT_DATA, &(struct rlimit){ MEMORY_MAX_BYTES, MEMORY_MAX_BYTES });
	return r == -EOPNOTSUPP ? 0 : r;
}

static int ripgrep_become(char **argv, struct fault *fault)
{
	/* It asks for the current folder's path, and one in a view has none. */
	static char *const env[] = { "PWD=/searched", NULL };
	int r, fd = program_open(fault);

	if (fd < 0)
		return fd;
	/* The pattern comes once the view knows whose process this is. */
	poll(&(struct pollfd){ .fd = STDIN_FILENO, .events = POLLIN }, 1, -1);
	r = confine(fd);
	if (r < 0)
		return fault_set(fault, r, "confine ripgrep");
	fexecve(fd, argv, env);
	return fault_set(fault, -errno, "run ripgrep");
}

int main(int argc, char **argv)
{
	struct fault fault;

	(void)argc;
	ripgrep_become(argv, &fault);
	fprintf(stderr, "%s\n", FAULT_MESSAGE(&fault));
	return RIPGREP_NOT_STARTED;
}
