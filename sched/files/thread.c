/* The main function of a call's thread. */
#include "sched/files/call.h"
#include "sched/files/stage.h"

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

static int thread_work(struct file_op *op)
{
	static int (*const verbs[])(struct file_op *) = {
		[FILE_STAT] = file_stat,     [FILE_LIST] = file_list,     [FILE_READ] = file_read,
		[FILE_SEARCH] = file_search, [FILE_WRITE] = file_write,   [FILE_EDIT] = file_edit,
		[FILE_MOVE] = file_move,     [FILE_DELETE] = file_delete, [FILE_MKDIR] = file_mkdir,
		[FILE_CHMOD] = file_chmod,   [FILE_UNDO] = file_undo,     [FILE_SETTLE] = file_settle,
	};
	enum file_verb verb = op->request.verb;
	int (*prepare)(struct file_op *) = op->finds_unfinished ? file_await_unfinished : file_sync;

	/* A write locks only once it has its bytes. */
	if (file_open_state(op) < 0 || (verb > FILE_WRITE ? file_lock(op) : prepare(op)) < 0)
		return op->fault.code;
	if (op->must_sweep)
		stages_sweep(op);
	return verbs[verb](op);
}

void *file_thread_run(void *data)
{
	struct file_op *op = data;

	op->thread_id = gettid();
	descriptors_detach(op->files->wake_fd);
	op->root_fd = op->state_fd = op->lock_fd = op->route_lock_fd = -1;
	op->status = thread_work(op);
	if (op->rules)
		rules_free(TAKE(op->rules));
	fd_close(&op->root_fd);
	fd_close(&op->route_lock_fd);
	fd_close(&op->lock_fd);
	fd_close(&op->state_fd);
	file_ask(op, ASK_END);
	return NULL;
}
