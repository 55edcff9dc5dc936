/*
 * A context's grants, in grants.json in its private state, replaced atomically.
 *
 *     {"version": 1, "grants": [...]}
 *
 * sched/jobs/grant.h says what a grant is. Safe beside other threads and nodes.
 */
#pragma once

#include "fs/context/context.h"

#define GRANT_TABLE_SIZE_MAX ((size_t)1 << 20)

/* The array of grants in a file's text. */
int grant_table_parse(const char *text, size_t size, json_t **ret, struct fault *fault);

/* That array as it is now. *ret is NULL if the context never had a grant. */
int grant_table_read(const struct context *context, json_t **ret, struct fault *fault);

/* Lets edit change the array under a lock, and stores it durably unless edit fails. */
int grant_table_edit(const struct context *context,
		     int (*edit)(json_t *grants, void *data, struct fault *fault), void *data,
		     struct fault *fault);

/* Puts the file's path in front of a fault about its contents, and gives the remedy. */
int grant_table_blame(const struct context *context, struct fault *fault);
