/*
 * One grant, as JSON. It names credentials, and holds no secret.
 *
 *     {"id", "created_at", "created_by", "credentials": [NAME...], "endpoints": [PATTERN...],
 *      "files": {NAME: TEXT}, "env": {NAME: VALUE}}
 *
 * One that is revoked has "revoked_at", and stays stored until its jobs are known to have ended.
 * In a text or a value, ${credential:NAME} stands for the placeholder of one of the grant's credentials.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "sched/core/node.h"

#define GRANT_ID_SIZE 13
#define GRANT_STANDING "standing" /* the id under which workfs.json's own grants appear */
#define GRANT_FOLDER "/etc/workfs/granted"
#define GRANTS_MAX 64      /* for a context */
#define GRANT_ITEMS_MAX 64 /* of each kind, in a grant */
#define GRANT_FILE_MAX (64 * 1024)
#define GRANT_VALUE_MAX 4096

/* -EINVAL, with the cause, unless it is well formed and holds no private key. */
int grant_check(const json_t *grant, struct fault *fault);

/* The rest take only grants that have passed that check. */

const char *grant_id(const json_t *grant);
bool grant_is_revoked(const json_t *grant);

/* The one with this id in an array, which may be NULL. ret_index is optional. */
json_t *grants_find(const json_t *grants, const char *id, size_t *ret_index);

/* For a receipt: its id, credentials and endpoints, its files' paths and its variables' names. */
json_t *grant_summarize(const json_t *grant);

/* text, with each ${credential:NAME} replaced by what the object placeholders has for NAME. */
int grant_expand(const char *text, const json_t *placeholders, json_t **ret, struct fault *fault);

/* Blocks. state_table_read, with every grant checked. */
int grants_read(const struct context *context, json_t **ret, struct fault *fault);

/* That check alone. */
int grants_check(const struct context *context, const json_t *grants, struct fault *fault);

/* What workfs.json itself gives a context, in the form of a grant. *ret is NULL if that is nothing. */
int grant_standing(const struct config *config, const char *context, json_t **ret, struct fault *fault);
