/*
 * What NFS leaves of a file that is removed while open: the client renames it to ".nfs", its inode number and
 * a counter, and removes that at the last close. The view shows none of them, and lets none keep a folder.
 *
 * A client refuses to move or remove its own silly names. So a folder that holds nothing else is moved whole
 * into the context's state, where it still counts towards the quota, and is swept from there. Thread-safe.
 */
#pragma once

#include "fs/view/common/view.h"

/* In the context's state. */
#define SILLY_RENAME_DIR "removed"

/* True if name is what a client would call this inode's silly name. A copy of one is an ordinary file. */
bool silly_rename_is_hidden(const struct view *view, const char *name, uint64_t ino);

/* Tells apart the silly names of one inode. 0 unless fd is open through one. */
uint64_t silly_rename_of_fd(int fd, uint64_t ino);

/* Removes a silly name that has been unchanged for so long that its client has probably crashed. */
void silly_rename_expire(struct view *view, int dir_fd, const char *name);

/* Both follow a call that failed with -ENOTEMPTY, and repeat that unless the folder holds only silly names.
 */
int silly_rename_rmdir(struct view *view, int dir_fd, const char *name);
int silly_rename_replace_dir(struct view *view, int dir_fd, const char *name, int to_fd, const char *to_name);

/* Removes the folders that were set aside and are no longer needed. Free once it has found none left. */
void silly_rename_sweep(struct view *view);
