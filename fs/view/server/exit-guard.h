/* Lets the process end although closing its files would hang. */
#pragma once

/*
 * Each close on a FUSE volume waits for that volume's server, even during an exit. This starts a process that
 * shares our descriptors and tries such a close of fd. If that hangs, the closing of all is left to it, and
 * the result is a descriptor: dup2 it over whatever must be closed at once. Otherwise it is negative.
 */
int exit_guard_start(int fd);
