/* A call may be killed at any time, and the programs that it started must not outlive it. */
#pragma once

/*
 * Gives the caller a process group, and forks a guard that ends the group when the caller is gone. Until then
 * the guard keeps the caller's locks. It also sends a byte to *ret_fd for each second in which the group has
 * worked, so that a caller who waits for a silent program can show that it doesn't hang.
 *
 * Programs inherit *ret_alive_fd. Returns the guard's pid, to kill and reap before closing either.
 */
int guard_start(int *ret_fd, int *ret_alive_fd);
