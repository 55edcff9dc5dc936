/* The thread's side of a call. */
#include <fcntl.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "sched/files/call.h"
#include "sched/files/stage.h"
#include "sched/helpers/route-lock.h"
#include "worktree/manifest.h"

/* In the context's state. Byte 0 is locked for a change, and the others are claims. */
#define LOCK_FILE "files.lock"
#define LOCK_WAIT_SECONDS 120
#define LOCK_PAUSE_MAX_US 8000

/*
 * Gives the thread a table of descriptors of its own. Otherwise each process that the daemon starts would
 * close its copies of our files, and so wait for this view even if it hangs. From here on, /proc/self/fd and
 * every descriptor that others opened are out of bounds. Where the call is refused, the table stays shared.
 */
static void descriptors_detach(unsigned kept_fd)
{
	bool may_detach = true;

	/* ThreadSanitizer knows of only one table. */
#if defined(__SANITIZE_THREAD__)
	may_detach = false;
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
	may_detach = false;
#endif
#endif
	if (may_detach && close_range(kept_fd + 1, ~0u, CLOSE_RANGE_UNSHARE) == 0)
		close_range(STDERR_FILENO + 1, kept_fd - 1, 0);
}

static void ask_post(struct file_op *op, enum file_ask ask)
{
	struct files *files = op->files;

	op->ask = ask;
	pthread_mutex_lock(&files->lock);
	list_append(&files->asking, &op->ask_link);
	pthread_mutex_unlock(&files->lock);
	eventfd_write(files->wake_fd, 1);
}

static int ask_loop(struct file_op *op, enum file_ask ask)
{
	ask_post(op, ask);
	while (sem_wait(&op->answered) < 0)
		continue;
	return file_step(op);
}

int file_step(struct file_op *op)
{
	op->steps++;
	return op->is_stopped ? fault_say(&op->fault, -ECANCELED, "the call was stopped") : 0;
}

int file_announce(struct file_op *op, const json_t *announcement)
{
	op->announcement = announcement;
	return ask_loop(op, ASK_ANNOUNCE);
}

int file_send(struct file_op *op, const char *data, size_t size)
{
	op->output = data;
	op->output_size = size;
	return ask_loop(op, ASK_OUTPUT);
}

/* A slow caller must not keep a worktree from being added. file_lock takes the routes' lock again. */
int file_receive(struct file_op *op)
{
	fd_close(&op->route_lock_fd);
	return ask_loop(op, ASK_INPUT);
}

static int routes_read(struct file_op *op)
{
	struct context state = {
		.volume = op->context->volume,
		.fd = -1,
		.state_fd = op->state_fd,
		.state_path = op->context->state_path,
		.use_fd = -1,
	};

	snprintf(state.id, sizeof(state.id), "%s", op->request.context);
	if (file_op_changes(op) && op->route_lock_fd < 0) {
		op->route_lock_fd = route_lock_take(&state, &op->fault);
		if (op->route_lock_fd < 0)
			return op->route_lock_fd;
	}
	json_decref(TAKE(op->manifest));
	return manifest_read(&state, &op->manifest, &op->fault);
}

int file_sync(struct file_op *op)
{
	if (routes_read(op) < 0 || ask_loop(op, ASK_VIEW) < 0)
		return op->fault.code;
	route_lock_advance(op->route_lock_fd, op->manifest);
	if (op->rules)
		rules_free(TAKE(op->rules));
	if (rules_parse(op->rule_list, &op->rules, &op->fault) < 0)
		return op->fault.code;
	if (op->root_fd < 0)
		op->root_fd = open(op->mount_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (op->root_fd < 0 || faccessat(op->root_fd, op->request.context, F_OK, 0) < 0)
		return fault_say(&op->fault, -EIO, "the view of context \"%s\" can't be opened: %m",
				 op->request.context);
	return 0;
}

static struct flock byte_at(int64_t number)
{
	return (struct flock){ .l_type = F_WRLCK, .l_start = number, .l_len = 1 };
}

static int byte_lock(const struct file_op *op, int64_t number)
{
	struct flock byte = byte_at(number);

	return errno_result(fcntl(op->lock_fd, F_OFD_SETLK, &byte));
}

int file_claim(struct file_op *op, int64_t number)
{
	int r = byte_lock(op, number);

	return r < 0 ? fault_set(&op->fault, r, "lock \"%s/" LOCK_FILE "\"", op->context->state_path) : 0;
}

bool file_is_claimed(const struct file_op *op, int64_t number)
{
	struct flock byte = byte_at(number);

	return fcntl(op->lock_fd, F_OFD_GETLK, &byte) < 0 || byte.l_type != F_UNLCK;
}

int file_lock(struct file_op *op)
{
	int64_t deadline_us = clock_steady_us() + LOCK_WAIT_SECONDS * INT64_C(1000000);
	useconds_t pause_us = 250;
	int r;

	fd_close(&op->route_lock_fd);
	while ((r = byte_lock(op, 0)) == -EAGAIN || r == -EACCES) {
		if (file_step(op) < 0)
			return op->fault.code;
		if (clock_steady_us() > deadline_us)
			return fault_say(&op->fault, -EBUSY,
					 "other file calls kept context \"%s\" busy for %d s",
					 op->request.context, LOCK_WAIT_SECONDS);
		usleep(pause_us);
		pause_us = pause_us < LOCK_PAUSE_MAX_US ? 2 * pause_us : pause_us;
	}
	if (r < 0)
		return fault_set(&op->fault, r, "lock \"%s/" LOCK_FILE "\"", op->context->state_path);
	return file_sync(op);
}

static int thread_work(struct file_op *op)
{
	static int (*const verbs[])(struct file_op *) = {
		[FILE_STAT] = file_stat,     [FILE_LIST] = file_list,     [FILE_READ] = file_read,
		[FILE_SEARCH] = file_search, [FILE_WRITE] = file_write,   [FILE_EDIT] = file_edit,
		[FILE_MOVE] = file_move,     [FILE_DELETE] = file_delete, [FILE_MKDIR] = file_mkdir,
		[FILE_CHMOD] = file_chmod,
	};
	const char *state_path = op->context->state_path;
	enum file_verb verb = op->request.verb;

	op->state_fd = open(state_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (op->state_fd < 0)
		return fault_set(&op->fault, -errno, "open \"%s\"", state_path);
	if (file_op_changes(op)) {
		op->lock_fd = open_beneath(op->state_fd, LOCK_FILE, O_RDWR | O_CREAT, 0600);
		if (op->lock_fd < 0)
			return fault_set(&op->fault, op->lock_fd, "open \"%s/" LOCK_FILE "\"", state_path);
	}
	/* A write locks only once it has its bytes. */
	if ((verb > FILE_WRITE ? file_lock(op) : file_sync(op)) < 0)
		return op->fault.code;
	if (op->must_sweep)
		stages_sweep(op);
	return verbs[verb](op);
}

void *file_thread_run(void *data)
{
	struct file_op *op = data;

	descriptors_detach(op->files->wake_fd);
	op->root_fd = op->state_fd = op->lock_fd = op->route_lock_fd = -1;
	op->status = thread_work(op);
	if (op->rules)
		rules_free(TAKE(op->rules));
	fd_close(&op->root_fd);
	fd_close(&op->route_lock_fd);
	fd_close(&op->lock_fd);
	fd_close(&op->state_fd);
	ask_post(op, ASK_END);
	return NULL;
}
