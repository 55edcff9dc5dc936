/*
 * Decides when each entry is sent. An entry is owed to the volume until it is there as it is here, or has
 * failed. It waits for a moment's quiet, then for its folder, and then for a thread.
 *
 * Private. All of it is under the stage's lock, which is released while waiting.
 */
#pragma once

#include "fs/view/stage/tree.h"

/* The entry is new. */
void queue_add(struct stage_entry *entry);

/* A file's or link's data or attributes have changed. */
void queue_note_change(struct stage_node *node);

/* Has a folder that is on the volume get its attributes, without waiting for quiet. */
void queue_add_folder(struct stage_entry *entry);

/* Before an entry that is not being sent is freed. */
void queue_remove(struct stage_entry *entry);

/* Before it is moved: it starts over, without losing its age. */
void queue_recall(struct stage_entry *entry);

/* Takes one step towards having the entry on the volume as it is here, and is false once it is, or failed. */
bool queue_send_step(struct stage_entry *entry);

/* Waits for what is owed by now of one tree, of one actor's trees, or with NULL for both of all. */
void queue_flush(const struct stage_tree *only, const struct actor *whose);

/* The error that keeps the entry off the volume, or 0. */
static inline int queue_error(const struct stage_entry *entry)
{
	return entry->error ?: entry->node->error;
}
