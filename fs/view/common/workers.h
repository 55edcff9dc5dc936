/* The threads that serve the kernel's requests: one at first, more while all are busy, a few when idle. */
#pragma once

#include "base/fault.h"

struct fuse_session;

/* When the connection ends, each thread that finds that out calls on_end. */
int workers_start(struct fuse_session *session, void (*on_end)(void), struct fault *fault);

/*
 * A close doesn't wait for its RELEASE, so a later request may overtake it on another thread. This returns
 * once every RELEASE that has been read is done. The caller holds no lock, and is not serving one.
 */
void workers_await_releases(void);

/* Waits until the kernel has no request that is still to be read, or the time has passed. */
void workers_drain(struct fuse_session *session, int timeout_ms);
