#include "fs/view/server/session.h"

#include <linux/fuse.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>

#include "fs/view/common/workers.h"
#include "fs/view/locks/lock.h"
#include "fs/view/ops/op.h"
#include "fs/view/server/exit-guard.h"
#include "fs/view/server/setup.h"

/* Newer than Debian 12's linux/fuse.h. */
#define OPCODE_STATX 52
#define OPCODE_NONE 0
#define FLAGS2_ALLOW_IDMAP (1U << 8)

static pthread_mutex_t served_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list served = { &served, &served };

/* For our answer to the handshake, which the thread that reads it sends. */
static _Thread_local struct fuse_init_in extra;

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
	if (extra.flags && count == 2 && parts[1].iov_len >= FUSE_COMPAT_22_INIT_OUT_SIZE)
		((struct fuse_init_out *)parts[1].iov_base)->flags |= extra.flags;
	if (extra.flags2 && count == 2 && parts[1].iov_len >= sizeof(struct fuse_init_out))
		((struct fuse_init_out *)parts[1].iov_base)->flags2 |= extra.flags2;
	return writev(fd, parts, count);
}

/*
 * Unless we promise to clear set-id bits ourselves, the kernel asks for security.capability before every
 * write. libfuse 3.14 has no name for that promise, nor for allowing id-mapped mounts, so both are added to
 * the answer on its way out.
 */
static int session_handshake(struct fuse_session *session, struct fault *fault)
{
	static const struct fuse_custom_io io = { .read = device_read, .writev = device_write };
	struct fuse_buf request = { 0 };
	int r = fuse_session_receive_buf(session, &request);
	AUTO(free) char *memory = request.mem;
	struct fuse_init_in init = { 0 };
	size_t size = r - sizeof(struct fuse_in_header);

	if (r < (int)(sizeof(struct fuse_in_header) + offsetof(struct fuse_init_in, flags2)))
		return fault_set(fault, r < 0 ? r : -EPROTO, "read the kernel's first request");
	memcpy(&init, memory + sizeof(struct fuse_in_header), size < sizeof(init) ? size : sizeof(init));
	r = fuse_session_custom_io(session, &io, fuse_session_fd(session));
	if (r < 0)
		return fault_set(fault, r, "set up libfuse");
	extra.flags = init.flags & (FUSE_HANDLE_KILLPRIV_V2 | FUSE_INIT_EXT);
	extra.flags2 = getenv("WORKFS_VIEW_NO_IDMAP") ? 0 : init.flags2 & FLAGS2_ALLOW_IDMAP;
	fuse_session_process_buf(session, &request);
	extra = (struct fuse_init_in){ 0 };
	return fuse_session_exited(session) ? fault_set(fault, -EPROTO, "agree on a protocol with the kernel")
					    : 0;
}

/* Takes *device_fd if it succeeds. */
static int session_connect(struct view *view, int *device_fd, struct fault *fault)
{
	struct fuse_args args = { .argc = 1, .argv = (char *[]){ "workfs-view", NULL } };
	struct fuse_lowlevel_ops ops = { .init = op_init };
	char path[32];

	if (*device_fd < 0)
		return fault_set(fault, *device_fd, "receive the view's connection");
	op_lookup_register(&ops);
	op_name_register(&ops);
	op_attr_register(&ops);
	op_open_register(&ops);
	op_io_register(&ops);
	op_dir_register(&ops);
	op_lock_register(&ops);
	op_xattr_register(&ops);
	view->session = fuse_session_new(&args, &ops, sizeof(ops), view);
	fuse_opt_free_args(&args);
	snprintf(path, sizeof(path), "/dev/fd/%d", *device_fd);
	if (!view->session || fuse_session_mount(view->session, path) < 0)
		return fault_set(fault, -ENOMEM, "set up libfuse");
	fd_take(device_fd);
	return 0;
}

/* In this order, since a notification may wait for a request. */
void session_end(struct view *view)
{
	pthread_mutex_lock(&served_lock);
	list_remove(&view->link);
	pthread_mutex_unlock(&served_lock);
	cache_stop(view);
	locks_end_waits(view);
	workers_stop(view);
	if (view->session)
		fuse_session_destroy(view->session);
	op_close_all(view);
	view_free(view);
}

int session_start(struct view *base, bool for_jobs, struct request *request,
		  void (*on_end)(struct view *view), struct view **ret, struct fault *fault)
{
	struct view *view;

	if (view_new(base, for_jobs, request->json, &view, fault) < 0)
		return fault->code;
	if (session_connect(view, &request->fds[0], fault) < 0 ||
	    session_handshake(view->session, fault) < 0 || workers_start(view, on_end, fault) < 0) {
		session_end(view);
		return fault_wrap(fault, "serve the view");
	}

	GUARD(&served_lock);
	list_append(&served, &view->link);
	*ret = view;
	return 0;
}

/* The lock is kept, so that the list stays as it is until the exit. */
void sessions_freeze(void)
{
	pthread_mutex_lock(&served_lock);
	LIST_EACH (view, &served, struct view, link)
		cache_freeze(view);
}

void sessions_guard_exit(void)
{
	const struct view *first = LIST_FRONT(&served, struct view, link);
	AUTO(close)
	int guard_fd = first && !first->volume->is_local ? exit_guard_start(first->context->use_fd) : -1;

	/* So that the views' users don't hang too. The number is kept from threads that still use it. */
	LIST_EACH (view, &served, struct view, link) {
		if (guard_fd >= 0)
			dup2(guard_fd, fuse_session_fd(view->session));
	}
}
