/*
 * Without FUSE a job meets the files' real owners, so its user must be theirs. Under a root daemon the files
 * are given to it. Id-mapped mounts would spare that, but they need CAP_SYS_ADMIN, NFS has none, and through
 * one a job could leave a set-user-id program of root's on the volume.
 */
#pragma once

#include "fs/context/context.h"

/* Whether jobs of uid can be served where the daemon's own folders, such as fd, get the owner that it has. */
int ownership_check(int fd, uid_t uid, struct fault *fault);

/* Under a root daemon, gives one folder to the job's user. */
int ownership_give_folder(int fd, uid_t uid, gid_t gid, struct fault *fault);

/*
 * The same for a context's folder and its git state, with all beneath them but other mounts and files that
 * have a name elsewhere too.
 */
int ownership_give(const struct context *context, uid_t uid, gid_t gid, struct fault *fault);
