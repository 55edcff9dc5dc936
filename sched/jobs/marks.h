/*
 * Which contexts this daemon may have unfinished work in: an empty file for each, in the runtime folder.
 * They only hurry a recovery along, so a failure here is no error. Thread-safe.
 */
#pragma once

#include "sched/jobs/scheduler.h"

/* For jobs. */
void mark_add(const struct scheduler *scheduler, const char *context);
void mark_remove(const struct scheduler *scheduler, const char *context);

/* For one of the context's other writers, which come and go each by itself. */
void mark_add_for(const struct scheduler *scheduler, const char *context, const char *writer);
void mark_remove_for(const struct scheduler *scheduler, const char *context, const char *writer);

/* For what an earlier daemon left. Its writers' marks become their contexts' own. */
void marks_each(struct scheduler *scheduler, void (*visit)(struct scheduler *scheduler, const char *context));
