/*
 * Turns bearer tokens into principals. Runs on the loop's thread, and never blocks.
 *
 * The volume's table of tokens is kept in memory, part by part. A part is read again when it is a second
 * old, or lacks the token, but at most ten times a second, however many ask.
 */
#pragma once

#include "api/calls/access.h"
#include "api/calls/operations.h"
#include "api/calls/token-text.h"
#include "base/list.h"

/* Embed these. Zeroed ones are stopped, and stopping a stopped one does nothing. All members are private. */
struct token_check {
	struct list link;
	char id[TOKEN_ID_SIZE], hash[TOKEN_HASH_SIZE];
	int64_t asked_us;
	void (*callback)(void *data, const struct principal *principal, const struct fault *fault);
	void *data;
};

struct token_watch {
	struct service *service;
	struct token_check check;
	struct loop_timer timer;
	void (*callback)(void *data, const struct fault *fault);
	void *data;
};

/*
 * Calls back once, perhaps before it returns, with a borrowed principal or with a fault: ACCESS_UNKNOWN,
 * or another if the volume can't tell. text may be NULL, and is not kept. The callback may free check.
 */
void token_check(struct token_check *check, struct service *service, const char *text,
		 void (*callback)(void *data, const struct principal *principal, const struct fault *fault),
		 void *data);
void token_check_stop(struct token_check *check);

/*
 * For a long request: calls back once, never before it returns, within two seconds of the token's expiry
 * or revocation. Does nothing for a principal without a token. The callback may free watch.
 */
void token_watch_start(struct token_watch *watch, struct service *service, const struct principal *principal,
		       void (*callback)(void *data, const struct fault *fault), void *data);
void token_watch_stop(struct token_watch *watch);

int tokens_new(struct scheduler *scheduler, struct tokens **ret, struct fault *fault);

/* Once the scheduler has stopped, and every check and watch. */
void tokens_free(struct tokens *tokens);

/* This node has changed that token: the next check reads it afresh. */
void tokens_forget(struct tokens *tokens, const char *id);
