/* Whole reads and writes, descriptors over sockets, and random bytes. Errors are negative errnos. */
#pragma once

#include <stddef.h>

/* Retries after a signal or a short write, and waits if fd is non-blocking. */
int io_write_all(int fd, const void *data, size_t size);

/* Reads to the end. *ret is malloc'd and has a NUL after it. -EFBIG: there are more than limit bytes. */
int io_read_all(int fd, size_t limit, char **ret, size_t *ret_size);

/* On a SOCK_SEQPACKET socket: a copy of fd, or if that is a negative errno, that. Never waits. */
int io_send_fd(int socket_fd, int fd);

/* Returns what was sent, close-on-exec. -EPIPE: the other end is closed. */
int io_receive_fd(int socket_fd);

/* Writes size - 1 random hex digits and a NUL. size is at most 257. */
int io_random_hex(char *text, size_t size);
