/*
 * Names a job's processes so that a later daemon can prove that they are gone.
 * A process id alone proves nothing: it may belong to another machine, boot or
 * PID namespace, or have been used again.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/fault.h"

/* Describes process 1 and the view server. NULL if that fails. Reads only /proc. */
json_t *process_identity_new(const pid_t *pids, size_t count, bool volume_is_local);

/* The last of them, a view server, may go on for others. Then the end of this thread of it is proof too. */
void process_identity_name_thread(json_t *identity, pid_t thread);

/*
 * 0: there is proof that they are gone. Otherwise -EBUSY, and the fault says what is known.
 * Blocks for up to wait_ms while they are still dying. Signals nobody.
 */
int process_identity_check(const json_t *identity, bool volume_is_local, int wait_ms, struct fault *fault);
