/* Does the duty of process 1, where the daemon is a container's: to reap orphans. */
#pragma once

#include "base/fault.h"

/*
 * Returns what run returns. In process 1, run gets a thread of its own, with SIGTERM, SIGINT and SIGHUP
 * blocked. A child is then safe from the reaper for as long as the thread that started it lives. For the main
 * thread, before it has started another.
 */
int reaper_run(int (*run)(void *data, struct fault *fault), void *data, struct fault *fault);
