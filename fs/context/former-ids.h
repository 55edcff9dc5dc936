/*
 * The ids that a context's files had before it was forked or imported, oldest first. Paths that programs
 * stored in the files still have them, so its views show each as a link to its own folder.
 */
#pragma once

#include "fs/context/context.h"

#define FORMER_IDS_FILE "former-ids.json" /* in its state: {"format": 1, "ids": [ID...]} */
#define FORMER_IDS_MAX 32

/* An array, which never has the context's own id. *ret is NULL if there is no file. */
int former_ids_read(const struct volume *volume, int state_fd, const char *id, json_t **ret,
		    struct fault *fault);

/* For a context that is not yet in sight. If an id has to make room, a sentence is added to warnings. */
int former_ids_add(const struct context *draft, const char *old_id, json_t *warnings, struct fault *fault);
