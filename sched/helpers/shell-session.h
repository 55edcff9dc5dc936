/*
 * Has a job note, as its shell ends, what the next job of its session inherits: the working folder, and the
 * exported variables that its command changed. Those that the sandbox and the grants give are each job's own.
 *
 * The job appends a record to SESSIONS_FOLDER/ID, if that file exists:
 *
 *     an empty line, "{", a line NAME=VALUE or (if it was unset) NAME for each change, "}"
 *
 * The folder is the variable PWD. In a value, "%" is %25 and a line break %0A.
 *
 * This is no part of the script that is judged, so it only records. Whoever submits the next job reads the
 * file, and puts what it finds in that job's prelude, where the policy sees it. Bash evaluates some of the
 * recorder's variables, so the policy asks about a script that sets or unsets one whose name begins _workfs_.
 */
#pragma once

#include <stdbool.h>

#define SESSIONS_FOLDER "/tmp/.workfs-sessions"
#define SESSION_ID_SIZE 33 /* 32 hex digits and a NUL */

bool shell_session_is_id(const char *text);

/* A malloc'd script that runs script, and records. NULL if there is no memory. */
char *shell_session_wrap(const char *id, const char *script);
