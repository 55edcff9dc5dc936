/* The proxy's end of a job's TLS connection. */
#pragma once

#include <openssl/ssl.h>

#include "sched/egress/ca.h"

/* A server's context with a new certificate for host: TLS 1.2 or later, and HTTP/1.1 alone. */
int tls_server_context(const struct ca *ca, const char *host, SSL_CTX **ret, struct fault *fault);

static inline void auto_SSL_CTX_free(SSL_CTX **context)
{
	SSL_CTX_free(*context);
}
