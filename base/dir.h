/* Reading and changing one folder. Errors are negative errnos, and names have one component. */
#pragma once

#include <sys/stat.h>

#include "base/cleanup.h"

/* Opens a folder for reading from its start. Sets errno on failure. */
DIR *dir_open(int dir_fd);

/* 1 with the next entry other than "." and "..", or 0 at the end. */
int dir_next(DIR *dir, struct dirent **ret);

/* Flushes a folder's entries to disk. */
int dir_sync(int dir_fd);

/* Gives the owner full access to a folder. Follows no link. */
int dir_grant_access(int dir_fd, const char *name);

/*
 * Replaces name atomically and durably, through a file in temp_dir_fd, which the caller must have locked.
 * The new file has the mode and, where the storage allows, the owner of like. NULL: 0644.
 */
int file_replace(int temp_dir_fd, int dir_fd, const char *name, const char *text, const struct stat *like);
