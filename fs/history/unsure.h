/*
 * The records of an interrupted step whose changes may not have been made: its last move, and removals, which
 * run side by side and may have been put off. They are checked when its journal is closed, since later steps
 * would make that hard to tell. Not thread-safe. Errors are negative errnos.
 */
#pragma once

#include "base/list.h"
#include "base/table.h"
#include "fs/history/journal.h"
#include "fs/history/store.h"

/* A view has at most so many removals under way. */
#define UNSURE_REMOVALS_MAX 16384

/* Zeroed, but for the list. */
struct unsure {
	struct list all; /* the oldest first */
	struct table by_path;
	bool ends_with_move;
};

/* Takes each record in turn. The file is just past it. */
int unsure_note(struct unsure *unsure, const struct record *record, FILE *file);

/* Voids the records of what was not done, and takes the files that they would have kept off *size. */
int unsure_settle(const struct unsure *unsure, const struct context *context, const struct step_name *name,
		  struct amount *size);

void auto_unsure_clear(struct unsure *unsure);
