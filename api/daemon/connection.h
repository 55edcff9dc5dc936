/* One client of the daemon's socket: translates the frames of wire.h into one call, and back. */
#pragma once

#include "api/daemon/listener.h"
#include "base/buffer.h"

enum connection_state {
	CONNECTION_NEW,
	CONNECTION_CALLING,
	CONNECTION_ANSWERED, /* it is freed when the answer has gone out, or can't */
};

struct connection {
	struct listener *listener;
	struct list link;
	struct caller caller;
	enum connection_state state;
	int fd;
	int64_t started_us;
	bool broken; /* nothing more can be sent */
	struct loop_watch watch;
	struct loop_timer timer;
	struct buffer in, out;
};

/* Takes over fd. */
void connection_start(struct listener *listener, int fd);

/* If its call has not begun, tells it to go to the next daemon. */
void connection_turn_away(struct connection *connection);

/* Only once it has been answered. */
void connection_free(struct connection *connection);
