/* Reading and changing one folder. Errors are negative errnos, and names have one component. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#include "base/cleanup.h"

/* Opens a folder for reading from its start. Sets errno on failure. */
DIR *dir_open(int dir_fd);

/* The same for a folder that open_beneath finds. */
DIR *dir_open_beneath(int dir_fd, const char *path);

/* The same for the result of an open, which it takes: a descriptor, or a negative errno. */
DIR *dir_adopt(int fd);

/* 1 with the next entry other than "." and "..", or 0 at the end. */
int dir_next(DIR *dir, struct dirent **ret);

/* Flushes a folder's entries to disk. */
int dir_sync(int dir_fd);

/* Gives the owner full access to a folder. Follows no link. */
int dir_grant_access(int dir_fd, const char *name);

/* renameat, also for a folder that is closed to its owner: it must be writable to get a new parent. */
int dir_move(int dir_fd, const char *name, int to_fd, const char *to_name);

/* Removes the files that were last written before a time, in seconds since 1970. */
int dir_prune(DIR *dir, time_t before_s);

struct file_content {
	const void *data;
	size_t size;
	mode_t mode;
	const struct stat *like; /* or NULL. It gives the mode and, where the storage allows, the owner. */
	bool is_durable;         /* the data is flushed to disk */
};

/* Makes a new file: -EEXIST. A failure leaves none. */
int file_create(int dir_fd, const char *name, const struct file_content *content);

/* Replaces name atomically, through a file named temp_name, which nobody else may be using. */
int file_put(int temp_dir_fd, const char *temp_name, int dir_fd, const char *name,
	     const struct file_content *content);

/*
 * Replaces name atomically and durably, through a file in temp_dir_fd, which the caller must have locked.
 * The new file has the mode and, where the storage allows, the owner of like. NULL: 0644.
 */
int file_replace(int temp_dir_fd, int dir_fd, const char *name, const char *text, const struct stat *like);
