/* The route by which other nodes send their messages (sched/peers/peer-message.h). */
#pragma once

#include "api/calls/operations.h"

struct nodes;

/*
 * Once the server listens: reads the volume's key, and from now on records this node's address with its
 * leases. certificate is PEM, or NULL without TLS. Sets the service's nodes, unless it only logs why it
 * can't.
 */
int nodes_start(struct service *service, const char *bound_url, const char *certificate, struct fault *fault);

/* Only when no task is pending. Takes NULL. */
void nodes_free(struct nodes *nodes);
