/*
 * A WebSocket over an upgraded exchange, framed by wslay. It lasts as long as the exchange, and takes none of
 * its hooks: pass what the input hook gets to websocket_feed. Back-pressure is the exchange's: watch
 * exchange_backlog when sending, and nothing is read until websocket_next runs out of messages.
 *
 * Like those of exchange.h, these functions call no hook, so they may be used within a caller's methods.
 * terminal.h joins a WebSocket to an operation's streams.
 */
#pragma once

#include "api/http/exchange.h"

#define WEBSOCKET_MESSAGE_MAX (1 << 20) /* a larger one from the client closes it with 1009 */

enum {
	WEBSOCKET_NORMAL = 1000,
	WEBSOCKET_GOING_AWAY = 1001,
	WEBSOCKET_FAILED = 1011,
};

struct websocket;

struct websocket_message {
	bool is_text; /* then it is UTF-8, without a NUL at its end */
	const char *bytes;
	size_t size;
};

/* Whether the request is a WebSocket's handshake. If not, it has been refused. */
bool websocket_check(struct exchange *exchange);

/* Answers a checked handshake, with that subprotocol if the client offers it. NULL: the exchange has ended.
 */
struct websocket *websocket_accept(struct exchange *exchange, const char *protocol);

/* Answers pings, and the client's close. */
void websocket_feed(struct websocket *websocket, const char *bytes, size_t size);

/* The client has closed it, or broken the protocol. Take its last messages, and then call websocket_close. */
bool websocket_has_closed(const struct websocket *websocket);

/* Takes the next message, which is valid until the next feed. If there is none, it asks the exchange to read.
 */
bool websocket_next(struct websocket *websocket, struct websocket_message *ret);

/* Each sends one message, and does nothing once the WebSocket is closed. The second takes over value. */
void websocket_send(struct websocket *websocket, const void *bytes, size_t size);
void websocket_send_json(struct websocket *websocket, json_t *value);

/* Ends the exchange, after all that was sent. reason is at most 123 bytes of UTF-8. */
void websocket_close(struct websocket *websocket, int code, const char *reason);
