/* One line to standard error, after the program's name. Thread-safe. */
#pragma once

#include <stdbool.h>

#include "base/fault.h"

/* Call before any thread starts. Until then the name is "workfs", and lines carry no time. */
void log_setup(const char *program, bool with_time);

/* Control characters are written as \xNN, so that a user's text can't forge a line or drive a terminal. */
PRINTF_LIKE(1) void log_line(const char *format, ...);

void log_fault(const struct fault *fault);
