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

/*
 * Waits for the answer, and appends it. -ETIMEDOUT: nobody took the request within wait_ms, and it has been
 * withdrawn. -ENOMSG: it was taken, but no answer followed.
 */
int mail_call(const struct volume *volume, const char *inbox, const json_t *request, int64_t wait_ms,
	      struct buffer *answer, struct fault *fault);

/* Takes the requests that are waiting: {ID: REQUEST, ...}. */
int mail_collect(const struct volume *volume, const char *inbox, json_t **ret, struct fault *fault);

int mail_answer(const struct volume *volume, const char *id, const struct buffer *answer,
		struct fault *fault);

/* Removes what dead nodes left more than an hour ago. */
int mail_sweep(const struct volume *volume, struct fault *fault);

/* How long to rest after a poll that began then, so that polling never takes much of a slow volume's time. */
int64_t mail_rest_ms(int64_t began_us);
