/*
 * Which contexts this daemon may have unfinished work in: an empty file for each, in the runtime folder.
 * They only hurry a recovery along, so a failure here is no error. Thread-safe.
 */
#pragma once

#include "sched/core/node.h"

/* For jobs. */
void unfinished_index_add(const struct node *node, const char *context);
void unfinished_index_remove(const struct node *node, const char *context);

/* For one of the context's other writers, which come and go each by itself. */
void unfinished_index_add_for(const struct node *node, const char *context, const char *writer);
void unfinished_index_remove_for(const struct node *node, const char *context, const char *writer);

/* For what an earlier daemon left. Its writers' marks become their contexts' own. */
void unfinished_index_each(struct node *node, void (*visit)(void *data, const char *context), void *data);
