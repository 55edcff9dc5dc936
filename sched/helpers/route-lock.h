/*
 * Lets whoever changes a context's manifest know when every writable mount, on any node, has the new routes.
 *
 * Such a mount holds a shared record lock on one file, from the byte whose number is the generation that its
 * view has, to the end. Everything here blocks.
 */
#pragma once

#include <jansson.h>

#include "fs/context/context.h"

/* Call before reading the manifest. Returns a descriptor that holds the lock from generation 0. */
int route_lock_take(const struct context *context, struct fault *fault);

/* The view has the routes of this manifest now. */
void route_lock_advance(int fd, const json_t *manifest);

/* Waits until no mount has routes older than this manifest's. */
int route_lock_await(const struct context *context, const json_t *manifest, int wait_ms, struct fault *fault);

/* True if some mount or file call, on any node, may be writing. Any doubt counts as yes. */
bool route_lock_is_held(const struct context *context);
