/* Whole reads and writes, and random bytes. Errors are negative errnos. */
#pragma once

#include <stddef.h>

/* Retries after a signal or a short write, and waits if fd is non-blocking. */
int io_write_all(int fd, const void *data, size_t size);

/* Reads to the end. *ret is malloc'd and has a NUL after it. -EFBIG: there are more than limit bytes. */
int io_read_all(int fd, size_t limit, char **ret, size_t *ret_size);

/* Writes size - 1 random hex digits and a NUL. size is at most 257. */
int io_random_hex(char *text, size_t size);
