/*
 * The certificate authority that jobs trust for their credentials' endpoints. It exists only in memory.
 * Once made it never changes, and threads may share it.
 */
#pragma once

#include <openssl/types.h>

#include "base/jsonx.h"

struct ca;

/* Makes a key and a certificate, in a few milliseconds. */
int ca_new(struct ca **ret, struct fault *fault);
void ca_free(struct ca *ca);
DEFINE_AUTO(ca, ca_free)

/* PEM, for jobs to trust. It is public. */
const char *ca_certificate(const struct ca *ca);

/* For the plan alone: this holds the key. NULL for want of memory. */
json_t *ca_to_json(const struct ca *ca);
int ca_from_json(const json_t *value, struct ca **ret, struct fault *fault);

/* A server's certificate and key, for a name or an IP address with or without brackets. */
int ca_issue(const struct ca *ca, const char *host, X509 **ret_certificate, EVP_PKEY **ret_key,
	     struct fault *fault);

/* Starts a fault with what was being done and OpenSSL's reason, and empties OpenSSL's queue of errors. */
int ca_fault(struct fault *fault, const char *action);
