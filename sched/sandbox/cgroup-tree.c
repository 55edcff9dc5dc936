#include "sched/sandbox/cgroup-tree.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include "base/dir.h"
#include "base/io.h"
#include "sched/sandbox/cgroup-file.h"

#define CGROUP_ROOT "/sys/fs/cgroup"
#define PREFIX "workfs-"
#define PREFIX_SIZE (sizeof(PREFIX) - 1)
#define RANDOM_DIGITS 16
#define DAEMON_GROUP "daemon"
#define SUBTREE "cgroup.subtree_control"
#define MAKE_TRIES 8

static int open_group(int parent_fd, const char *name)
{
	return errno_result(openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

static int own_group_find(struct cgroup_tree *tree, const char *controller, struct fault *fault)
{
	AUTO(free) char *list = NULL;
	AUTO(close) int top_fd = -1;
	char top[64], pid[16];
	struct statfs status;
	int r;

	snprintf(top, sizeof(top), CGROUP_ROOT "%s%s", *controller ? "/" : "", controller);
	snprintf(pid, sizeof(pid), "%d", getpid());
	top_fd = open_group(AT_FDCWD, top);
	if (top_fd < 0 || fstatfs(top_fd, &status) < 0 ||
	    status.f_type != (*controller ? CGROUP_SUPER_MAGIC : CGROUP2_SUPER_MAGIC))
		return fault_say(fault, -ENOENT, "%s is not cgroup v%d", top, *controller ? 1 : 2);
	r = cgroup_read(AT_FDCWD, "/proc/self/cgroup", &list);
	if (r < 0)
		return fault_set(fault, r, "read /proc/self/cgroup");
	/* A container may have only the end of the path mounted. */
	for (const char *path = cgroup_parse_path(list, controller); path; path = strchrnul(path + 1, '/')) {
		AUTO(close) int fd = open_group(top_fd, path[0] && path[1] ? path + 1 : ".");

		if (fd >= 0 && cgroup_lists(fd, "cgroup.procs", pid)) {
			tree->own_fd = fd_take(&fd);
			return 0;
		}
		if (!*path)
			break;
	}
	return fault_say(fault, -ENOENT, "this process's group is not beneath %s", top);
}

/* The kernel refuses to remove a group that holds a process. */
static void folder_remove(int own_fd, const char *name, int fd)
{
	AUTO(closedir) DIR *list = dir_open(fd);

	for (struct dirent *entry; list && dir_next(list, &entry) > 0;)
		if (entry->d_type == DT_DIR)
			unlinkat(fd, entry->d_name, AT_REMOVEDIR);
	unlinkat(own_fd, name, AT_REMOVEDIR);
}

static bool is_folder_name(const char *name)
{
	return !strncmp(name, PREFIX, PREFIX_SIZE) && strlen(name) == PREFIX_SIZE + RANDOM_DIGITS &&
	       strspn(name + PREFIX_SIZE, "0123456789abcdef") == RANDOM_DIGITS;
}

static void folders_sweep(const struct cgroup_tree *tree)
{
	int own_fd = tree->own_fd;
	AUTO(closedir) DIR *list = tree->is_probe ? NULL : dir_open(own_fd);

	for (struct dirent *entry; list && dir_next(list, &entry) > 0;) {
		AUTO(close) int fd = is_folder_name(entry->d_name) ? open_group(own_fd, entry->d_name) : -1;

		if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
			folder_remove(own_fd, entry->d_name, fd);
	}
}

static int folder_make(struct cgroup_tree *tree, struct fault *fault)
{
	folders_sweep(tree);
	/* Another daemon's sweep can take it before it is locked. */
	for (int i = 0; i < MAKE_TRIES; i++) {
		AUTO(close) int fd = -1;

		memcpy(tree->name, PREFIX, PREFIX_SIZE);
		if (io_random_hex(tree->name + PREFIX_SIZE, RANDOM_DIGITS + 1) < 0 ||
		    mkdirat(tree->own_fd, tree->name, 0755) < 0)
			return fault_set(fault, -errno, "create a group beneath this process's own");
		fd = open_group(tree->own_fd, tree->name);
		if (fd >= 0 && (tree->is_probe || flock(fd, LOCK_EX | LOCK_NB) == 0) &&
		    faccessat(tree->own_fd, tree->name, F_OK, 0) == 0) {
			tree->fd = fd_take(&fd);
			return 0;
		}
		unlinkat(tree->own_fd, tree->name, AT_REMOVEDIR);
	}
	return fault_say(fault, -EBUSY, "a new group could not be locked");
}

int cgroup_tree_open_v1(struct cgroup_tree *tree, const char *controller, struct fault *fault)
{
	if (own_group_find(tree, controller, fault) >= 0 && folder_make(tree, fault) >= 0)
		return 0;
	cgroup_tree_close(tree);
	return fault->code;
}

/* Under systemd, a group that it has not marked is its own, even where we could write to it. */
static bool is_delegated(int own_fd)
{
	char mark = 0;

	if (access("/run/systemd/system", F_OK) < 0)
		return true;
	if (fgetxattr(own_fd, "user.delegate", &mark, 1) < 0)
		fgetxattr(own_fd, "trusted.delegate", &mark, 1);
	return mark == '1';
}

static bool is_alone(int own_fd)
{
	AUTO(free) char *list = NULL;
	char pid[16];

	snprintf(pid, sizeof(pid), "%d\n", getpid());
	return cgroup_read(own_fd, "cgroup.procs", &list) >= 0 && !strcmp(list, pid);
}

static int controllers_hand_down(int group_fd, struct fault *fault)
{
	cgroup_write(group_fd, SUBTREE, "+cpu", fault);
	return cgroup_write(group_fd, SUBTREE, "+memory +pids", fault);
}

/* A group that hands controllers down may hold no process, so the daemon moves to a leaf. */
static int own_group_vacate(struct cgroup_tree *tree, struct fault *fault)
{
	if (mkdirat(tree->fd, DAEMON_GROUP, 0755) < 0)
		return fault_set(fault, -errno, "create a group for the daemon");
	if (cgroup_write(tree->fd, DAEMON_GROUP "/cgroup.procs", "0", fault) < 0)
		return fault->code;
	tree->has_moved = true;
	return controllers_hand_down(tree->own_fd, fault);
}

static int tree_claim_v2(struct cgroup_tree *tree, bool is_ours, struct fault *fault)
{
	/* Only the machine's root has no type. It may hold processes, and is never ours to change. */
	bool is_root = faccessat(tree->own_fd, "cgroup.type", F_OK, 0) < 0;
	const char *offer = is_root ? SUBTREE : "cgroup.controllers";

	if (!cgroup_lists(tree->own_fd, offer, "memory") || !cgroup_lists(tree->own_fd, offer, "pids"))
		return fault_say(fault, -ENOENT, "this process's group lacks the memory or pids controller");
	if (!is_ours && !is_delegated(tree->own_fd))
		return fault_say(fault, -EPERM, "systemd has not delegated this process's group");
	if (!is_root && !tree->is_probe && !is_alone(tree->own_fd))
		return fault_say(fault, -EBUSY, "the daemon's group holds other processes");
	if (folder_make(tree, fault) < 0)
		return fault->code;
	if (tree->is_probe)
		return 0;
	if (!is_root && own_group_vacate(tree, fault) < 0)
		return fault->code;
	return controllers_hand_down(tree->fd, fault);
}

int cgroup_tree_open_v2(struct cgroup_tree *tree, bool is_ours, struct fault *fault)
{
	if (own_group_find(tree, "", fault) >= 0 && tree_claim_v2(tree, is_ours, fault) >= 0)
		return 0;
	cgroup_tree_close(tree);
	return fault->code;
}

void cgroup_tree_close(struct cgroup_tree *tree)
{
	struct fault ignored;

	if (tree->has_moved) {
		cgroup_write(tree->fd, SUBTREE, "-memory -pids -cpu", &ignored);
		cgroup_write(tree->own_fd, SUBTREE, "-memory -pids -cpu", &ignored);
		cgroup_write(tree->own_fd, "cgroup.procs", "0", &ignored);
	}
	if (tree->fd >= 0) {
		folder_remove(tree->own_fd, tree->name, tree->fd);
		folders_sweep(tree);
	}
	fd_close(&tree->fd);
	fd_close(&tree->own_fd);
	tree->has_moved = false;
}
