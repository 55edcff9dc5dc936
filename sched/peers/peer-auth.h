/*
 * What proves that a message on the network comes from a node of this volume: an HMAC-SHA256 under the key in
 * .workfs, which is never sent.
 *
 * A request's signature covers the inbox of the node that it is for, the sender's inbox, a serial number and
 * the body. Each daemon draws a new inbox, and takes each of a sender's numbers once, so no request can be
 * replayed and no clock is needed. An answer's signature covers the request's signature and the body.
 */
#pragma once

#include <stdint.h>

#include "fs/volume/mail.h"

#define SIGNATURE_SIZE 65 /* hex digits and a NUL */
#define PEER_AUTH_PATH "/node/forward"
#define PEER_AUTH_BODY_MAX (256 * 1024) /* a larger request goes through the volume */
#define PEER_AUTH_HEADER "Workfs-Seal"
#define PEER_AUTH_SENDER_HEADER "Workfs-Sender"
#define PEER_AUTH_SERIAL_HEADER "Workfs-Serial"

struct envelope {
	const char *target, *sender, *serial;
};

/* Both give false if they fail. */
bool peer_auth_sign_request(const char *key, const struct envelope *envelope, const char *body, size_t size,
			    char ret[SIGNATURE_SIZE]);
bool peer_auth_sign_answer(const char *key, const char *request_signature, const struct buffer *body,
			   char ret[SIGNATURE_SIZE]);

/* In constant time. given may be NULL. */
bool peer_auth_matches(const char *given, const char expected[SIGNATURE_SIZE]);

#define SERIALS_WINDOW 4096

/* The numbers taken from one sender, which may come out of order. A zeroed one is ready. */
struct serials {
	uint64_t highest;
	uint64_t taken[SERIALS_WINDOW / 64];
};

/* False if it was taken before, or is too old to tell. */
bool serials_take(struct serials *serials, uint64_t serial);
