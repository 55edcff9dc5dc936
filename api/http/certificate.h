/* The server's TLS certificate and key. A connection keeps the one that it began with. */
#pragma once

#include <gnutls/gnutls.h>

#include "base/buffer.h"
#include "base/fault.h"

/* Its references are counted by one thread. */
struct certificate {
	unsigned references;
	struct buffer chain, key; /* PEM, each with a NUL */
	gnutls_certificate_credentials_t credentials;
};

/* It may block. A path that is NULL is a fault. */
int certificate_load(const char *chain_path, const char *key_path, struct certificate **ret,
		     struct fault *fault);

struct certificate *certificate_ref(struct certificate *certificate);
void certificate_unref(struct certificate *certificate);
DEFINE_AUTO(certificate, certificate_unref)
