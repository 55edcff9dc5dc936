/* Reads and writes the file in which a session's jobs leave their state: see sched/helpers/shell-session.h.
 */
#pragma once

#include <jansson.h>

/*
 * An object with each variable's last value, which need not be UTF-8, or with null if it was unset. Jobs
 * write the file, so whatever is not a whole record, or no variable that a prelude takes, is left out. NULL
 * if there is no memory.
 */
json_t *session_log_read(const char *bytes, size_t size);

/* One malloc'd record of such an object, or NULL. */
char *session_log_format(const json_t *state);
