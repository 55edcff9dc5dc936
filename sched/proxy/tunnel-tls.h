/* Stands in for the server at the end of a CONNECT, so that the requests inside can be read. */
#pragma once

#include <openssl/types.h>

#include "sched/proxy/route.h"

/*
 * Sets route->is_tls by the job's first byte, and shakes hands if so. *ret carries the plain bytes: free it
 * with BIO_free_all. -ECANCELED: the job sent nothing. After other errors route has a verdict.
 */
int tunnel_accept(struct route *route, int job_fd, BIO **ret);

/* Copies both ways until plain_fd ends. Neither descriptor may block. */
void tunnel_pump(const struct proxy *proxy, BIO *job, int job_fd, int plain_fd);
