/*
 * Which contexts this daemon may have unfinished jobs in: an empty file for each, in the runtime folder.
 * They only hurry a recovery along, so a failure here is no error. Thread-safe.
 */
#pragma once

#include "sched/jobs/scheduler.h"

void mark_add(const struct scheduler *scheduler, const char *context);
void mark_remove(const struct scheduler *scheduler, const char *context);
void marks_each(struct scheduler *scheduler, void (*visit)(struct scheduler *scheduler, const char *context));
