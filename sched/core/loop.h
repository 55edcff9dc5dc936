/*
 * The daemon's event loop: descriptors and timers, on io_uring or on epoll.
 *
 * Level-triggered, and fair: each ready watch is called once per turn. A callback
 * may start, change or stop any watch or timer, and free the memory that held it,
 * and may be called when nothing is ready. Only the loop's own thread may call in.
 */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/fault.h"
#include "sched/config/config.h"

struct loop;

/* Embed these. Zeroed ones are stopped, and stopping a stopped one does nothing. */
struct loop_watch {
	struct loop_entry *entry; /* private */
};

struct loop_timer {
	struct loop *loop; /* all private */
	struct loop_timer *child, *next, *previous;
	uint64_t serial;
	int64_t due_us;
	void (*callback)(void *data);
	void *data;
};

/* CONFIG_LOOP_AUTO falls back to epoll where io_uring is blocked; CONFIG_LOOP_IO_URING fails there. */
int loop_new(enum config_event_loop kind, struct loop **ret, struct fault *fault);

/* Stop the watches and timers first: none may be touched afterwards. */
void loop_free(struct loop *loop);
DEFINE_AUTO(loop, loop_free)

/* "io_uring" or "epoll". */
const char *loop_name(const struct loop *loop);

/* Runs until the end of the turn that calls loop_quit. May be run again. */
int loop_run(struct loop *loop, struct fault *fault);
void loop_quit(struct loop *loop);

/* events is POLLIN, POLLOUT, both, or 0. With 0 the watch is silent, even on POLLHUP or POLLERR. */
int loop_watch_start(struct loop_watch *watch, struct loop *loop, int fd, unsigned events,
		     void (*callback)(void *data, unsigned ready), void *data);
void loop_watch_change(struct loop_watch *watch, unsigned events);

/* Call before closing the descriptor. The loop lets go of the file before it next sleeps. */
void loop_watch_stop(struct loop_watch *watch);

/* Fires once. Starting a running timer moves it. Can't fail. */
void loop_timer_start(struct loop_timer *timer, struct loop *loop, int64_t delay_ms,
		      void (*callback)(void *data), void *data);
void loop_timer_stop(struct loop_timer *timer);
bool loop_timer_is_running(const struct loop_timer *timer);
