/* One call to the daemon: finding or starting it, the request, and all that follows up to the result. */
#pragma once

#include <jansson.h>

#include "tools/client/places.h"
#include "tools/client/relay.h"

#define CALL_PATIENCE_SECONDS 60 /* for a daemon to come, or for an old one to go */

struct call {
	const char *op;
	json_t *params;    /* borrowed */
	bool never_starts; /* with no daemon, set no_daemon rather than start one */
	bool runs_job;     /* signals and failed streams cancel, and the result is still awaited */
	bool awaits_close; /* return only when the daemon has closed the connection */

	json_t *result;
	bool no_daemon;
	bool lost;    /* the daemon may have acted on the request, but no answer came */
	char job[33]; /* from WIRE_ACCEPTED, or "" */
	struct relay relay;
};

/*
 * The request is sent again only when it is certain that no daemon acted on it. On success there is a result,
 * or no_daemon or relay.is_detached is set. If it runs a job, success does not mean that relay.fault is
 * clear.
 */
int call_run(struct call *call, const struct places *places, struct fault *fault);

/* Appends the frame that asks for call's op and params. */
int call_build_request(const struct call *call, const struct places *places, struct buffer *out,
		       struct fault *fault);

static inline void auto_call_clear(struct call *call)
{
	json_decref(TAKE(call->result));
}
