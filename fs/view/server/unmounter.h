/*
 * A confined server may neither unmount nor run fusermount3. So it first starts a small process that stays
 * unconfined, and that can be asked for one thing: to unmount the path which it was told before the
 * confinement. That process ends with the server. In a server that has VIEW_KEEPER_FD it is the keeper
 * (keeper.h) instead, and can be asked only to mount, once.
 */
#pragma once

#include <stdbool.h>

#include "base/fault.h"

/* While there is one thread. The new process closes foreign_fd. */
int unmounter_start(int foreign_fd, struct fault *fault);

bool unmounter_is_keeper(void);

/* keeper_ask_mount. */
int unmounter_mount(const char *source, struct fault *fault);

/* Once, before the first request of the kernel is read. */
int unmounter_set_path(const char *path, struct fault *fault);

/* Ends the process, and waits for it. False if it was to unmount, and did not. */
bool unmounter_finish(bool unmounts);
