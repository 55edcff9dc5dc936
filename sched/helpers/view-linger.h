/*
 * Keeps a view for the next file call, since starting one costs several times what a call does. It holds the
 * context's in-use lock meanwhile, and so goes early if any node knocks for that.
 */
#pragma once

#include "sched/helpers/shared-view.h"

/* A node that keeps knocking has the lock this long after the last call, unless the volume is slow. */
#define VIEW_GIVE_WAY_MS 1000

void view_linger_start(struct shared_view *view);

/* Ends a context's views that only linger, or with NULL all such. */
void shared_views_give_way(struct node *node, const char *context);
size_t shared_views_linger(const struct node *node);
