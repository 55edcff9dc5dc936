/*
 * Making, finding and removing views' mounts, from outside their servers. Needs no libfuse, and never waits
 * for a server, dead or hung. Thread-safe.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/fault.h"

/* In a runtime folder, while it has mounts that a daemon should look after. */
#define MOUNTS_FOLDER "mounts"
#define MOUNT_SUBTYPE "workfs"
#define MOUNT_CONNECTIONS "/sys/fs/fuse/connections"
#define MOUNT_OR_BIND                                                                                        \
	"; or, giving up some promises, run jobs without FUSE: \"view\": \"bind\" in workfs.json"

/* mount-attach.c. The first returns a descriptor of /dev/fuse, and the second mounts that, with further MS_
 * flags. */
int mount_open_device(struct fault *fault);
int mount_device(int device_fd, const char *source, const char *path, unsigned long flags);

/*
 * Mounts a new connection, and returns it. It covers a dead view that is at path, so that no access reaches
 * the folder beneath. But an ordinary user mounts through fusermount3, which needs that removed first.
 */
int mount_connect(const char *source, const char *path, bool read_only, struct fault *fault);

struct mount_owner {
	uid_t uid;
	gid_t gid;
};

/*
 * Likewise mounts a copy of the view that a keeper has (server/control.h), in which the files of from show as
 * to's. It fails for an ordinary user, and before Linux 6.12 if the two differ.
 */
int mount_copy(int keeper_fd, const char *path, struct mount_owner from, struct mount_owner to,
	       uint64_t *ret_mount_id);

/* How many views with this source are mounted at path, one over the other. */
int mount_count(const char *path, const char *source, struct fault *fault);

/* Runs fusermount3 with these arguments, which end with NULL. socket_fd is for its descriptor, or -1. */
int fusermount_run(char *const argv[], int socket_fd, struct fault *fault);

/*
 * Detaches the mount at path, through fusermount3 for an ordinary user. It first aborts the connection
 * where it can, so that processes waiting for a hung server can die. No mount there is no error.
 * Nor is a mount of another type, which is left alone; one that covers a view gives -EBUSY.
 */
int mount_remove(const char *path, struct fault *fault);

/* That abort, without a look at the mount table. connections_fd is MOUNT_CONNECTIONS, or -1. True if it also
 * detached the mount. */
bool mount_abort(int connections_fd, const char *path);

/* The same without the abort, for a connection that others use too. */
int mount_detach(const char *path, struct fault *fault);

/* Unmounts path only if nothing is using it: -EBUSY otherwise. All three return 1 if there was a view. */
int mount_remove_unused(const char *path, struct fault *fault);

/* Does mount_remove on every view whose source is this one, unless is_kept says so of its path. */
int mount_remove_all(const char *source, bool (*is_kept)(const char *path, void *data), void *data,
		     struct fault *fault);
