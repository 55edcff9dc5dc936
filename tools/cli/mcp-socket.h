/* A session's operations from outside the daemon: each is a connection of its own, as wire.h describes. */
#pragma once

#include "api/mcp/session.h"
#include "base/buffer.h"
#include "tools/client/places.h"

struct socket_call {
	struct mcp_call call;
	struct list link;
	int fd;       /* -1 until a daemon has been sent the request */
	bool is_over; /* free it */
	bool has_heard;
	int64_t deadline_us; /* for a daemon to take it */
	struct buffer request, in;
	struct fault refusal; /* why the request can't be sent */
};

struct socket_call *socket_call_new(const struct places *places, const char *operation, const json_t *params);
void socket_call_free(struct socket_call *call);

/* Tries once to send it, starting a daemon if there is none. */
void socket_call_send(struct socket_call *call, const struct places *places);

/* For when fd is readable. */
void socket_call_receive(struct socket_call *call);
