/*
 * The volume's tokens, in .workfs/tokens: a file for each first digit of an id, replaced atomically.
 *
 *     {"version": 1, "tokens": {ID: {...}}}
 *
 * Nothing that a client sends becomes a file's name, so strangers can't fill a cache of missing names.
 * Safe beside other threads and nodes.
 */
#pragma once

#include <jansson.h>

#include "fs/volume/volume.h"

#define TOKEN_PARTS 16
#define TOKEN_PART_CAPACITY 4096

/* The part that holds an id, which must start with a small hex digit. */
int token_table_part(const char *id);

/* A part's text as it is now, malloc'd. */
int token_table_read(const struct volume *volume, int part, char **ret, struct fault *fault);

/* Gives that text's tokens, by id. */
int token_table_parse(int part, const char *text, json_t **ret, struct fault *fault);

/* Lets edit change a part's tokens under a lock, and stores them durably unless it fails. */
int token_table_edit(const struct volume *volume, int part,
		     int (*edit)(json_t *tokens, void *data, struct fault *fault), void *data,
		     struct fault *fault);
