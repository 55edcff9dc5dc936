/* Starts the daemon. */
#pragma once

#include <stdint.h>

#include "tools/client/places.h"

/*
 * Starts a detached daemon and waits, until deadline_us on the steady clock, for its first word.
 * 1: it listens. 0: another client is starting one, or another daemon has the runtime folder.
 */
int launch_on_demand(const struct places *places, int64_t deadline_us, struct fault *fault);

/* Becomes the daemon, with more flags, which end with NULL. Returns only a failure. */
int launch_in_place(const struct places *places, const char *const *flags, struct fault *fault);

/* Reads what a daemon wrote to WIRE_READY_FD, and returns as launch_on_demand. remedy is for its silence. */
int launch_read_report(int ready_fd, const char *remedy, struct fault *fault);
