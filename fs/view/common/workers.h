/*
 * The threads that serve one view's requests: one at first, more while all are busy, a few when idle.
 * Thread-safe.
 */
#pragma once

#include "base/fault.h"
#include "fs/view/common/actor.h"

/* Sets view->pool. When the connection ends, the first thread that finds that out calls on_end. */
int workers_start(struct view *view, void (*on_end)(struct view *view), struct fault *fault);

/* Returns when all have finished their requests and ended, and frees the pool. Not for one of them. */
void workers_stop(struct view *view);

/*
 * A close doesn't wait for its RELEASE, so a later request may overtake it on another thread. This returns
 * once every RELEASE that has been read is done. The caller holds no lock, and is not serving one.
 */
void workers_await_releases(const struct view *view);

/*
 * SIGKILL waits for a request that the server has read. This answers EIO to those of the actor that were
 * already being served at the last call, whose notes are in seen. Their threads go on, and answer in vain.
 * Until then they count among the actor's requests, and the files and inodes that they use are kept.
 */
void workers_fail_stuck(const struct view *view, struct actor *actor, uint64_t seen[VIEW_THREADS_MAX]);

/* How many requests that may change the volume the server's other views have begun, and finished. */
struct change_requests {
	uint64_t begun, finished;
};
struct change_requests workers_of_others(const struct view *view);
