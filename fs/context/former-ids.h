/*
 * The ids that a context's files had before it was forked or imported, oldest first. Paths that programs
 * stored in the files still have them, so its views show each as a link to its own folder.
 */
#pragma once

#include "fs/context/context.h"

#define FORMER_IDS_FILE "former-ids.json" /* in its state: {"format": 1, "ids": [ID...]} */
#define FORMER_IDS_MAX 32

/* An archive may have brought the file, so nothing in it is taken on trust. NULL if it is not sound. */
json_t *former_ids_parse(const char *text, size_t size, const char *own_id);

/* An array, which never has the context's own id. *ret is NULL if there is no file. */
int former_ids_read(const struct volume *volume, int state_fd, const char *id, json_t **ret,
		    struct fault *fault);

/* ids may be NULL. */
bool former_ids_have(const json_t *ids, const char *id);

/* For a context that is not yet in sight. If an id has to make room, a sentence is added to warnings. */
int former_ids_add(const struct context *draft, const char *old_id, json_t *warnings, struct fault *fault);
