#include "sched/init/mount-steps.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "base/dir.h"
#include "base/io.h"
#include "base/path.h"
#include "sched/init/binds.h"
#include "sched/init/cgroup-view.h"
#include "sched/init/masks.h"
#include "sched/sandbox/remedy.h"

#define INERT (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)
#define VIEW_ENTER_ATTEMPTS 100

void mount_steps_add(struct mount_steps *steps, struct mount_step step)
{
	if (steps->count == steps->capacity) {
		struct mount_step *items = reallocarray(steps->items, steps->capacity + 128, sizeof(*items));

		if (!items) {
			steps->out_of_memory = true;
			return;
		}
		steps->items = items;
		steps->capacity += 128;
	}
	step.mount_fd = -1;
	steps->items[steps->count++] = step;
}

void mount_steps_put(struct mount_steps *steps, enum mount_step_kind kind, const char *target,
		     const char *source)
{
	mount_steps_add(steps, (struct mount_step){ .kind = kind, .target = target, .source = source });
}

bool mount_steps_show(const struct mount_steps *steps, const char *path)
{
	for (size_t i = steps->count; i-- > 0;) {
		const struct mount_step *step = &steps->items[i];

		if ((step->kind == STEP_SHOW || step->kind == STEP_MASK) && path_beneath(path, step->target))
			return step->kind == STEP_SHOW;
	}
	return false;
}

void mount_steps_copy_link(struct mount_steps *steps, const char *target, const char *path)
{
	char destination[PATH_MAX];
	ssize_t size = readlink(path, destination, sizeof(destination));

	if (size > 0)
		mount_steps_put(steps, STEP_LINK, target,
				mount_steps_text(steps, "%.*s", (int)size, destination));
}

const char *mount_steps_text(struct mount_steps *steps, const char *format, ...)
{
	va_list arguments;
	char *result;
	int size;

	va_start(arguments, format);
	size = vasprintf(&result, format, arguments);
	va_end(arguments);
	steps->out_of_memory |= size < 0;
	return size < 0 ? "" : result;
}

static int restrict_mounts(int dir_fd, const char *path, unsigned attributes)
{
	struct mount_attr change = { .attr_set = attributes };

	return errno_result(
		mount_setattr(dir_fd, path, AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof(change)));
}

static int copy_tree(int dir_fd, const char *path, unsigned attributes)
{
	const unsigned flags = OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE;
	AUTO(close) int fd = errno_result(open_tree(dir_fd, path, flags));

	if (fd < 0)
		return fd;
	return restrict_mounts(fd, "", attributes) ?: fd_take(&fd);
}

/* The kernel allows this only while the host's proc is in sight, with nothing covering a part of it. */
static int open_proc(struct fault *fault)
{
	AUTO(close) int setup_fd = fsopen("proc", FSOPEN_CLOEXEC);
	int fd;

	if (setup_fd < 0 || fsconfig(setup_fd, FSCONFIG_SET_STRING, "source", "proc", 0) < 0 ||
	    fsconfig(setup_fd, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0) {
		fault_set(fault, -errno, "create /proc");
		return remedy_add(fault);
	}
	fd = errno_result(fsmount(setup_fd, FSMOUNT_CLOEXEC, INERT | MOUNT_ATTR_NOEXEC));
	if (fd >= 0)
		return fd;
	fault_set(fault, fd, "mount /proc");
	if (fd != -EPERM)
		return remedy_add(fault);
	return fault_remedy(fault, REMEDY_MASKED_PROC);
}

/*
 * A FUSE root has mode 000 until the kernel has kept an answer about its attributes, and it drops one that
 * crosses an invalidation, which the start of a parallel job sends. Each attempt asks again.
 */
static int open_in_view(int view_fd, const char *path)
{
	int fd = -EACCES;

	for (int attempt = 0; fd == -EACCES && attempt < VIEW_ENTER_ATTEMPTS; attempt++)
		fd = open_beneath(view_fd, path, O_PATH | O_DIRECTORY, 0);
	return fd;
}

/* Jobs can replace this folder, so it is opened without following links and mounted by descriptor. */
static int open_scratch(int view_fd, const char *path, struct fault *fault)
{
	AUTO(close) int folder_fd = open_in_view(view_fd, path);
	int fd = folder_fd < 0 ? folder_fd : copy_tree(folder_fd, "", INERT);

	if (fd >= 0)
		return fd;
	fault_set(fault, fd, "open the scratch folder \"%s\"", path);
	if (fd == -ELOOP || fd == -ENOTDIR || fd == -ENOENT)
		return fault_remedy(fault, "it must be a real folder on the volume, not a link or a file");
	return remedy_add(fault);
}

/* Before Linux 6.15 only an attached mount can be copied. The empty root is soon put in the same place. */
static int receive_view(int socket_fd, struct fault *fault)
{
	AUTO(close) int fd = io_receive_fd(socket_fd);

	close(socket_fd);
	if (fd < 0)
		fault_set(fault, fd, "get the view from its server");
	else if (move_mount(fd, "", AT_FDCWD, "/dev", MOVE_MOUNT_F_EMPTY_PATH) < 0)
		fault_set(fault, -errno, "attach the view");
	else
		return fd_take(&fd);
	return remedy_add(fault);
}

static int open_whole_view(const struct init_settings *settings, struct fault *fault)
{
	int fd;

	if (!settings->view_mount)
		return receive_view(settings->view_socket_fd, fault);
	if (binds_apply(settings->view_mount, settings->binds, fault) < 0)
		return fault->code;
	fd = open(settings->view_mount, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return fd < 0 ? fault_set(fault, -errno, "open the view at \"%s\"", settings->view_mount) : fd;
}

static int open_view(const struct init_settings *settings, struct fault *fault)
{
	AUTO(close) int whole_fd = open_whole_view(settings, fault);
	int fd;

	if (whole_fd < 0 || !settings->view_root)
		return fd_take(&whole_fd);
	fd = open_in_view(whole_fd, settings->view_root);
	return fd < 0 ? fault_set(fault, fd, "open the new worktree in the view") : fd;
}

static int open_source(const struct mount_step *step, int view_fd, struct fault *fault)
{
	int fd;

	if (step->kind == STEP_PROC)
		return open_proc(fault);
	if (step->kind == STEP_KEEP) {
		fd = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC);
		return fd < 0 ? fault_set(fault, -errno, "open the mount namespace") : fd;
	}
	if (step->kind == STEP_SCRATCH)
		return open_scratch(view_fd, step->source, fault);
	if (step->kind == STEP_VIEW)
		fd = copy_tree(view_fd, "", INERT);
	else if (step->kind == STEP_DEVICE)
		fd = copy_tree(AT_FDCWD, step->target, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID);
	else
		fd = copy_tree(AT_FDCWD, step->source ?: step->target, MOUNT_ATTR_RDONLY | INERT);
	if (fd >= 0)
		return fd;
	fault_set(fault, fd, "copy the mounts for \"%s\"", step->target);
	return remedy_add(fault);
}

int mount_steps_open_sources(struct mount_steps *steps, struct fault *fault)
{
	const unsigned from_view = 1U << STEP_SCRATCH | 1U << STEP_VIEW;
	const unsigned with_source =
		1U << STEP_SHOW | 1U << STEP_DEVICE | 1U << STEP_KEEP | 1U << STEP_PROC | from_view;
	AUTO(close) int view_fd = -1;

	for (struct mount_step *step = steps->items; step < steps->items + steps->count; step++) {
		if (step->kind == STEP_CGROUP)
			step->mount_fd = cgroup_view_open(step->source);
		if (!(with_source >> step->kind & 1))
			continue;
		if (view_fd < 0 && (from_view >> step->kind & 1) &&
		    (view_fd = open_view(steps->settings, fault)) < 0)
			return fault->code;
		step->mount_fd = open_source(step, view_fd, fault);
		if (step->mount_fd < 0)
			return fault->code;
	}
	return 0;
}

static int create_node(const struct mount_step *step)
{
	if (step->kind == STEP_LINK)
		return errno_result(symlink(step->source, step->target));
	if (step->is_file)
		return errno_result(mknod(step->target, S_IFREG | 0644, 0));
	return errno_result(mkdir(step->target, 0755));
}

/* Makes the step's target unless it is there. Its parent nearly always is, so that is tried first. */
static int make_target(const struct mount_step *step)
{
	int result = create_node(step);

	if (result == -ENOENT) {
		char parent[PATH_MAX];

		snprintf(parent, sizeof(parent), "%.*s", (int)(strrchr(step->target, '/') - step->target),
			 step->target);
		result = path_make_dirs(parent, 0755) ?: create_node(step);
	}
	return result == -EEXIST ? 0 : result;
}

static int write_file(const struct mount_step *step)
{
	AUTO(close) int fd = open(step->target, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);

	return fd < 0 ? -errno : io_write_all(fd, step->source, strlen(step->source));
}

/* Nothing can be mounted over a file that was removed, so the text keeps a name, which /proc will cover. */
static int supply(const struct mount_step *step, ptrdiff_t number)
{
	char path[64];
	const struct mount_step text = { .target = path, .source = step->source };
	int result;

	snprintf(path, sizeof(path), "/proc/supplied-%td", number);
	result = make_target(step) ?: write_file(&text);
	return result ?: errno_result(mount(path, step->target, NULL, MS_BIND, NULL));
}

static int attach(const struct mount_step *step)
{
	const unsigned flags = MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_SYMLINKS;

	return errno_result(move_mount(step->mount_fd, "", AT_FDCWD, step->target, flags));
}

/* Beneath /tmp the way to the mount point leads through scratch, where a job may have left a link. */
static int attach_view(const struct mount_step *step)
{
	const unsigned flags = MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH;
	AUTO(close) int fd = -1;

	if (!path_beneath(step->target, "/tmp"))
		return attach(step);
	fd = open_beneath(AT_FDCWD, step->target + 1, O_PATH | O_DIRECTORY, 0);
	return fd < 0 ? fd : errno_result(move_mount(step->mount_fd, "", fd, "", flags));
}

static int mask(const char *path)
{
	struct stat status;

	/* What process 1 can't reach, perhaps for an earlier mask, the job can't either. */
	if (stat(path, &status) < 0)
		return errno == ENOENT || errno == EACCES ? 0 : -errno;
	if (S_ISDIR(status.st_mode))
		return errno_result(mount("tmpfs", path, "tmpfs", MS_NOSUID | MS_NODEV, "mode=755"));
	return errno_result(mount("/dev/null", path, NULL, MS_BIND, NULL));
}

bool mount_steps_is_own_tmpfs(const char *path)
{
	struct statfs files;
	struct stat status;

	return lstat(path, &status) == 0 && S_ISDIR(status.st_mode) && statfs(path, &files) == 0 &&
	       files.f_type == TMPFS_MAGIC && !(files.f_flags & ST_RDONLY);
}

/* Puts an entry of a folder that has been covered back in sight, as read-only as it was. */
static int uncover(int covered_fd, const char *folder, const char *name)
{
	char path[PATH_MAX], destination[PATH_MAX] = "";
	struct mount_step step = { .kind = STEP_SHOW, .target = path };
	AUTO(close) int fd = -1;
	struct stat status;

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	if (readlinkat(covered_fd, name, destination, PATH_MAX - 1) > 0)
		return errno_result(symlink(destination, path));
	fd = copy_tree(covered_fd, name, MOUNT_ATTR_RDONLY);
	if (fd < 0 || fstat(fd, &status) < 0)
		return fd < 0 ? fd : -errno;
	step.is_file = !S_ISDIR(status.st_mode);
	step.mount_fd = fd;
	return create_node(&step) ?: attach(&step);
}

static int unseal(const struct mount_step *step)
{
	AUTO(closedir)
	DIR *covered = dir_adopt(open_beneath(AT_FDCWD, step->target + 1, O_RDONLY | O_DIRECTORY, 0));
	struct stat root, folder;
	int result;

	if (!covered || stat("/", &root) < 0 || fstat(dirfd(covered), &folder) < 0 ||
	    root.st_dev != folder.st_dev)
		return 0;
	result = errno_result(mount("tmpfs", step->target, "tmpfs", MS_NOSUID | MS_NODEV, step->source));
	for (struct dirent *entry; result == 0 && dir_next(covered, &entry) > 0;)
		result = uncover(dirfd(covered), step->target, entry->d_name);
	return result;
}

/* A tree over a covered root would hold on to all of the host's mounts. */
static int keep_tree(struct mount_steps *steps, struct mount_step *step)
{
	if (steps->old_root_is_covered)
		return 0;
	steps->tree_fd = fd_take(&step->mount_fd);
	return errno_result(unshare(CLONE_NEWNS));
}

static int run_step(struct mount_steps *steps, struct mount_step *step)
{
	int result;

	switch (step->kind) {
	case STEP_FOLDER:
	case STEP_LINK:
		result = make_target(step);
		return step->is_optional ? 0 : result;
	case STEP_FILE:
		return write_file(step);
	case STEP_SHOW:
	case STEP_DEVICE:
		if (step->is_optional && access(step->target, F_OK) < 0)
			return 0;
		return make_target(step) ?: attach(step);
	case STEP_SUPPLY:
		return supply(step, step - steps->items);
	case STEP_MASK:
		return mask(step->target);
	case STEP_SEAL:
		return restrict_mounts(AT_FDCWD, step->target, MOUNT_ATTR_RDONLY);
	case STEP_KEEP:
		return keep_tree(steps, step);
	case STEP_PTS:
		return errno_result(
			mount("devpts", step->target, "devpts", MS_NOSUID | MS_NOEXEC, step->source));
	case STEP_TMPFS:
		return errno_result(
			mount("tmpfs", step->target, "tmpfs", MS_NOSUID | MS_NODEV, step->source));
	case STEP_UNSEAL:
		return unseal(step);
	case STEP_CGROUP:
		if (step->mount_fd >= 0)
			attach(step);
		return 0;
	case STEP_PROC:
	case STEP_SCRATCH:
		return attach(step);
	case STEP_VIEW:
		return attach_view(step);
	case STEP_DENY:
		return 0; /* mount_steps_run does it, for its own faults */
	}
	return -EINVAL;
}

/*
 * Moves the current folder's mount over the old root, which can't be unmounted. Joining a mount namespace,
 * even one's own, leads to the topmost root. Unlike chroot, profiles allow that wherever they allow mounts.
 */
static int cover_old_root(void)
{
	AUTO(close) int self_fd = errno_result(syscall(SYS_pidfd_open, getpid(), 0));
	struct stat wanted, reached;

	if (self_fd < 0)
		return self_fd;
	if (stat(".", &wanted) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 ||
	    setns(self_fd, CLONE_NEWNS) < 0 || stat("/", &reached) < 0)
		return -errno;
	return reached.st_dev == wanted.st_dev ? 0 : -EXDEV;
}

/* Any folder can hold the new root for a moment; /dev is one that must exist anyway. */
static int enter_empty_root(struct mount_steps *steps, struct fault *fault)
{
	int result;

	if (mount("tmpfs", "/dev", "tmpfs", MS_NOSUID | MS_NODEV, "mode=755") < 0 || chdir("/dev") < 0) {
		fault_set(fault, -errno, "mount an empty root");
		return remedy_add(fault);
	}
	result = errno_result(syscall(SYS_pivot_root, ".", "."));
	steps->old_root_is_covered = result == -EPERM || result == -ENOSYS;
	if (steps->old_root_is_covered)
		result = cover_old_root();
	else if (result == 0 && (umount2(".", MNT_DETACH) < 0 || chdir("/") < 0))
		result = -errno;
	if (result == 0)
		return 0;
	fault_set(fault, result, "%s",
		  steps->old_root_is_covered ? "pivot_root is refused, so cover the old root" : "pivot_root");
	if (result == -EINVAL)
		return fault_remedy(fault, "run workfs from a mounted root, not from the initramfs");
	return remedy_add(fault);
}

static int enter_tree(struct mount_steps *steps, struct fault *fault)
{
	AUTO(close) int tree_fd = fd_take(&steps->tree_fd);

	if (setns(tree_fd, CLONE_NEWNS) == 0 && unshare(CLONE_NEWNS) == 0)
		return 0;
	fault_set(fault, -errno, "copy the prepared tree");
	return remedy_add(fault);
}

int mount_steps_run(struct mount_steps *steps, struct fault *fault)
{
	if ((steps->settings->tree_use == TREE_COPY ? enter_tree : enter_empty_root)(steps, fault) < 0)
		return fault->code;
	for (struct mount_step *step = steps->items; step < steps->items + steps->count; step++) {
		int result = run_step(steps, step);

		fd_close(&step->mount_fd);
		if (step->kind == STEP_DENY && masks_apply(steps->settings, fault) < 0)
			return fault->code;
		if (result >= 0)
			continue;
		fault_set(fault, result,
			  step->kind == STEP_VIEW ? "mount the volume at \"%s\"" : "set up \"%s\"",
			  step->target);
		if (step->kind == STEP_SUPPLY)
			return fault_remedy(fault,
					    "grant the file at another path: it can't replace a folder, "
					    "or be added to one that is shown from the host");
		if (result == -EACCES)
			return fault_remedy(fault,
					    "the job's user must be able to enter the folders above it");
		return remedy_add(fault);
	}
	return 0;
}
