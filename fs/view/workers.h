/* The threads that serve the kernel's requests: one at first, more while all are busy, a few when idle. */
#pragma once

#include "base/fault.h"

struct fuse_session;

/* When the connection ends, the process gets SIGTERM. */
int workers_start(struct fuse_session *session, struct fault *fault);
