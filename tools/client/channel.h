/*
 * The client's one connection to the daemon, and the signals that cancel a job over it.
 *
 * A signal handler shares the connection, so a process has one at a time.
 */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "tools/client/places.h"

/* 1: connected. 0: no daemon listens. */
int channel_open(const struct places *places, struct fault *fault);
void channel_close(void);
int channel_fd(void);

/* Gives the connection to the caller, so that another can be opened. */
int channel_take(void);

/* Sends whole frames. Gives a negative errno, and never raises SIGPIPE. */
int channel_send(const struct buffer *frames);

/*
 * From now on SIGINT, SIGTERM and SIGHUP cancel, and a second one ends the process. After the first, SIGALRM
 * interrupts blocked calls every second, so that no write can wait unnoticed. SIGPIPE is ignored.
 */
void channel_catch_signals(void);

/* Undoes that for the first three. */
void channel_release_signals(void);

/* Sends WIRE_CANCEL, once, as soon as the request and any frame under way have gone. */
void channel_cancel(void);

/* Lets further calls go ahead after a signal. */
void channel_forget_signal(void);

bool channel_is_canceled(void);
bool channel_is_signaled(void);
