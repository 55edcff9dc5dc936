/* A view's connection to the kernel, from the handshake to its end. Thread-safe. */
#pragma once

#include "fs/view/common/view.h"
#include "fs/view/server/daemon-link.h"

/*
 * Makes the view of an "open" or a "mount" (control.h), takes the request's descriptor, answers the kernel's
 * handshake and starts the threads that serve it. One of them calls on_end when the connection ends.
 */
int session_start(struct view *base, bool for_jobs, struct request *request,
		  void (*on_end)(struct view *view), struct view **ret, struct fault *fault);

/* Closes a mount's view, and its files, and frees it. Not for one of its own threads. */
void session_end(struct view *view);

/* Once, before the exit, from any thread. Neither waits for the volume. The keeper ends between the two. */
void sessions_freeze(void);
void sessions_guard_exit(void);
