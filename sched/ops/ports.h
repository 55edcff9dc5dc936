/* The ports on which a context's jobs listen. Both operations are forwarded to the context's home. */
#pragma once

#include "sched/ops/scheduler.h"

/*
 * Connects to a TCP port of the context's loopback, by IPv4 or IPv6, and then calls the caller's accepted
 * method with "". The server's bytes come as STREAM_OUT, no faster than the caller takes them. The caller's
 * input goes to the server, and its end is a half-close. The call finishes with {} when the server closes.
 *
 * -ECONNREFUSED: no job runs, or none listens there. workfs's own ports are refused likewise.
 */
int ports_connect(struct scheduler *scheduler, const char *context, int64_t port, struct caller *caller,
		  struct fault *fault);

/* Answers [{"port"}], in ascending order. */
int ports_list(struct scheduler *scheduler, const char *context, struct caller *caller, struct fault *fault);
