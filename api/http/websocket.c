#include "api/http/websocket.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <string.h>
#include <wslay/wslay.h>

#include "base/frame.h"

#define KEY_SIZE 24 /* 16 bytes in base64 */
#define KEY_SUFFIX "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"

struct websocket {
	struct exchange *exchange;
	wslay_event_context_ptr library;
	const char *fed; /* what the library has yet to take, during a feed */
	size_t fed_size;
	bool is_in_control_frame;
	struct buffer partial;  /* the library would keep a list, which costs much for tiny frames */
	struct buffer messages; /* whole ones, as frames whose type is the opcode */
};

static ssize_t library_receive(wslay_event_context_ptr library, uint8_t *bytes, size_t room, int flags,
			       void *data)
{
	struct websocket *websocket = data;
	size_t size = websocket->fed_size < room ? websocket->fed_size : room;

	(void)flags;
	if (size == 0) {
		wslay_event_set_error(library, WSLAY_ERR_WOULDBLOCK);
		return -1;
	}
	memcpy(bytes, websocket->fed, size);
	websocket->fed += size;
	websocket->fed_size -= size;
	return (ssize_t)size;
}

static ssize_t library_send(wslay_event_context_ptr library, const uint8_t *bytes, size_t size, int flags,
			    void *data)
{
	struct websocket *websocket = data;

	(void)library, (void)flags;
	exchange_stream_write(websocket->exchange, bytes, size);
	return (ssize_t)size;
}

static void library_give_up(wslay_event_context_ptr library, uint16_t code)
{
	wslay_event_queue_close(library, code, NULL, 0);
	wslay_event_shutdown_read(library);
}

static void library_on_frame(wslay_event_context_ptr library,
			     const struct wslay_event_on_frame_recv_start_arg *frame, void *data)
{
	struct websocket *websocket = data;

	websocket->is_in_control_frame = wslay_is_ctrl_frame(frame->opcode);
	if (!websocket->is_in_control_frame &&
	    frame->payload_length > WEBSOCKET_MESSAGE_MAX - buffer_size(&websocket->partial))
		library_give_up(library, WSLAY_CODE_MESSAGE_TOO_BIG);
}

static void library_on_chunk(wslay_event_context_ptr library,
			     const struct wslay_event_on_frame_recv_chunk_arg *chunk, void *data)
{
	struct websocket *websocket = data;

	if (!websocket->is_in_control_frame && wslay_event_get_read_enabled(library) &&
	    buffer_append(&websocket->partial, chunk->data, chunk->data_length) < 0)
		library_give_up(library, WEBSOCKET_FAILED);
}

static void library_on_message(wslay_event_context_ptr library,
			       const struct wslay_event_on_msg_recv_arg *message, void *data)
{
	struct websocket *websocket = data;
	struct buffer *partial = &websocket->partial;

	if (wslay_is_ctrl_frame(message->opcode) || !wslay_event_get_read_enabled(library))
		return;
	if (frame_put(&websocket->messages, (char)message->opcode, buffer_front(partial),
		      buffer_size(partial)) < 0)
		library_give_up(library, WEBSOCKET_FAILED);
	buffer_clear(partial);
}

static void websocket_clear(void *memory)
{
	struct websocket *websocket = memory;

	wslay_event_context_free(websocket->library);
	buffer_clear(&websocket->partial);
	buffer_clear(&websocket->messages);
}

bool websocket_check(struct exchange *exchange)
{
	const char *key = exchange_header(exchange, "Sec-WebSocket-Key");
	const char *version = exchange_header(exchange, "Sec-WebSocket-Version");

	if (!exchange_asks_upgrade(exchange, "websocket") || !version || strcmp(version, "13") != 0) {
		exchange_set_header(exchange, "Upgrade", "websocket");
		exchange_set_header(exchange, "Sec-WebSocket-Version", "13");
		exchange_refuse(exchange, 426, "this route is a WebSocket, of version 13");
		return false;
	}
	if (key && strlen(key) == KEY_SIZE)
		return true;
	exchange_refuse(exchange, 400, "the Sec-WebSocket-Key is not 16 bytes in base64");
	return false;
}

static void handshake_answer(struct exchange *exchange, const char *protocol)
{
	unsigned char digest[SHA_DIGEST_LENGTH], answer[2 * SHA_DIGEST_LENGTH];
	char text[KEY_SIZE + sizeof(KEY_SUFFIX)];

	snprintf(text, sizeof(text), "%s" KEY_SUFFIX, exchange_header(exchange, "Sec-WebSocket-Key"));
	SHA1((unsigned char *)text, strlen(text), digest);
	EVP_EncodeBlock(answer, digest, sizeof(digest));
	exchange_set_header(exchange, "Sec-WebSocket-Accept", "%s", answer);
	if (protocol && exchange_header_has(exchange, "Sec-WebSocket-Protocol", protocol))
		exchange_set_header(exchange, "Sec-WebSocket-Protocol", "%s", protocol);
	exchange_upgrade(exchange, "websocket");
}

struct websocket *websocket_accept(struct exchange *exchange, const char *protocol)
{
	static const struct wslay_event_callbacks callbacks = {
		.recv_callback = library_receive,
		.send_callback = library_send,
		.on_frame_recv_start_callback = library_on_frame,
		.on_frame_recv_chunk_callback = library_on_chunk,
		.on_msg_recv_callback = library_on_message,
	};
	struct websocket *websocket = exchange_alloc(exchange, sizeof(*websocket), websocket_clear);
	wslay_event_context_ptr library;

	if (!websocket)
		return NULL;
	if (wslay_event_context_server_init(&library, &callbacks, websocket) != 0) {
		exchange_reply_json(exchange, 500, NULL);
		return NULL;
	}
	websocket->exchange = exchange;
	websocket->library = library;
	wslay_event_config_set_no_buffering(library, 1);
	handshake_answer(exchange, protocol);
	return websocket;
}

/* The library's queue is always left empty, because a close would overtake what is in it. */
static void websocket_flush(struct websocket *websocket, int queued)
{
	if ((queued != 0 && queued != WSLAY_ERR_NO_MORE_MSG) || wslay_event_send(websocket->library) != 0)
		exchange_stream_end(websocket->exchange, false);
}

void websocket_feed(struct websocket *websocket, const char *bytes, size_t size)
{
	int r;

	if (size == 0) {
		wslay_event_shutdown_read(websocket->library);
		return;
	}
	websocket->fed = bytes;
	websocket->fed_size = size;
	r = wslay_event_recv(websocket->library);
	/* A frame's head made no sense, and the library has queued a close. */
	websocket_flush(websocket, r == WSLAY_ERR_CALLBACK_FAILURE ? 0 : r);
}

bool websocket_has_closed(const struct websocket *websocket)
{
	return !wslay_event_get_read_enabled(websocket->library);
}

bool websocket_next(struct websocket *websocket, struct websocket_message *ret)
{
	struct frame frame;

	if (frame_take(&websocket->messages, WEBSOCKET_MESSAGE_MAX, &frame) <= 0) {
		if (!websocket_has_closed(websocket))
			exchange_read(websocket->exchange);
		return false;
	}
	*ret = (struct websocket_message){ frame.type == WSLAY_TEXT_FRAME, frame.data, frame.size };
	return true;
}

void websocket_send(struct websocket *websocket, const void *bytes, size_t size)
{
	struct wslay_event_msg message = { WSLAY_BINARY_FRAME, bytes, size };

	websocket_flush(websocket, wslay_event_queue_msg(websocket->library, &message));
}

void websocket_send_json(struct websocket *websocket, json_t *value)
{
	AUTO(free) char *text = value ? json_dumps(value, JSON_COMPACT) : NULL;
	struct wslay_event_msg message = { WSLAY_TEXT_FRAME, (uint8_t *)text, text ? strlen(text) : 0 };

	json_decref(value);
	websocket_flush(websocket,
			text ? wslay_event_queue_msg(websocket->library, &message) : WSLAY_ERR_NOMEM);
}

void websocket_close(struct websocket *websocket, int code, const char *reason)
{
	websocket_flush(websocket, wslay_event_queue_close(websocket->library, code, (const uint8_t *)reason,
							   strlen(reason)));
	exchange_stream_end(websocket->exchange, true);
}
