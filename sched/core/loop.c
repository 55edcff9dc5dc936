#include "sched/core/loop-private.h"

static int loop_open(struct loop *loop, const struct loop_backend *backend)
{
	loop->backend = backend;
	return backend->open(loop);
}

int loop_new(enum config_event_loop kind, struct loop **ret, struct fault *fault)
{
	AUTO(free) struct loop *loop = calloc(1, sizeof(*loop));
	int r;

	if (!loop)
		return fault_set(fault, -ENOMEM, "start the event loop");
	list_init(&loop->entries);
	list_init(&loop->changed);
	list_init(&loop->ready);
	r = loop_open(loop, kind == CONFIG_LOOP_EPOLL ? &loop_epoll : &loop_uring);
	if (r < 0 && kind == CONFIG_LOOP_AUTO)
		r = loop_open(loop, &loop_epoll);
	if (r < 0) {
		fault_set(fault, r, "start the event loop on %s", loop->backend->name);
		if (kind == CONFIG_LOOP_IO_URING)
			fault_remedy(fault, "set \"event_loop\" to \"auto\" or \"epoll\" in workfs.json");
		return r;
	}
	*ret = TAKE(loop);
	return 0;
}

static void loop_entry_stop(struct loop_entry *entry)
{
	entry->wanted = 0;
	list_remove(&entry->ready_link);
	entry->loop->backend->stop(entry);
}

void loop_free(struct loop *loop)
{
	if (!loop)
		return;
	LIST_EACH (entry, &loop->entries, struct loop_entry, link)
		loop_entry_stop(entry);
	loop->backend->close(loop);
	free(loop);
}

const char *loop_name(const struct loop *loop)
{
	return loop->backend->name;
}

void loop_entry_mark_changed(struct loop_entry *entry)
{
	if (list_is_empty(&entry->changed_link))
		list_append(&entry->loop->changed, &entry->changed_link);
}

void loop_entry_mark_ready(struct loop_entry *entry, unsigned events)
{
	entry->ready = events;
	if (list_is_empty(&entry->ready_link))
		list_append(&entry->loop->ready, &entry->ready_link);
}

void loop_entry_free(struct loop_entry *entry)
{
	fd_close(&entry->relay_fd);
	entry->loop->entry_count--;
	list_remove(&entry->link);
	list_remove(&entry->changed_link);
	list_remove(&entry->ready_link);
	free(entry);
}

struct loop_entry *loop_take_changed(struct loop *loop)
{
	struct loop_entry *entry = LIST_FRONT(&loop->changed, struct loop_entry, changed_link);

	if (entry)
		list_remove(&entry->changed_link);
	return entry;
}

static void loop_dispatch(struct loop *loop)
{
	struct loop_entry *entry;

	while ((entry = LIST_FRONT(&loop->ready, struct loop_entry, ready_link))) {
		unsigned ready = entry->ready & (entry->wanted | POLLHUP | POLLERR);

		list_remove(&entry->ready_link);
		if (entry->wanted && ready)
			entry->callback(entry->data, ready);
	}
}

int loop_run(struct loop *loop, struct fault *fault)
{
	while (!loop->quit) {
		int r = loop->backend->wait(loop, loop_timers_delay_us(loop));

		if (r < 0)
			return fault_set(fault, r, "wait for events on %s", loop_name(loop));
		loop_dispatch(loop);
		loop_timers_fire(loop);
	}
	loop->quit = false;
	return 0;
}

void loop_quit(struct loop *loop)
{
	loop->quit = true;
}

int loop_watch_start(struct loop_watch *watch, struct loop *loop, int fd, unsigned events,
		     void (*callback)(void *data, unsigned ready), void *data)
{
	struct loop_entry *entry;

	if (fd < 0)
		return -EBADF;
	entry = malloc(sizeof(*entry));
	if (!entry)
		return -ENOMEM;
	*entry = (struct loop_entry){
		.loop = loop, .fd = fd, .relay_fd = -1, .callback = callback, .data = data
	};
	list_append(&loop->entries, &entry->link);
	loop->entry_count++;
	loop_watch_stop(watch);
	watch->entry = entry;
	loop_watch_change(watch, events);
	return 0;
}

void loop_watch_change(struct loop_watch *watch, unsigned events)
{
	if (!watch->entry || watch->entry->wanted == events)
		return;
	watch->entry->wanted = events;
	loop_entry_mark_changed(watch->entry);
}

void loop_watch_stop(struct loop_watch *watch)
{
	if (watch->entry)
		loop_entry_stop(TAKE(watch->entry));
}
