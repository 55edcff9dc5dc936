/*
 * The loop on io_uring. Each watch has at most one single-shot poll in the kernel, and
 * gets a new one after each completion, which makes it level-triggered. A whole turn's
 * polls and its sleep share one system call.
 *
 * No request stays in the submission queue while callbacks run: they may close the
 * descriptor that it names.
 */
#include <liburing.h>
#include <sys/epoll.h>

#include "sched/core/loop-private.h"

#define SUBMISSION_ENTRIES 256
#define COMPLETION_ENTRIES 1024
#define NEEDED_FEATURES (IORING_FEAT_NODROP | IORING_FEAT_EXT_ARG)

/* A filter may allow io_uring_setup and still refuse io_uring_enter. */
static int ring_probe(struct io_uring *ring)
{
	struct io_uring_sqe *request = io_uring_get_sqe(ring);
	int r;

	if ((ring->features & NEEDED_FEATURES) != NEEDED_FEATURES)
		return -EOPNOTSUPP;
	io_uring_prep_nop(request);
	io_uring_sqe_set_data(request, NULL);
	r = io_uring_submit_and_wait(ring, 1);
	if (r != 1)
		return r < 0 ? r : -EIO;
	io_uring_cq_advance(ring, 1);
	return 0;
}

static int ring_open(struct loop *loop)
{
	AUTO(free) struct io_uring *ring = calloc(1, sizeof(*ring));
	struct io_uring_params params = {
		.flags = IORING_SETUP_CQSIZE | IORING_SETUP_SUBMIT_ALL | IORING_SETUP_COOP_TASKRUN,
		.cq_entries = COMPLETION_ENTRIES,
	};
	int r = ring ? io_uring_queue_init_params(SUBMISSION_ENTRIES, ring, &params) : -ENOMEM;

	if (r < 0)
		return r;
	r = ring_probe(ring);
	if (r < 0) {
		io_uring_queue_exit(ring);
		return r;
	}
	loop->state = TAKE(ring);
	return 0;
}

static void ring_complete(struct loop_entry *entry, int result)
{
	bool was_relayed = entry->relay_fd >= 0;

	fd_close(&entry->relay_fd);
	entry->needs_relay = !was_relayed && result > 0 && !(result & (entry->armed | POLLHUP | POLLERR));
	entry->armed = 0;
	entry->canceling = false;
	if (entry->stopped) {
		loop_entry_free(entry);
		return;
	}
	loop_entry_mark_changed(entry);
	if (was_relayed)
		return;
	if (result >= 0)
		loop_entry_mark_ready(entry, (unsigned)result);
	else if (result != -ECANCELED)
		loop_entry_mark_ready(entry, result == -EBADF ? POLLERR : entry->wanted);
}

static bool is_transient(int result)
{
	return result == -EINTR || result == -ETIME || result == -EBUSY || result == -EAGAIN;
}

/* Takes every completion, including those that the queue had no room for. */
static int ring_reap(struct io_uring *ring)
{
	for (;;) {
		struct io_uring_cqe *completion;
		unsigned head, count = 0;
		int r;

		io_uring_for_each_cqe(ring, head, completion)
		{
			if (completion->user_data)
				ring_complete(io_uring_cqe_get_data(completion), completion->res);
			count++;
		}
		io_uring_cq_advance(ring, count);
		if (!io_uring_cq_has_overflow(ring))
			return 0;
		r = io_uring_get_events(ring);
		if (r < 0 && !is_transient(r))
			return r;
	}
}

static int ring_submit_all(struct io_uring *ring)
{
	while (io_uring_sq_ready(ring) > 0) {
		int r = io_uring_submit(ring);

		if (r < 0 && is_transient(r))
			r = ring_reap(ring);
		if (r < 0)
			return r;
	}
	return 0;
}

/*
 * io_uring reports POLLRDHUP unasked, so waiting to write to a full socket whose peer has stopped
 * sending would spin. Such a wait goes through an epoll instance of its own, and
 * when that ends, a direct poll finds out what is ready.
 */
static bool relay_open(struct loop_entry *entry)
{
	AUTO(close) int fd = epoll_create1(EPOLL_CLOEXEC);

	if (fd < 0 ||
	    epoll_ctl(fd, EPOLL_CTL_ADD, entry->fd, &(struct epoll_event){ .events = entry->wanted }) < 0)
		return false;
	entry->relay_fd = fd_take(&fd);
	return true;
}

/*
 * A poll for more than is wanted is left to fire once, unheard. One for too little is canceled,
 * and its completion brings the entry back here. Unlike POLL_REMOVE, a cancel also
 * reaches a poll that is just being woken.
 */
static void ring_apply(struct io_uring *ring, struct loop_entry *entry)
{
	struct io_uring_sqe *request;

	if (!entry->armed && entry->wanted) {
		request = io_uring_get_sqe(ring);
		if (entry->needs_relay && relay_open(entry))
			io_uring_prep_poll_add(request, entry->relay_fd, POLLIN);
		else
			io_uring_prep_poll_add(request, entry->fd, entry->wanted);
		io_uring_sqe_set_data(request, entry);
		entry->armed = entry->wanted;
	} else if (entry->armed && !entry->canceling && (entry->stopped || entry->wanted & ~entry->armed)) {
		request = io_uring_get_sqe(ring);
		io_uring_prep_cancel(request, entry, 0);
		io_uring_sqe_set_data(request, NULL);
		entry->canceling = true;
	}
}

static int ring_sleep(struct io_uring *ring, int64_t timeout_us)
{
	struct __kernel_timespec timeout = { timeout_us / 1000000, timeout_us % 1000000 * 1000 };
	struct io_uring_cqe *first;

	if (timeout_us == 0)
		return io_uring_submit_and_get_events(ring);
	if (timeout_us < 0)
		return io_uring_submit_and_wait(ring, 1);
	return io_uring_submit_and_wait_timeout(ring, &first, 1, &timeout, NULL);
}

static int ring_wait(struct loop *loop, int64_t timeout_us)
{
	struct io_uring *ring = loop->state;
	int r;

	while (!list_is_empty(&loop->changed)) {
		if (io_uring_sq_space_left(ring) > 0)
			ring_apply(ring, loop_take_changed(loop));
		else if ((r = ring_submit_all(ring)) < 0)
			return r;
	}
	r = ring_sleep(ring, list_is_empty(&loop->ready) ? timeout_us : 0);
	if (r < 0 && !is_transient(r))
		return r;
	r = ring_submit_all(ring);
	return r < 0 ? r : ring_reap(ring);
}

static void ring_stop(struct loop_entry *entry)
{
	entry->stopped = true;
	if (entry->armed)
		loop_entry_mark_changed(entry);
	else
		loop_entry_free(entry);
}

/* The kernel tears a ring down in the background, so the files are taken back first. */
static void ring_close(struct loop *loop)
{
	while (loop->entry_count > 0 && ring_wait(loop, -1) == 0)
		;
	io_uring_queue_exit(loop->state);
	free(loop->state);
	LIST_EACH (entry, &loop->entries, struct loop_entry, link)
		loop_entry_free(entry);
}

const struct loop_backend loop_uring = { "io_uring", ring_open, ring_close, ring_stop, ring_wait };
