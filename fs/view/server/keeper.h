/*
 * Keeps the jobs' view out of the host's tree, where whatever removes a folder above it would delete the
 * context's files.
 *
 * A confined server may not mount. So it first starts a small child that stays unconfined, and that mounts
 * the view in a mount namespace that holds nothing else, and for an ordinary user in a user namespace too.
 * That keeper hands the mount out over VIEW_KEEPER_FD, as control.h says. It ends, and aborts the connection,
 * when the server or that socket does. The server stays in the host's namespaces, and is given the
 * connection.
 */
#pragma once

#include "base/fault.h"

/* While there is one thread. Does nothing in a server without VIEW_KEEPER_FD. */
int keeper_start(struct fault *fault);

/* Has the view's root sent to the daemon. The first time that succeeds, *ret_fd is the new connection. */
int keeper_mount(const char *source, int *ret_fd, struct fault *fault);

/* Ends it, and waits for that. */
void keeper_finish(void);
