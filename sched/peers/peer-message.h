/*
 * What one node says to another about a forwarded call, over HTTP and through the volume's mail alike.
 *
 * Each message has all that the asking node has to say at that moment, so messages can be lost, repeated or
 * overtaken. The first ones carry the opening: an operation of api/calls/operations.c, its parameters, and
 * who calls it. What the operation tells its caller becomes a stream of frames (base/frame.h). An answer
 * is that stream from the message's "taken" on, and may be kept back for FORWARD_HOLD_MS until there is some.
 */
#pragma once

#include "fs/volume/mail.h"
#include "sched/core/caller.h"

/* Raise it when a message, a frame, or a number of enum role changes its meaning. */
#define FORWARD_VERSION 1
#define FORWARD_HOLD_MS 2000
#define FORWARD_INPUT_MAX                                                                                    \
	((size_t)112 * 1024) /* gathered for a message, besides the piece that passes it                     \
			      */

enum {
	/* The stream: one for each of a caller's methods. */
	FORWARD_ACCEPTED = 'A',
	FORWARD_STDOUT = 'O',
	FORWARD_STDERR = 'E',
	FORWARD_WANT_INPUT = 'W',
	FORWARD_PROGRESS = 'P',
	FORWARD_RESULT = 'r',
	FORWARD_FAULT = 'f',

	/* Whole answers. The last two are the same in every version, and also answer handover.h's request. */
	FORWARD_NOTHING = 'N',
	PEER_RESULT = 'R',
	PEER_FAULT = 'F',
};

/* The holder has done nothing with an attached job, and would rather hand over the lease. */
#define FORWARD_DECLINED (-EREMCHG)

/* The holder runs another version, and keeps its lease. */
#define FORWARD_FOREIGN (-EPROTOTYPE)

struct peer_message {
	char call[MAIL_NAME_SIZE]; /* drawn by the asking node */
	json_t *opening;           /* optional */
	int64_t taken;             /* bytes of the stream */
	bool is_full;              /* the caller takes no output just now */
	bool canceled, left;
	bool is_last; /* it has left, and no opening is still on its way */

	int64_t input_serial; /* which FORWARD_WANT_INPUT these answer, from 1 on; 0: none */
	struct buffer input;
	bool input_ended;
};

/* NULL without memory. */
json_t *peer_message_to_json(const struct peer_message *message, const char *context);

/* Whether it is about a call, and of this version. */
bool peer_message_is_ours(const json_t *json);

/* -EPROTO if it makes no sense. Clear the message afterwards, also then. */
int peer_message_read(const json_t *json, struct peer_message *message);
void peer_message_clear(struct peer_message *message);

static inline void auto_peer_message_clear(struct peer_message *message)
{
	peer_message_clear(message);
}

/* Of the operation in the caller's retry. With is_repeatable, to run it twice does no harm. Or NULL. */
json_t *peer_opening_new(const struct caller *caller, bool is_repeatable);

struct peer_opening {
	const char *operation; /* borrowed from the JSON */
	json_t *params;        /* a new reference */
	bool is_repeatable;
};

/* Gives the caller its identity and its origin. -EPROTO if it makes no sense. */
int peer_opening_read(json_t *json, struct caller *caller, struct peer_opening *ret);

/* The result or the fault in an answer that is one PEER_RESULT or PEER_FAULT. */
int peer_answer_read(struct buffer *answer, json_t **ret, struct fault *fault);

/* The only other message, which asks for a lease (handover.h). Every version knows it. */
json_t *peer_want_new(const char *context, int64_t generation, bool if_idle);

/* Turns the reason why a holder of another version keeps its lease into the refusal of a call. */
int forward_explain_foreign(const char *node, struct fault *fault);
