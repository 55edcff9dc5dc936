/*
 * Follows the changes that others make on a local disk, and turns them into a list of what the kernel must
 * drop. Thread-safe. Its lock comes before that of the nodes.
 *
 * Each file has a watch of its own, because a folder's hears nothing of a write through a link elsewhere.
 */
#pragma once

#include "base/buffer.h"
#include "fs/view/resolve.h"

struct follow;

/* What is out of date. A zeroed one is empty. */
struct stale {
	struct buffer
		records; /* a node, which is held and counted in its stale_count, then a name and a NUL */
	bool everything;
};

/* The node of the record at *offset, which is moved on. A name is one in that node; "" means the node. */
struct node *stale_next(const struct stale *stale, size_t *offset, const char **ret_name);
void stale_clear(struct view *view, struct stale *stale);

/* NULL where changes can't be followed. The functions that take a view then do nothing, or say "unknown". */
struct follow *follow_new(struct view *view);
void follow_free(struct follow *follow);

/* Watches a node that was just made for name, if it can, and then examines it again. Under tree_lock. */
void follow_node(struct view *view, struct node *dir, const char *name, struct node *node,
		 struct backing *backing);

/* Watches the context's other folders too, so that follow_counts misses nothing. It reads the tree. */
void follow_folders(struct view *view);

/* Waits for a notice, or for follow_wake. */
void follow_wait(struct view *view);
void follow_wake(struct view *view);

/* All that has become stale up to now, and was not taken before. */
struct stale follow_take(struct view *view);

/* True if the node is watched, and the kernel has been told of every change to it up to now. */
bool follow_is_current(struct view *view, struct node *node);

/* A number that stays the same only while no watched folder has gained or lost a folder. 0: unknown. */
uint64_t follow_layout(struct view *view);

/* Follows the dropping of everything. */
void follow_caught_up(struct view *view);

struct follow_counts {
	uint64_t anywhere, in_context; /* changes by others up to now */
	bool is_complete;              /* every folder of the context is watched */
	bool wants_folders;            /* follow_folders has work to do */
};
struct follow_counts follow_counts(struct view *view);
