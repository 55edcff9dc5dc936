/*
 * The proxy's side of credentials: puts secrets into a request, and takes them out of its reply.
 *
 * An injector never changes, and threads may share it. An injection serves one request, on one thread:
 *
 *     injection_begin; injection_query; injection_header for each header; add injection_headers;
 *     injection_reply_header for each header, trailer and reason phrase; injection_reply_body; and
 *     injection_reply_end.
 *
 * No fault's text holds a secret. Answer a fault with 502.
 */
#pragma once

#include <stdint.h>

#include "base/jsonx.h"
#include "base/landlock.h"

struct injector;
struct injection;

/* Where the proxy really sends a request: never a Host header's word for it. */
struct inject_target {
	bool is_tls; /* and the server's certificate is verified for host */
	const char *host;
	uint16_t port;
	const char *method;
	const char *path; /* as it is sent, without the query */
};

/* plan is from credentials_plan. NULL means none. */
int injector_new(const json_t *plan, struct injector **ret, struct fault *fault);
void injector_free(struct injector *injector);
DEFINE_AUTO(injector, injector_free)

/* Lets the proxy read the secrets' files, also after they are replaced. */
int injector_allow_files(const struct injector *injector, const struct landlock *landlock);

/* Whether a credential has an endpoint there. If so, TLS must be terminated. */
bool injector_covers(const struct injector *injector, bool is_tls, const char *host, uint16_t port);

/* The name of a credential that is for target, but would not be if that had this method. Or NULL. */
const char *injector_find_limited(const struct injector *injector, const struct inject_target *target,
				  const char *method);

/* The name of a credential that is for target, but whose git limits don't let it push this ref. Or NULL. */
const char *injector_find_barred(const struct injector *injector, const struct inject_target *target,
				 const char *ref);

/* Reads the secrets afresh. *ret is NULL unless injector_covers: the request then passes as it is. */
int injection_begin(const struct injector *injector, const struct inject_target *target,
		    struct injection **ret, struct fault *fault);
void injection_free(struct injection *injection);
DEFINE_AUTO(injection, injection_free)

/* query has no "?". *ret is malloc'd. */
int injection_query(struct injection *injection, const char *query, char **ret, struct fault *fault);

/* *ret is the value to send, malloc'd, or NULL if the header is to be dropped. */
int injection_header(struct injection *injection, const char *name, const char *value, char **ret,
		     struct fault *fault);

/* The headers to add, each as "Name: value". NULL follows the last. */
const char *const *injection_headers(const struct injection *injection);

/* The index'th of the credentials whose secrets were put in so far, or NULL. Valid as long as the injector.
 */
const char *injection_used(const struct injection *injection, size_t index);

/*
 * *ret is value, malloc'd, with placeholders for secrets. name is "" for other text, such as a reason phrase
 * or an error's. -EPROTO: the header says that the body is compressed, so that it can't be checked.
 */
int injection_reply_header(struct injection *injection, const char *name, const char *value, char **ret,
			   struct fault *fault);

/*
 * Appends the next bytes of the body, without chunked framing, to out. A secret becomes as many "*", so
 * Content-Length stays true. Only an end that could be the start of a secret is held back. 0 or -ENOMEM.
 */
int injection_reply_body(struct injection *injection, const void *data, size_t size, struct buffer *out);

/* Appends what was held back. Call it only if the body is complete. */
int injection_reply_end(struct injection *injection, struct buffer *out);
