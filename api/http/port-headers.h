/*
 * What may pass between a client of the API and a job's server. Nothing that could carry a credential goes
 * in, and nothing that a browser or a proxy would apply to the API's origin comes out.
 */
#pragma once

#include <stdbool.h>

/* Whether the text has the start of a token of workfs in it. */
bool port_text_has_token(const char *text);

/* By their names alone. Those that frame the message, or that the route rewrites, do not pass. */
bool port_request_header_passes(const char *name);
bool port_reply_header_passes(const char *name);

/*
 * Where a redirect leads on the job's server, as a path with its query, for the caller to free. path is the
 * request's on that server. NULL if it leads elsewhere, or might lead above the server's "/".
 */
char *port_location_resolve(const char *location, const char *path, int port);
