/*
 * Keeps the view of jobs or file tools out of the host's tree, where whatever removes a folder above it would
 * delete the context's files.
 *
 * The server's unconfined child (unmounter.h) mounts it in a mount namespace that holds nothing else, and for
 * an ordinary user in a user namespace too. It hands the mount out over VIEW_KEEPER_FD, as control.h says.
 * The server stays in the host's namespaces, and is given the connection.
 */
#pragma once

#include "base/fault.h"

/* The child's main. It ends, and aborts the connection, when the server or the daemon hangs up. */
int keeper_run(int server_fd, int daemon_fd);

/* The server's, once. Returns the connection of the new mount. */
int keeper_ask_mount(int keeper_fd, const char *source, struct fault *fault);
