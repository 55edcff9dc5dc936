/* How a history's steps read, for people and for models alike. Each gives NULL without memory. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* A string such as "2 created, 1 deleted". */
json_t *step_describe_changes(const json_t *step);

/* A string: "yes", "no", "running" or "undone by ID". */
json_t *step_describe_undo(const json_t *step);

/* Whether that is "no", so that its reason is news. */
bool step_is_lost(const json_t *step);

/* One of an undo's conflicts, malloc'd and safe on one line. */
char *conflict_describe(const json_t *conflict);

/* What an undo did, malloc'd: a line such as 'Removed 2 paths: "a", "b".' for each kind of change. */
char *undo_describe_files(const json_t *receipt);
