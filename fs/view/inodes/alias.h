/*
 * The inode numbers that staged files show. Such a file gets its real number only when it reaches the volume,
 * and a new change time, but programs take those for a new or changed file. So it has an alias, which it
 * keeps while any job runs.
 *
 * Thread-safe. No other lock is taken while its own is held.
 */
#pragma once

#include "fs/view/inodes/resolve.h"

struct alias {
	struct table_item by_file, by_number;
	struct list link;
	struct identity file; /* in the stage, and later on the volume */
	uint64_t number;
	struct timespec staged_ctime, ctime, mtime; /* 0 until it is on the volume */
	bool is_unchanged;                          /* since then, as far as the view has seen */
};

/* With a number of 0 the file gets a new one. */
int alias_add(const struct identity *file, uint64_t number);
void alias_remove(const struct identity *file);

/* What was staged is this file on the volume from now on. */
void alias_move(const struct identity *staged, struct timespec staged_ctime, const struct backing *file);

/* The view has changed the file. */
void alias_note_change(const struct identity *file);

/* Gives st the number to show, and for a file that is still as it was staged, its change time of then. */
void alias_show(const struct view *view, const struct identity *file, struct stat *st);

/* The number to show for a file, whose type need not be known. */
ino_t alias_number(const struct view *view, const struct identity *file);

/* A copy of the alias of a file on the volume whose number has these low bits, which are all that git keeps.
 */
bool alias_find(uint32_t number, struct alias *ret);

size_t aliases_count(void);

/* Ends the aliases of all files on the volume, and calls back for each, without the lock. */
void aliases_end(void (*ended)(struct view *view, const struct identity *file), struct view *view);
