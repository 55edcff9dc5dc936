/* A view server's life. control.h has its protocol. */
#pragma once

#include "base/fault.h"
#include "base/landlock.h"

/*
 * Serves requests from fd until it closes, a signal asks us to stop or the view is unmounted; then unmounts
 * and returns the exit status. Threads may still hang on the volume, so the caller must use _exit.
 */
int server_run(int fd);

/* Makes server_run return. From any thread. */
void server_stop(void);

/* Makes the exit status 1. */
void server_note_failure(void);

/* Confines the main thread and the calling one, which must be the only other. */
int server_confine(const struct landlock *landlock, struct fault *fault);

/* Answers requests on fd. Returns 0 when it closes, or a negative errno if the server can't go on. */
int control_serve(int fd);

/* Reports the last usage to the quota store, from any thread, before the process ends. Waits only briefly. */
void control_finish(void);
