/* Whole reads and writes, descriptors over sockets, locks and random bytes. Errors are negative errnos. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

/* Retries after a signal or a short write, and waits if fd is non-blocking. */
int io_write_all(int fd, const void *data, size_t size);

/* Reads to the end. *ret is malloc'd and has a NUL after it. -EFBIG: there are more than limit bytes. */
int io_read_all(int fd, size_t limit, char **ret, size_t *ret_size);

#define IO_FDS_MAX 3

/* Sends one message on a SOCK_SEQPACKET socket, with copies of fds. flags is 0 or MSG_DONTWAIT. No SIGPIPE.
 */
int io_send(int socket_fd, const void *data, size_t size, const int *fds, size_t fd_count, int flags);

/*
 * Receives one, and returns its whole size, which may be more than size, or 0 if the other end is closed.
 * Always fills in fds: with a descriptor that is close-on-exec, or -EMFILE for one that found no room, or
 * -EPROTO for one that was not sent. Any further ones are closed.
 */
int io_receive(int socket_fd, void *data, size_t size, int *fds, size_t fd_count);

/* A message that is only a copy of fd, or if that is a negative errno, that. Never waits. */
int io_send_fd(int socket_fd, int fd);

/* Returns what was sent, close-on-exec. -EPIPE: the other end is closed. */
int io_receive_fd(int socket_fd);

/*
 * Sets or clears a lock that belongs to the open file, without waiting. type is F_RDLCK, F_WRLCK or F_UNLCK,
 * and a length of 0 has no end. -EAGAIN: another open file's lock is in the way.
 */
int range_lock(int fd, short type, off_t start, off_t length);

/* 1 if another open file has a lock of either type in the range, or 0. */
int range_is_locked(int fd, off_t start, off_t length);

/* Writes size - 1 random hex digits and a NUL. size is at most 257. */
int io_random_hex(char *text, size_t size);
