/*
 * Joins a WebSocket to the streams of an operation such as job.attach, with back-pressure both ways. A
 * dialect says what the messages look like.
 *
 * The handshake is answered once the operation has accepted its caller, so an earlier fault is an ordinary
 * HTTP error. The client's messages are handled in order. A client that closes has left the operation.
 */
#pragma once

#include "api/http/websocket.h"

struct terminal;

/* Each gets the data of terminal_start. All but message may only use exchange.h and websocket.h. */
struct terminal_dialect {
	const char *protocol; /* the subprotocol, if the client offers it. Optional. */
	void (*opened)(struct websocket *websocket, void *data);                           /* optional */
	void (*progress)(struct websocket *websocket, void *data, const json_t *progress); /* optional */
	void (*output)(struct websocket *websocket, void *data, int stream, const char *bytes, size_t size);
	/* May call terminal_input, and terminal_call once. */
	void (*message)(struct terminal *terminal, struct websocket *websocket, void *data,
			const struct websocket_message *message);
	/* A terminal_call has failed. */
	void (*refused)(struct websocket *websocket, void *data, const struct fault *fault);
	/*
	 * The operation has ended with a result or a fault, perhaps because the client left. It comes if and
	 * only if opened did. The WebSocket is then closed, unless this has done so.
	 */
	void (*ended)(struct websocket *websocket, void *data, const json_t *result,
		      const struct fault *fault);
};

/*
 * Checks the handshake, calls the operation as bridge_call does, and ends the exchange. It may follow other
 * calls of the bridge. To learn of the end in every case, use exchange_alloc's clear.
 */
void terminal_start(struct exchange *exchange, const char *operation, json_t *params,
		    const struct terminal_dialect *dialect, void *data);

/* Queues bytes for the operation's input. No further message is handled while many wait. */
void terminal_input(struct terminal *terminal, const char *bytes, size_t size);
void terminal_end_input(struct terminal *terminal);

/*
 * Calls another operation, such as job.resize, with the first one's "context" and "job" added to params,
 * which it takes over. The next message waits for its answer.
 */
void terminal_call(struct terminal *terminal, const char *operation, json_t *params);
