/* The view's mount and its connection to the kernel. */
#pragma once

#include "fs/view/common/view.h"

/* Mounts, and starts no thread. Whoever uses the mount waits for session_serve. */
int session_mount(struct view *view, const char *mount_path, const char *source, struct fault *fault);

/* Answers the kernel's handshake, and starts the threads that serve it. The end of the connection stops the
 * server. */
int session_serve(struct view *view, struct fault *fault);

/* Once, before the exit, from any thread. Never waits for the volume. False: the mount is still there. */
bool session_unmount(void);
