/* Lets the process end although closing its files would hang. */
#pragma once

/*
 * Each close on a FUSE volume waits for that volume's server, even during an exit. This starts a process that
 * shares our descriptors and tries such a close of fd. If that hangs, the closing of all is left to it,
 * except for connection, which is closed at once so that the view's users don't hang too.
 */
void exit_guard_start(int fd, int connection);
