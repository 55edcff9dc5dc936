/* Copies bytes both ways between a job and a server, without a look at any but a TLS ClientHello. */
#pragma once

#include "sched/proxy/route.h"

/*
 * Returns when both ways have ended, one has failed, both are idle, or the proxy stops. It counts the bytes
 * in route, and notes there why it cut the tunnel. The sockets must not block, and stay open.
 */
void tunnel_run(struct route *route, int job_fd, int server_fd);
