/*
 * Shows an edit or an undo on another node which files a mount's users have open for writing here. Each such
 * open file locks a byte of STATE_FILES_LOCK, in a range that its inode number picks, and an edit locks that
 * whole range. Jobs need no marks, since file calls go to the node that has them.
 *
 * Nothing here waits. Thread-safe.
 */
#pragma once

#include "fs/view/inodes/fd-cache.h"

struct identity;
struct view;

/* Starts zeroed. */
struct writer_mark {
	struct pin *locks; /* NULL while it is not set */
	off_t byte;
};

/* -EAGAIN: the file is being edited. */
int writer_mark_set(const struct view *view, const struct identity *file, struct writer_mark *mark);
void writer_mark_clear(struct writer_mark *mark);

/* Keeps marks off the file until the descriptor that it returns is closed. -EAGAIN: the file has one. */
int writer_marks_exclude(const struct view *view, const struct identity *file);

/* Whether the file with this inode number has a mark, or with 0 any file. */
bool writer_marks_exist(const struct view *view, uint64_t ino);
