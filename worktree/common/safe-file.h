/* Making folders and files where a job may have been, or still is. Nothing here follows a link or blocks. */
#pragma once

#include <stddef.h>

#include "base/fault.h"

/* Opens a folder, made along with those above it if need be, and each with access for its owner. */
int safe_make_dir(int dir_fd, const char *path, struct fault *fault);

/* Makes or replaces a file in one step, and the folders above it. It is not flushed. */
int safe_write(int dir_fd, const char *path, const char *data, size_t size, struct fault *fault);
PRINTF_LIKE(4) int safe_printf(int dir_fd, const char *path, struct fault *fault, const char *format, ...);

/* Reads a regular file. *ret is malloc'd, with a NUL after it. -EINVAL or -ELOOP: it is of another type. */
int safe_read(int dir_fd, const char *path, size_t limit, char **ret, size_t *ret_size);
