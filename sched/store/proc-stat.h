/* The parser for /proc/PID/stat. */
#pragma once

#include <stdint.h>

/* Field 22: when the process started, in clock ticks since boot. -EBADMSG if text has no such field. */
int proc_stat_start_time(const char *text, int64_t *ret);
