/*
 * Waking a thread takes longer than serving most requests. So while requests follow each other closely, one
 * thread leads: it serves them all, and looks for the next for a moment before it sleeps. The others stand
 * by.
 *
 * A lead ends when looking doesn't pay, when requests queue up, or when the leader is held up by a slow
 * request or by busy cores. The next one then has to wait, longer each time. An idle server has no timer.
 *
 * Thread-safe. No other lock is taken while its own is held.
 */
#pragma once

#include <stdbool.h>

/* What the threads of one view share. free() frees it. NULL: out of memory. */
struct polling *polling_new(void);

/* A worker's first and last call. With NULL it never leads. */
void polling_join(struct polling *shared);
void polling_leave(void);

/* Waits for a request, or for stop_fd. False at once, or after a pause, if the thread does not lead. */
bool polling_await(int device_fd, int stop_fd);

/* For any other thread that a request has woken. Returns when nobody leads. */
void polling_stand_by(void);

/* Follows each request, and may make the thread the leader. True if polling_await must come next. */
bool polling_served(void);

/*
 * A close or a FORGET has no caller waiting, but the next request soon has. So the leader takes fd, and
 * closes it after answering that one, or before it sleeps. False: the caller keeps it.
 */
bool polling_close_later(int fd);
