/*
 * A bounded queue of lines, and the thread that writes them to a file or to standard output. A process has
 * one. Thread-safe: the lock is never held while anything is written or logged.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/fault.h"

/* path: NULL for standard output. The thread calls on_dropped once there is room for a line again. */
int sink_start(const char *path, void (*on_dropped)(uint64_t count), struct fault *fault);

bool sink_is_open(void);

/* Copies the text, and adds a newline. NULL counts as a dropped line. */
void sink_push(const char *text);

/* Waits a few seconds at most, and logs how many lines are lost. */
void sink_stop(void);
