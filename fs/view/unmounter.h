/*
 * A confined server may neither unmount nor run fusermount3. So it first starts a small process that stays
 * unconfined, and that can be asked for one thing: to unmount the path which it was told before the
 * confinement. That process ends with the server.
 */
#pragma once

#include <stdbool.h>

#include "base/fault.h"

/* While there is one thread. The new process closes foreign_fd. */
int unmounter_start(int foreign_fd, struct fault *fault);

/* Once, before the first request of the kernel is read. */
int unmounter_set_path(const char *path, struct fault *fault);

/* Ends the process, and waits for it. False if it was to unmount, and did not. */
bool unmounter_finish(bool unmounts);
