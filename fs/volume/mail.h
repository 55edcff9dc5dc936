/*
 * Requests from one node to another, as files in .workfs/mail. Every daemon has an inbox, a random name that
 * it leaves with each lease that it takes, and it looks for requests while it has one.
 *
 * A request is taken by removing its file, so it is either withdrawn or carried out, never both. Nothing
 * here is flushed: whoever gets no answer asks again. Thread-safe.
 */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "fs/volume/volume.h"

#define MAIL_NAME_SIZE 17 /* of an inbox or a request: 16 hex digits and a NUL */
#define MAIL_KEY_SIZE 65
#define MAIL_REQUEST_MAX (16 << 20)

/* Leaves a request, which is JSON, and gives its id. */
int mail_post(struct volume *volume, const char *inbox, const char *text, char ret_id[MAIL_NAME_SIZE],
	      struct fault *fault);

/* True if nobody had taken the request, and now nobody will. */
bool mail_withdraw(const struct volume *volume, const char *inbox, const char *id);

/* The ids of the requests that have an answer waiting, as keys. After an error, some are missing. */
json_t *mail_list_answers(const struct volume *volume);

/* Takes an answer, and appends it. -ENOENT: there is none yet. */
int mail_fetch(const struct volume *volume, const char *id, struct buffer *answer, struct fault *fault);

/* The secret that this volume's nodes share, for requests over the network. It is made if need be. */
int mail_key(const struct volume *volume, char ret[MAIL_KEY_SIZE], struct fault *fault);

/* Takes the requests that are waiting: {ID: REQUEST, ...}. */
int mail_collect(const struct volume *volume, const char *inbox, json_t **ret, struct fault *fault);

int mail_answer(struct volume *volume, const char *id, const struct buffer *answer, struct fault *fault);

/* Removes what dead nodes left more than an hour ago. */
int mail_sweep(const struct volume *volume, struct fault *fault);

/* How long to rest after a poll that began then, so that polling never takes much of a slow volume's time. */
int64_t mail_rest_ms(int64_t began_us);
