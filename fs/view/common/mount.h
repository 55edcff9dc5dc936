/*
 * Finding and removing views' mounts from outside their servers. Needs no
 * libfuse, and never waits for a server, dead or hung.
 */
#pragma once

#include <stdbool.h>

#include "base/fault.h"

#define MOUNT_SUBTYPE "workfs"
#define MOUNT_CONNECTIONS "/sys/fs/fuse/connections"

/*
 * Detaches the mount at path, through fusermount3 for an ordinary user. It first aborts the connection
 * where it can, so that processes waiting for a hung server can die. No mount there is no error.
 * Nor is a mount of another type, which is left alone; one that covers a view gives -EBUSY. Thread-safe.
 */
int mount_remove(const char *path, struct fault *fault);

/* That abort, without a look at the mount table. connections_fd is MOUNT_CONNECTIONS, or -1. True if it also
 * detached the mount. */
bool mount_abort(int connections_fd, const char *path);

/* Unmounts path only if nothing is using it: -EBUSY otherwise. Both return 1 if there was a view. */
int mount_remove_unused(const char *path, struct fault *fault);

/* Does mount_remove on every view whose source is this one. Returns how many there were. */
int mount_remove_all(const char *source, struct fault *fault);
