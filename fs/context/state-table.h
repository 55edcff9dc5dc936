/*
 * A list in a context's private state, as a file that is replaced atomically.
 *
 *     {"version": 1, "grants": [...]}
 *
 * sched/jobs/grant.h and standing.h say what the entries are. Safe beside other threads and nodes.
 */
#pragma once

#include "fs/context/context.h"

#define STATE_TABLE_SIZE_MAX ((size_t)1 << 20)

struct state_table {
	const char *file, *key;
	int version;
};

extern const struct state_table grant_table, approval_table;

/* The array of entries in a file's text. */
int state_table_parse(const struct state_table *table, const char *text, size_t size, json_t **ret,
		      struct fault *fault);

/* That array as it is now. *ret is NULL if the context never had an entry. */
int state_table_read(const struct state_table *table, const struct context *context, json_t **ret,
		     struct fault *fault);

/* Lets edit change the array under a lock, and stores it durably unless edit fails. */
int state_table_edit(const struct state_table *table, const struct context *context,
		     int (*edit)(json_t *entries, void *data, struct fault *fault), void *data,
		     struct fault *fault);

/* Puts the file's path in front of a fault about its contents, and gives the remedy. */
int state_table_blame(const struct state_table *table, const struct context *context, struct fault *fault);
