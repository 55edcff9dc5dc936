/* The view's connection to the kernel. A process has one. */
#pragma once

#include "fs/view/view.h"

/* Mounts the view and starts to serve it. When the kernel ends the connection, the process gets SIGTERM. */
int session_start(struct view *view, const char *mount_path, const char *source, struct fault *fault);

/* Removes the mount, if there is one and it is still ours. Any thread may call it; it waits for no request.
 */
void session_unmount(void);
