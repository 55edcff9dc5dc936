/*
 * What the daemon and workfs-proxy say to each other, in frames (base/frame.h) on a stream socket.
 *
 * The daemon starts the program with no arguments, the two descriptors below, and a log as standard error.
 * On the control socket it sends one plan. To end the proxy, it shuts down its own side for
 * writing and reads on: the proxy cuts every connection, sends their last events, and exits. The proxy also
 * ends if the daemon dies. If the daemon shuts down the other socket instead, the job has ended by itself,
 * and the proxy first takes up to PROXY_LINGER_MS to pass on what it has sent.
 */
#pragma once

#include "sched/net/address.h"

#define PROXY_PROGRAM "workfs-proxy"
#define PROXY_CONTROL_FD 3
#define PROXY_CONNECTIONS_FD                                                                                 \
	4 /* SOCK_SEQPACKET: each message is a target, with a connection of the job's                        \
	   */

struct proxy_target {
	int port; /* 0: the job has connected to the proxy itself, and will say where it wants to go */
	char host[HOST_SIZE];
};

#define PROXY_LINGER_MS 2000
#define PROXY_PLAN_LIMIT (8U << 20)
#define PROXY_EVENT_LIMIT (64U << 10)

/*
 * Daemon to proxy. Only "rules" is required.
 *
 *     "rules"        the job's network rules (rules.h)
 *     "credentials"  the job's credentials (credential.h)
 *     "ca"           {"certificate": PEM, "key": PEM}, which signs what the job sees where TLS is terminated
 *     "trusted"      PEM text: CAs for real servers, besides the system's
 *     "upstream"     {"http": URL, "https": URL, "no_proxy": "a.example,.b.example,10.0.0.0/8"}, each
 *                    optional. A URL is http://[USER:PASSWORD@]HOST:PORT. The proxy ignores its environment.
 *     "listeners"    [{"address": "0.0.0.0", "port": 8080}]: the daemon's own, always refused
 *     "limits"       {"connections": 256, "idle_seconds": 900}
 */
#define PROXY_FRAME_PLAN 'P'

/* Daemon to proxy: one byte, not a frame, just before it ends a proxy that a reload replaces. */
#define PROXY_MARK_REPLACED 'R'

/* Proxy to daemon: why it can't work, as jsonx_fault gives it. It then exits with status 1. */
#define PROXY_FRAME_FAULT 'F'

/*
 * Proxy to daemon: one tunnel's or one request's outcome, sent when that ends. The daemon must keep reading,
 * or the job's connections wait.
 *
 *     "verdict"      "reached", "refused", or "failed": allowed, but not reached or not trusted
 *     "host", "port" the host is in lower case, without a final dot or brackets
 *     "address"      what was connected to or refused, unless the upstream proxy chose it
 *     "upstream"     true if it went through the upstream proxy
 *     "method", "path", "status"   if the proxy saw the request: 1024 bytes of path, and no query
 *     "rule"         the rule that decided, if one did
 *     "reason"       a sentence, unless all went well
 *     "credentials"  the names of those that were put in, if any
 *     "sent", "received"   bytes from and to the job: all of a tunnel's, or a request's bodies
 *     "duration_ms"
 */
#define PROXY_FRAME_EVENT 'E'
