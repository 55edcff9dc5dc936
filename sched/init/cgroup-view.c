#include "sched/init/cgroup-view.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include "sched/sandbox/cgroup-file.h"

#define CGROUPS_PATH "/sys/fs/cgroup"

/* Java takes no notice of the first three unless it finds the others too. */
static const char *const v1_controllers[] = { "memory", "pids", "cpu", "cpuacct", "cpuset" };

#define V1_MEMORY 1U
#define V2 (1U << COUNT_OF(v1_controllers))

/* A bit for each of v1_controllers, if memory is among them; or else V2. */
static unsigned find_hierarchies(void)
{
	AUTO(free) char *list = NULL;
	unsigned found = 0;

	if (cgroup_read(AT_FDCWD, "/proc/self/cgroup", &list) < 0)
		return 0;
	for (size_t i = 0; i < COUNT_OF(v1_controllers); i++) {
		AUTO(free) char *copy = strdup(list);

		if (copy && cgroup_parse_path(copy, v1_controllers[i]))
			found |= 1U << i;
	}
	return found & V1_MEMORY ? found : V2;
}

void cgroup_view_plan(struct mount_steps *steps, enum mount_step_kind kind)
{
	struct mount_step step = { .kind = kind, .target = CGROUPS_PATH, .is_optional = true };

	if (steps->settings->cgroup_hierarchies == V2)
		mount_steps_add(steps, step);
	for (size_t i = 0; i < COUNT_OF(v1_controllers); i++) {
		if (!(steps->settings->cgroup_hierarchies >> i & 1))
			continue;
		step.target = mount_steps_text(steps, CGROUPS_PATH "/%s", v1_controllers[i]);
		step.source = v1_controllers[i];
		mount_steps_add(steps, step);
	}
}

struct scout {
	const struct limit_entry *entry;
	int namespace_fd;
};

/* It borrows process 1's memory and descriptors while that waits, and makes only system calls. */
static int scout_main(void *argument)
{
	struct scout *scout = argument;

	for (int i = 0; i < scout->entry->cgroup_count; i++)
		if (write(scout->entry->cgroup_fds[i], "0", 1) < 0)
			return 1;
	if (unshare(CLONE_NEWCGROUP) == 0)
		scout->namespace_fd = open("/proc/self/ns/cgroup", O_RDONLY | O_CLOEXEC);
	return 0;
}

/* A namespace's root is the group of whoever makes it, and process 1 must stay outside the job's limits. */
unsigned cgroup_view_enter(const struct limit_entry *entry)
{
	static _Alignas(64) char stack[16 * 1024];
	unsigned hierarchies = find_hierarchies();
	struct scout scout = { .entry = entry, .namespace_fd = -1 };
	int pid = clone(scout_main, stack + sizeof(stack), CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD,
			&scout);
	AUTO(close) int fd = scout.namespace_fd;

	if (pid > 0)
		TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
	return fd >= 0 && setns(fd, CLONE_NEWCGROUP) == 0 ? hierarchies : 0;
}

static int mount_hierarchy(const char *controller, const char *companion)
{
	const unsigned attributes =
		MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC;
	AUTO(close) int fd = fsopen(controller ? "cgroup" : "cgroup2", FSOPEN_CLOEXEC);

	if (fd < 0 || fsconfig(fd, FSCONFIG_SET_STRING, "source", "cgroup", 0) < 0 ||
	    (controller && fsconfig(fd, FSCONFIG_SET_FLAG, controller, NULL, 0) < 0) ||
	    (companion && fsconfig(fd, FSCONFIG_SET_FLAG, companion, NULL, 0) < 0) ||
	    fsconfig(fd, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
		return -errno;
	return errno_result(fsmount(fd, FSMOUNT_CLOEXEC, attributes));
}

int cgroup_view_open(const char *controller)
{
	int fd = mount_hierarchy(controller, NULL);

	/* systemd mounts these two together, and a hierarchy is named by all that it has. */
	if (fd < 0 && controller && (!strcmp(controller, "cpu") || !strcmp(controller, "cpuacct")))
		return mount_hierarchy("cpu", "cpuacct");
	return fd;
}
