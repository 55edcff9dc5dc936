/* What a call's thread asks of the loop, and the locks that it takes. */
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/path.h"
#include "fs/context/lease.h"
#include "fs/volume/state.h"
#include "sched/files/call.h"
#include "sched/helpers/route-lock.h"
#include "worktree/manifest.h"

/*
 * Of STATE_FILES_LOCK, byte 0 is locked for a change, and the next are claims. Above them lie lease.c's byte,
 * and then those of writer-mark.c.
 */
#define LOCK_WAIT_SECONDS 120
#define LOCK_PAUSE_MAX_US 8000

void file_ask(struct file_op *op, enum file_ask ask)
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
	file_ask(op, ask);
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

struct context file_op_state(const struct file_op *op)
{
	struct context state = {
		.volume = op->context->volume,
		.fd = -1,
		.state_fd = op->state_fd,
		.state_path = op->context->state_path,
		.use_fd = -1,
	};

	snprintf(state.id, sizeof(state.id), "%s", op->request.context);
	return state;
}

static int routes_read(struct file_op *op)
{
	struct context state = file_op_state(op);

	if (file_op_changes(op) && op->route_lock_fd < 0) {
		op->route_lock_fd = route_lock_take(&state, &op->fault);
		if (op->route_lock_fd < 0)
			return op->route_lock_fd;
	}
	json_decref(TAKE(op->manifest));
	return manifest_read(&state, &op->manifest, &op->fault);
}

int file_ask_view(struct file_op *op)
{
	return ask_loop(op, ASK_VIEW);
}

int file_attach(struct file_op *op, pid_t pid)
{
	op->attached_pid = pid;
	return op->is_direct ? 0 : ask_loop(op, ASK_ATTACH);
}

int file_sync(struct file_op *op)
{
	if (routes_read(op) < 0 || file_ask_view(op) < 0)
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

int file_claim(struct file_op *op, int64_t number)
{
	int r = range_lock(op->lock_fd, F_WRLCK, number, 1);

	return r < 0 ? fault_set(&op->fault, r, "lock \"%s/" STATE_FILES_LOCK "\"", op->context->state_path)
		     : 0;
}

bool file_is_claimed(const struct file_op *op, int64_t number)
{
	return range_is_locked(op->lock_fd, number, 1) != 0;
}

int file_lock(struct file_op *op)
{
	int64_t deadline_us = clock_steady_us() + LOCK_WAIT_SECONDS * INT64_C(1000000);
	useconds_t pause_us = 250;
	int r;

	fd_close(&op->route_lock_fd);
	while ((r = range_lock(op->lock_fd, F_WRLCK, 0, 1)) == -EAGAIN) {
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
		return fault_set(&op->fault, r, "lock \"%s/" STATE_FILES_LOCK "\"", op->context->state_path);
	return file_sync(op) ?: file_roll_back(op);
}

int file_await_unfinished(struct file_op *op)
{
	if (file_lock(op) < 0)
		return op->fault.code;
	if (op->request.verb < FILE_WRITE)
		fd_close(&op->route_lock_fd);
	range_lock(op->lock_fd, F_UNLCK, 0, 1);
	return 0;
}

int file_hold_off_jobs(struct file_op *op)
{
	struct context state = file_op_state(op);

	return lease_hold_off_jobs(&state, op->lock_fd, op->files->node->inbox, &op->fault);
}

/* A call's thread makes them itself, but by then the reserve has taken its room back. */
void file_make_locks(const struct context *context)
{
	struct fault ignored;
	int fd = route_lock_take(context, &ignored);

	fd_close(&fd);
	mknodat(context->state_fd, STATE_FILES_LOCK, S_IFREG | 0600, 0);
}

int file_open_state(struct file_op *op)
{
	const char *state_path = op->context->state_path;

	op->state_fd = open(state_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (op->state_fd < 0)
		return fault_set(&op->fault, -errno, "open \"%s\"", state_path);
	if (file_op_changes(op)) {
		op->lock_fd = open_beneath(op->state_fd, STATE_FILES_LOCK, O_RDWR | O_CREAT, 0600);
		if (op->lock_fd < 0) {
			fault_set(&op->fault, op->lock_fd, "open \"%s/" STATE_FILES_LOCK "\"", state_path);
			return volume_explain(&op->fault);
		}
	}
	return 0;
}
