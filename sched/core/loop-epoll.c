/* The loop on epoll. */
#include <fcntl.h>
#include <limits.h>
#include <sys/epoll.h>

#include "sched/core/loop-private.h"

#define FIRST_CAPACITY 64

_Static_assert(EPOLLIN == POLLIN && EPOLLOUT == POLLOUT && EPOLLHUP == POLLHUP && EPOLLERR == POLLERR,
	       "events pass between poll and epoll unchanged");

struct poller {
	int fd;
	struct epoll_event *events;
	size_t capacity;
};

static int poller_open(struct loop *loop)
{
	AUTO(free) struct poller *poller = malloc(sizeof(*poller));
	AUTO(free) struct epoll_event *events = calloc(FIRST_CAPACITY, sizeof(*events));
	int fd = poller && events ? errno_result(epoll_create1(EPOLL_CLOEXEC)) : -ENOMEM;

	if (fd < 0)
		return fd;
	*poller = (struct poller){ fd, TAKE(events), FIRST_CAPACITY };
	loop->state = TAKE(poller);
	return 0;
}

static void poller_close(struct loop *loop)
{
	struct poller *poller = loop->state;

	close(poller->fd);
	free(poller->events);
	free(poller);
}

/* A silent watch leaves the set, because epoll can't be told to ignore a hang-up. */
static int poller_control(struct loop_entry *entry)
{
	struct poller *poller = entry->loop->state;
	struct epoll_event event = { .events = entry->wanted, .data.ptr = entry };
	int operation = !entry->armed ? EPOLL_CTL_ADD : entry->wanted ? EPOLL_CTL_MOD : EPOLL_CTL_DEL;

	if (entry->armed == entry->wanted)
		return 0;
	if (epoll_ctl(poller->fd, operation, entry->fd, &event) < 0)
		return errno_result(-1);
	entry->armed = entry->wanted;
	return 0;
}

static int poller_apply(struct loop_entry *entry)
{
	int r = poller_control(entry);

	if (r != -EEXIST || entry->owns_fd)
		return r;
	/* epoll takes each descriptor once, so a second watch on it needs a copy. */
	r = errno_result(fcntl(entry->fd, F_DUPFD_CLOEXEC, 3));
	if (r < 0)
		return r;
	entry->fd = r;
	entry->owns_fd = true;
	return poller_control(entry);
}

/* Closing alone would leave the file in the set for as long as a child shares it. */
static void poller_stop(struct loop_entry *entry)
{
	poller_control(entry);
	if (entry->owns_fd)
		close(entry->fd);
	loop_entry_free(entry);
}

/*
 * What epoll refuses counts as ready, and is tried again next turn. For a regular
 * file that is what poll says too; after any other error, no event is lost.
 */
static void poller_apply_changes(struct loop *loop)
{
	struct loop_entry *entry;

	while ((entry = loop_take_changed(loop))) {
		int r = poller_apply(entry);

		if (r < 0)
			loop_entry_mark_ready(entry, r == -EBADF ? POLLERR : entry->wanted);
	}
	LIST_EACH (refused, &loop->ready, struct loop_entry, ready_link)
		loop_entry_mark_changed(refused);
}

/* Without the memory, epoll takes the ready watches in turns. */
static void poller_reserve(struct poller *poller, size_t count)
{
	struct epoll_event *events;

	if (count <= poller->capacity)
		return;
	events = reallocarray(poller->events, 2 * count, sizeof(*events));
	if (!events)
		return;
	poller->events = events;
	poller->capacity = 2 * count;
}

static int poller_wait(struct loop *loop, int64_t timeout_us)
{
	struct poller *poller = loop->state;
	int64_t timeout_ms = timeout_us < 0 ? -1 : (timeout_us + 999) / 1000;
	int count;

	poller_apply_changes(loop);
	poller_reserve(poller, loop->entry_count);
	if (!list_is_empty(&loop->ready))
		timeout_ms = 0;
	count = errno_result(epoll_wait(poller->fd, poller->events, (int)poller->capacity,
					timeout_ms > INT_MAX ? INT_MAX : (int)timeout_ms));
	for (int i = 0; i < count; i++)
		loop_entry_mark_ready(poller->events[i].data.ptr, poller->events[i].events);
	return count < 0 && count != -EINTR ? count : 0;
}

const struct loop_backend loop_epoll = { "epoll", poller_open, poller_close, poller_stop, poller_wait };
