/* The main thread only waits for a reason to exit, so that a hung volume can't keep the server alive. */
#pragma once

#include <signal.h>
#include <stdbool.h>

#include "base/fault.h"
#include "base/landlock.h"

/* Comes before any other thread is started. The signals, which the caller has blocked, end the wait. */
int main_thread_prepare(const sigset_t *signals, struct fault *fault);

/* Returns after one of those signals, after main_thread_stop, or, with true, once control_fd's peer has
 * closed it. */
bool main_thread_wait(int control_fd);
void main_thread_stop(void);

/* Confines the main thread and the calling one, which must be the only other. */
int main_thread_confine(const struct landlock *landlock, struct fault *fault);
