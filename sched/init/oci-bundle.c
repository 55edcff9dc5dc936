#include "sched/init/oci-bundle.h"

#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "base/io.h"
#include "sched/init/oci.h"
#include "sched/sandbox/job-user.h"

#define ROOT_PATH BUNDLE_PATH "/rootfs"
#define OWN_FILE_FLAGS "bind,ro,nosuid,nodev"

void bundle_plan_own_files(struct mount_steps *plan, bool is_gvisor)
{
	mount_steps_add(plan,
			(struct mount_step){ .kind = STEP_FILE, .target = OCI_INIT_PATH, .source = "" });
	if (is_gvisor)
		mount_steps_add(plan, (struct mount_step){
					      .kind = STEP_FILE, .target = OCI_STATX_PATH, .source = "" });
}

int bundle_plan_stage(const struct mount_steps *plan, const char *runtime_path, struct mount_steps *stage,
		      struct fault *fault)
{
	const unsigned shared = 1U << STEP_FOLDER | 1U << STEP_FILE | 1U << STEP_LINK | 1U << STEP_SHOW |
				1U << STEP_DEVICE | 1U << STEP_MASK | 1U << STEP_PROC;

	stage->settings = plan->settings;
	for (size_t i = 0; i < plan->count; i++)
		if (shared >> plan->items[i].kind & 1)
			mount_steps_add(stage, plan->items[i]);
	mount_steps_add(stage,
			(struct mount_step){ .kind = STEP_SHOW, .target = runtime_path, .is_file = true });
	mount_steps_add(stage, (struct mount_step){ .kind = STEP_FOLDER, .target = BUNDLE_CGROUPS_PATH });
	mount_steps_add(stage, (struct mount_step){ .kind = STEP_FOLDER, .target = ROOT_PATH });
	return stage->out_of_memory ? fault_set(fault, -ENOMEM, "plan the runtime's mounts") : 0;
}

/* gVisor writes only to what is listed, and a runtime fills /dev unless that is. */
static bool is_bound(const struct mount_step *step)
{
	if (step->kind == STEP_UNSEAL)
		return mount_steps_is_own_tmpfs(step->target);
	return step->kind == STEP_SCRATCH || step->kind == STEP_VIEW ||
	       (step->kind == STEP_FOLDER && !strcmp(step->target, "/dev"));
}

static int copy_mounts(const char *path)
{
	return errno_result(open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE));
}

static int place_mounts(int *fd, const char *path)
{
	AUTO(close) int mount_fd = fd_take(fd);

	if (mkdir(path, 0755) < 0 && errno != EEXIST)
		return -errno;
	return errno_result(move_mount(mount_fd, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH));
}

/* Sources are taken here and get names of their own, so the runtime follows no link of a job's to them. */
static int hold_tree(struct mount_steps *plan)
{
	/* runsc remounts the root without these, which it could not drop. Nothing there is special or setuid.
	 */
	struct mount_attr plain = { .attr_clr = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV };

	/* This /proc shows the runtime's processes. */
	if (umount2("/proc", MNT_DETACH) < 0 || mount_setattr(AT_FDCWD, "/", 0, &plain, sizeof(plain)) < 0)
		return -errno;
	for (struct mount_step *step = plan->items; step < plan->items + plan->count; step++)
		if (is_bound(step) && (step->mount_fd = copy_mounts(step->target)) < 0)
			return step->mount_fd;
	return copy_mounts("/");
}

/* A copy, since the program may lie where the job's user can't go. */
static int copy_init(int init_fd)
{
	AUTO(close) int fd = open(BUNDLE_PATH OCI_INIT_PATH, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0555);
	ssize_t size = -1;

	while (fd >= 0 && (size = sendfile(fd, init_fd, NULL, 1 << 30)) > 0)
		continue;
	return size < 0 ? -errno : 0;
}

static int write_statx(void)
{
	AUTO(close) int fd = open(BUNDLE_PATH OCI_STATX_PATH, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);

	return fd < 0 ? -errno : io_write_all(fd, bundle_statx, bundle_statx_size);
}

/* Both lists of options are separated by commas. */
static int add_mount(json_t *mounts, const char *type, const char *source, const char *target,
		     const char *flags, const char *data)
{
	const char *const lists[] = { flags, data };
	json_t *options = json_array();
	int failed = 0;

	for (size_t i = 0; i < COUNT_OF(lists); i++)
		for (const char *next = lists[i]; *next; next += *next == ',') {
			size_t length = strcspn(next, ",");

			failed |= json_array_append_new(options, json_stringn(next, length));
			next += length;
		}
	failed |= json_array_append_new(mounts, json_pack("{s:s, s:s, s:s, s:o}", "type", type, "source",
							  source, "destination", target, "options", options));
	return failed ? -EILSEQ : 0;
}

static int add_step(json_t *mounts, struct mount_step *step)
{
	char source[64];

	if (step->kind == STEP_PROC)
		return add_mount(mounts, "proc", "proc", step->target, "nosuid,nodev,noexec", "");
	if (step->kind == STEP_PTS)
		return add_mount(mounts, "devpts", "devpts", step->target, "nosuid,noexec", step->source);
	if (step->kind == STEP_TMPFS)
		return add_mount(mounts, "tmpfs", "tmpfs", step->target, "nosuid,nodev", step->source);
	if (step->kind == STEP_FILE && !strcmp(step->target, OCI_INIT_PATH))
		return add_mount(mounts, "bind", BUNDLE_PATH OCI_INIT_PATH, step->target, OWN_FILE_FLAGS, "");
	if (step->kind == STEP_FILE && !strcmp(step->target, OCI_STATX_PATH))
		return write_statx()
			       ?: add_mount(mounts, "bind", BUNDLE_PATH OCI_STATX_PATH, step->target,
					    OWN_FILE_FLAGS, "");
	if (step->mount_fd < 0)
		return 0;
	snprintf(source, sizeof(source), BUNDLE_PATH "/mount-%zu", json_array_size(mounts));
	return place_mounts(&step->mount_fd, source)
		       ?: add_mount(mounts, "bind", source, step->target, "rbind", "");
}

/*
 * With no user or network namespace listed, the container stays in ours. Its root is the job's user on the
 * host, and workfs-init needs CAP_SETFCAP to map that to the job's account.
 */
static json_t *describe(json_t *mounts)
{
	json_t *needed = json_pack("[s]", "CAP_SETFCAP");
	json_t *process = json_pack("{s:{s:i, s:i}, s:[s, s], s:[], s:s, s:b, s:{s:O, s:O, s:O}}", "user",
				    "uid", 0, "gid", 0, "args", OCI_INIT_PATH, OCI_INIT_ARGUMENT, "env",
				    "cwd", "/", "noNewPrivileges", true, "capabilities", "bounding", needed,
				    "effective", needed, "permitted", needed);
	json_t *namespaces = json_pack("[{s:s}, {s:s}, {s:s}, {s:s}]", "type", "pid", "type", "mount", "type",
				       "ipc", "type", "uts");

	return json_pack("{s:s, s:s, s:{s:s, s:b}, s:o, s:O, s:{s:o}}", "ociVersion", "1.0.2", "hostname",
			 JOB_USER_HOST, "root", "path", ROOT_PATH, "readonly", true, "process", process,
			 "mounts", mounts, "linux", "namespaces", namespaces);
}

static int write_config(struct mount_steps *plan)
{
	json_t *mounts = json_array(), *config;
	int result = 0;

	for (size_t i = 0; i < plan->count && !result; i++)
		result = add_step(mounts, &plan->items[i]);
	if (result < 0)
		return result;
	config = describe(mounts);
	return config && json_dump_file(config, BUNDLE_PATH "/config.json", 0) == 0 ? 0 : -ENOMEM;
}

int bundle_make(struct mount_steps *plan, struct mount_steps *stage, int init_fd, struct fault *fault)
{
	AUTO(close) int root_fd = hold_tree(plan);
	int result;

	if (root_fd < 0)
		return fault_set(fault, root_fd, "copy the job's mounts");
	if (mount_steps_run(stage, fault) < 0)
		return fault_wrap(fault, "make the runtime's tree");
	result = place_mounts(&root_fd, ROOT_PATH) ?: copy_init(init_fd) ?: write_config(plan);
	if (result == -EILSEQ) {
		fault_say(fault, result, "an OCI bundle can't hold a path that is not UTF-8");
		return fault_remedy(fault, "choose another folder with --volume");
	}
	return result < 0 ? fault_set(fault, result, "write the OCI bundle") : 0;
}
