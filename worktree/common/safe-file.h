/* Files and folders where a job may have been, or still is. Nothing here follows a link or blocks. */
#pragma once

#include <stdint.h>

#include "base/dir.h"
#include "base/fault.h"

/* Opens a folder, made along with those above it if need be, and each with access for its owner. */
int safe_make_dir(int dir_fd, const char *path, struct fault *fault);

/* The same for the folder that holds path. */
int safe_make_dir_for(int dir_fd, const char *path, struct fault *fault);

/* Each opens the folder that holds path. The first makes it, durably, if need be, and changes no mode. */
int safe_make_parent(int dir_fd, const char *path);
int safe_open_parent(int dir_fd, const char *path, int flags);

/* Makes or replaces a file in one step, and the folders above it. It is not flushed. */
int safe_write(int dir_fd, const char *path, const char *data, size_t size, struct fault *fault);
PRINTF_LIKE(4) int safe_printf(int dir_fd, const char *path, struct fault *fault, const char *format, ...);

/* Reads a regular file. *ret is malloc'd, with a NUL after it. -EINVAL or -ELOOP: it is of another type. */
int safe_read(int dir_fd, const char *path, size_t limit, char **ret, size_t *ret_size);

/* The same, but a folder gives -EISDIR. ret_stat may be NULL. */
int safe_read_stat(int dir_fd, const char *path, size_t limit, char **ret, size_t *ret_size,
		   struct stat *ret_stat);

/* Whether a result of those means that there is no regular file at the path. */
static inline bool safe_is_no_file(int r)
{
	return r == -ENOENT || r == -ENOTDIR || r == -ELOOP || r == -EINVAL || r == -EISDIR;
}

/* Opens a regular file for reading. Anything else gives -ENOENT. ret_size may be NULL. */
int safe_open(int dir_fd, const char *path, int64_t *ret_size);

/* The S_IFMT bits of what is at path, or 0 if nothing can be seen there. */
mode_t safe_type(int dir_fd, const char *path);

/* Whether a folder may have an entry other than but, which may be NULL. */
bool safe_has_entries(int dir_fd, const char *path, const char *but);

int safe_unlink(int dir_fd, const char *path, int flags);

/* Removes the empty folders above path, except for the topmost kept. */
void safe_prune_parents(int dir_fd, const char *path, int kept);
