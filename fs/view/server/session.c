#include "fs/view/server/session.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/vfs.h>

#include "base/path.h"
#include "base/tree.h"
#include "fs/view/common/mount.h"
#include "fs/view/common/workers.h"
#include "fs/view/locks/lock.h"
#include "fs/view/ops/op.h"
#include "fs/view/server/exit-guard.h"
#include "fs/view/server/main-thread.h"
#include "fs/view/server/unmounter.h"

/* Newer than Debian 12's linux/fuse.h. */
#define OPCODE_STATX 52
#define OPCODE_NONE 0

static struct {
	pthread_mutex_t lock; /* held while mounting */
	char *path;
	uint64_t device;
	int connection;
	const struct view *view;
} mounted = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* Flags for our answer to the handshake. Set only until that is sent, before there are other readers. */
static uint32_t extra_flags;

static void op_init(void *data, struct fuse_conn_info *connection)
{
	connection->want &= ~(FUSE_CAP_SPLICE_READ | FUSE_CAP_SPLICE_WRITE | FUSE_CAP_SPLICE_MOVE |
			      FUSE_CAP_EXPORT_SUPPORT);
	connection->want |= connection->capable & (FUSE_CAP_PARALLEL_DIROPS | FUSE_CAP_ATOMIC_O_TRUNC);
	/* Each thread keeps a buffer of this size. */
	connection->max_write = 256 * 1024;
	/* Closes are sent in the background. One that was held back could be overtaken by a lock request. */
	connection->max_background = UINT16_MAX;
	connection->congestion_threshold = 48;
	cache_negotiate(data, connection);
}

/*
 * A libfuse 3.18 that was built without statx, as conda-forge's is, never answers that request, and its
 * caller hangs. To one that it doesn't know it answers ENOSYS, after which the kernel asks with GETATTR
 * instead.
 */
static ssize_t device_read(int fd, void *buffer, size_t size, void *data)
{
	struct fuse_in_header *header = buffer;
	ssize_t length = read(fd, buffer, size);

	(void)data;
	if (length >= (ssize_t)sizeof(*header) && header->opcode == OPCODE_STATX)
		header->opcode = OPCODE_NONE;
	return length;
}

static ssize_t device_write(int fd, struct iovec *parts, int count, void *data)
{
	(void)data;
	if (extra_flags && count == 2 && parts[1].iov_len >= FUSE_COMPAT_22_INIT_OUT_SIZE)
		((struct fuse_init_out *)parts[1].iov_base)->flags |= extra_flags;
	return writev(fd, parts, count);
}

/*
 * Unless we promise to clear set-id bits ourselves, the kernel asks for security.capability before every
 * write. libfuse 3.14 has no name for that promise, so it is added to the answer on its way out.
 */
static int session_handshake(struct fuse_session *session, struct fault *fault)
{
	static const struct fuse_custom_io io = { .read = device_read, .writev = device_write };
	struct fuse_buf request = { 0 };
	int r = fuse_session_receive_buf(session, &request);
	AUTO(free) char *memory = request.mem;
	struct fuse_init_in init = { 0 };
	size_t needed = offsetof(struct fuse_init_in, flags) + sizeof(init.flags);

	if (r < (int)(sizeof(struct fuse_in_header) + needed))
		return fault_set(fault, r < 0 ? r : -EPROTO, "read the kernel's first request");
	memcpy(&init, memory + sizeof(struct fuse_in_header), needed);
	r = fuse_session_custom_io(session, &io, fuse_session_fd(session));
	if (r < 0)
		return fault_set(fault, r, "set up libfuse");
	extra_flags = init.flags & FUSE_HANDLE_KILLPRIV_V2;
	fuse_session_process_buf(session, &request);
	extra_flags = 0;
	return fuse_session_exited(session) ? fault_set(fault, -EPROTO, "agree on a protocol with the kernel")
					    : 0;
}

static struct fuse_session *session_new(struct view *view, const char *source)
{
	struct fuse_lowlevel_ops ops = { .init = op_init };
	AUTO(free) char *source_option = NULL;
	AUTO(free) char *options = NULL;
	struct fuse_session *session;
	struct fuse_args args;

	op_lookup_register(&ops);
	op_name_register(&ops);
	op_attr_register(&ops);
	op_open_register(&ops);
	op_io_register(&ops);
	op_dir_register(&ops);
	op_lock_register(&ops);
	op_xattr_register(&ops);
	if (asprintf(&source_option, "fsname=%s", source) < 0) {
		source_option = NULL;
		return NULL;
	}
	if (fuse_opt_add_opt(&options, "nosuid,nodev,noatime,default_permissions,subtype=" MOUNT_SUBTYPE) <
		    0 ||
	    fuse_opt_add_opt_escaped(&options, source_option) < 0 ||
	    (view->read_only && fuse_opt_add_opt(&options, "ro") < 0) ||
	    (geteuid() == 0 && fuse_opt_add_opt(&options, "allow_other") < 0))
		return NULL;
	args = (struct fuse_args){ .argc = 3, .argv = (char *[]){ "workfs-view", "-o", options, NULL } };
	session = fuse_session_new(&args, &ops, sizeof(ops), view);
	fuse_opt_free_args(&args);
	return session;
}

#define OR_BIND "; or, giving up some promises, run jobs without FUSE: \"view\": \"bind\" in workfs.json"

static int check_host(const char *path, struct fault *fault)
{
	AUTO(close) int device = errno_result(open("/dev/fuse", O_RDWR | O_CLOEXEC));
	AUTO(close) int folder = errno_result(open(path, O_PATH | O_DIRECTORY | O_CLOEXEC));

	if (device < 0) {
		fault_set(fault, device, "open /dev/fuse");
		if (device == -EACCES)
			return fault_remedy(fault,
					    "let this user open it, as with: chmod 666 /dev/fuse" OR_BIND);
		return fault_remedy(
			fault,
			"load the module with: modprobe fuse; a container needs --device /dev/fuse" OR_BIND);
	}
	if (folder < 0) {
		fault_set(fault, folder, "open \"%s\"", path);
		return fault_remedy(fault, "mount on a folder that exists");
	}
	if (access(FD_PATH(folder), F_OK) < 0 && errno == ENOENT) {
		fault_say(fault, -ENOENT, "/proc/self/fd is missing");
		return fault_remedy(fault, "mount /proc");
	}
	return 0;
}

/* libfuse and fusermount3 give their reasons only on standard error. */
static int mount_with_reason(struct fuse_session *session, const char *path, struct fault *fault)
{
	AUTO(close) int saved = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
	AUTO(close) int capture = memfd_create("mount-errors", MFD_CLOEXEC);
	bool captures = saved >= 0 && capture >= 0 && dup2(capture, STDERR_FILENO) >= 0;
	int r = fuse_session_mount(session, path);
	char reason[512] = "";

	if (captures)
		dup2(saved, STDERR_FILENO);
	if (r == 0)
		return 0;
	if (captures && pread(capture, reason, sizeof(reason) - 1, 0) > 0)
		reason[strcspn(reason, "\n")] = 0;
	fault_say(fault, -EPERM, "%s", *reason ? reason : "libfuse gave no reason");
	if (geteuid() == 0)
		return fault_remedy(
			fault, "mounting needs CAP_SYS_ADMIN, or fusermount3 from the package fuse3" OR_BIND);
	return fault_remedy(fault, "install fusermount3, set-user-id, from the package fuse3, and mount on a "
				   "folder that you own; a container also needs CAP_SYS_ADMIN" OR_BIND);
}

/* The device of whatever is mounted at path, or 0. Asks no server. */
static uint64_t device_at(const char *path)
{
	struct statx x;

	return statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &x) < 0 ? 0 : statx_dev(&x);
}

static int mount_record(struct view *view, const char *path, struct fault *fault)
{
	GUARD(&mounted.lock);
	AUTO(free) char *real = realpath(path, NULL);
	AUTO(free) char *home = realpath(FD_PATH(view->context->fd), NULL);

	if (!real)
		return fault_set(fault, -errno, "find the folder");
	if (home && path_beneath(real, home)) {
		fault_say(fault, -EINVAL, "it is inside the context, so the view would contain itself");
		return fault_remedy(fault, "mount on a folder outside the volume");
	}
	if (unmounter_set_path(real, fault) < 0 || mount_with_reason(view->session, real, fault) < 0)
		return fault->code;
	mounted.device = device_at(real);
	mounted.connection = fuse_session_fd(view->session);
	mounted.path = TAKE(real);
	mounted.view = view;
	return 0;
}

/* The keeper removes this mount by itself, so mounted.device stays 0. */
static int mount_by_keeper(struct view *view, const char *seen_at, const char *source, struct fault *fault)
{
	GUARD(&mounted.lock);
	int fd = unmounter_mount(source, fault);
	char path[32];

	if (fd < 0) {
		fault_wrap(fault, "mount the view");
		return fault_remedy(fault, "mounting needs CAP_SYS_ADMIN" OR_BIND);
	}
	snprintf(path, sizeof(path), "/dev/fd/%d", fd);
	mounted.path = strdup(seen_at);
	if (!mounted.path || fuse_session_mount(view->session, path) < 0)
		return fault_set(fault, -ENOMEM, "set up libfuse");
	mounted.connection = fd;
	mounted.view = view;
	return 0;
}

int session_mount(struct view *view, const char *mount_path, const char *source, struct fault *fault)
{
	if (check_host(mount_path, fault) < 0)
		return fault_wrap(fault, "mount the view");
	view->session = session_new(view, source);
	if (!view->session)
		return fault_set(fault, -ENOMEM, "set up libfuse");
	if (unmounter_is_keeper())
		return mount_by_keeper(view, mount_path, source, fault);
	if (mount_record(view, mount_path, fault) < 0)
		return fault_wrap(fault, "mount the view on \"%s\"", mount_path);
	return 0;
}

int session_serve(struct view *view, struct fault *fault)
{
	if (session_handshake(view->session, fault) < 0 ||
	    workers_start(view->session, main_thread_stop, fault) < 0)
		return fault_wrap(fault, "mount the view on \"%s\"", mounted.path);
	return 0;
}

/* After someone has removed our mount, the next server's may be in its place, even with the same device. */
static bool mount_is_ours(void)
{
	struct pollfd connection = { .fd = mounted.connection };
	struct statfs fs;

	if (!mounted.device || device_at(mounted.path) != mounted.device)
		return false;
	return poll(&connection, 1, 0) == 0 || (statfs(mounted.path, &fs) < 0 && errno == ENOTCONN);
}

bool session_unmount(void)
{
	struct timespec deadline;
	bool is_gone;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec++;
	if (pthread_mutex_timedlock(&mounted.lock, &deadline) != 0)
		return unmounter_finish(false);
	is_gone = unmounter_finish(mount_is_ours());
	if (mounted.view && !mounted.view->volume->is_local)
		exit_guard_start(mounted.view->context->use_fd, mounted.connection);
	/* The lock is kept, so that nothing is mounted between now and the exit. */
	return is_gone;
}
