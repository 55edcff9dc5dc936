/*
 * Steps that hold on a local disk, NFS and CephFS alike. Private to fs and worktree.
 * Errors are negative errnos, and names have one component.
 */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#include "base/dir.h"
#include "fs/volume/volume.h"

/* Makes the next lookups in a folder see other nodes' changes: NFS trusts its cache for up to a minute. */
void storage_refresh(const struct volume *volume, int dir_fd);

/* The same for up to THREAD_EACH_MAX folders, in the time of one. */
void storage_refresh_all(const struct volume *volume, const int *dir_fds, size_t count);

/* The same on any volume, for a folder and each one on a path beneath it, as far as that exists. */
void storage_refresh_path(int dir_fd, const char *path);

/* dir_open, for a listing that shows other nodes' changes. */
DIR *storage_list(const struct volume *volume, int dir_fd);

/* 1 if name exists now, or 0. */
int storage_has(const struct volume *volume, int dir_fd, const char *name);

/* 1 if name is now the file that fd has open, or 0. The second is for a folder that was just refreshed. */
int storage_is_at(const struct volume *volume, int dir_fd, const char *name, int fd);
int storage_was_at(int dir_fd, const char *name, int fd);

/*
 * A number that changes when the file is written or replaced. It takes one request, and reading the file
 * three. 0 if it is not known, as just after a change on a local disk. Take it before the reading that it is
 * to vouch for.
 */
uint64_t storage_version(const struct volume *volume, int dir_fd, const char *name);

/* Opens a private folder, and makes it first if need be. */
int storage_open_dir(const struct volume *volume, int dir_fd, const char *name);

/* Only these may wait for a lock on the volume: a flock, and an exclusive OFD lock on one byte. */
int storage_flock(const struct volume *volume, int fd, int operation);
int storage_lock_byte(const struct volume *volume, int fd, off_t byte);

/*
 * Returns a descriptor that holds a flock on name, made if need be. -ESTALE: it was removed meanwhile. A
 * read-only volume allows only a shared lock, on a file that is there.
 */
int storage_lock(const struct volume *volume, int dir_fd, const char *name, int operation);

/* Unlocks before closing, since a child between fork and exec has a copy of the descriptor. */
void auto_storage_unlock(int *fd);

/* Reads a small file as it is now. *ret is malloc'd. */
int storage_read(const struct volume *volume, int dir_fd, const char *name, char **ret);

/* The same for a file of up to limit bytes. */
int storage_read_sized(const struct volume *volume, int dir_fd, const char *name, size_t limit, char **ret,
		       size_t *ret_size);

/* A rename that replaces nothing: -EEXIST. Network storage has no such step, so there it looks first. */
int storage_rename_to_new(int from_fd, const char *from, int to_fd, const char *to);
