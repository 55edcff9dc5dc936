/*
 * What the loop's core and its backends share.
 *
 * Changes are only noted, and reach the kernel once a turn, so those that cancel out cost nothing.
 * Backends queue what is ready and never run a callback.
 */
#pragma once

#include "base/list.h"
#include "sched/core/loop.h"

/* Apart from its watch, because the kernel may still name it after the watch's memory is gone. */
struct loop_entry {
	struct loop *loop;
	struct list link, changed_link, ready_link;
	int fd;
	unsigned wanted, ready;
	unsigned armed; /* what the kernel is watching for */
	void (*callback)(void *data, unsigned ready);
	void *data;

	/* io_uring only */
	bool stopped, canceling, needs_relay;
	int relay_fd;

	/* epoll only */
	bool owns_fd;
};

struct loop_backend {
	const char *name;
	int (*open)(struct loop *loop);
	void (*close)(struct loop *loop);

	/* Sees to it that the entry is freed, now or when the kernel has let go. */
	void (*stop)(struct loop_entry *entry);

	/* Applies the changes, and sleeps for up to timeout_us, or without end if that is negative. */
	int (*wait)(struct loop *loop, int64_t timeout_us);
};

struct loop {
	const struct loop_backend *backend;
	void *state; /* the backend's */
	struct list entries, changed, ready;
	size_t entry_count;
	struct loop_timer *timers;
	uint64_t timer_serial;
	bool quit;
};

extern const struct loop_backend loop_epoll, loop_uring;

void loop_entry_mark_changed(struct loop_entry *entry);
void loop_entry_mark_ready(struct loop_entry *entry, unsigned events);
void loop_entry_free(struct loop_entry *entry);

/* Takes the next changed entry off its list. NULL if there is none. */
struct loop_entry *loop_take_changed(struct loop *loop);

/* The time until the first timer is due, or -1 if none runs. */
int64_t loop_timers_delay_us(const struct loop *loop);
void loop_timers_fire(struct loop *loop);
