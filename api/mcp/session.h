/*
 * The Model Context Protocol for one context, without any input or output. A transport feeds it messages,
 * sends what it says, and runs the operations that it asks for.
 *
 * A session may be rebuilt from its terms for each message, on any node: what must last is in receipts.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "api/mcp/id-scan.h"
#include "base/fault.h"
#include "base/list.h"

#define MCP_MESSAGE_MAX (4 << 20)
#define MCP_NONCE_SIZE 33
#define MCP_TICK_MS 250

/* The fault of a call on which the daemon may have acted, though no answer came. */
#define MCP_LOST (-ECONNRESET)

enum {
	MCP_PARSE_ERROR = -32700,
	MCP_INVALID_REQUEST = -32600,
	MCP_NO_METHOD = -32601,
	MCP_INVALID_PARAMS = -32602,
	MCP_INTERNAL_ERROR = -32603,
	MCP_BUSY = -32000,
};

enum mcp_version {
	MCP_UNINITIALIZED,
	MCP_2024_11_05,
	MCP_2025_03_26,
	MCP_2025_06_18,
	MCP_2025_11_25,
	MCP_LATEST = MCP_2025_11_25,
};

/* What initialize settles. */
struct mcp_terms {
	enum mcp_version version;
	bool elicits; /* the client can show a form */
	char nonce[MCP_NONCE_SIZE];
};

struct mcp_session;
struct mcp_request;

/* An operation under way. The transport embeds it, zeroed; the members are the session's. */
struct mcp_call {
	struct mcp_request *request;
	struct list link;
	void (*done)(struct mcp_request *request, const json_t *result, const struct fault *fault);
};

/* None of these may call back into the session, except with output. */
struct mcp_transport {
	void (*send)(struct mcp_session *session, const json_t *message);
	/* Begins an operation for the request. Its output may come at once, and its end later. NULL: no
	 * memory. */
	struct mcp_call *(*call)(struct mcp_session *session, struct mcp_request *request,
				 const char *operation, const json_t *params);
	/* The session wants to hear no more of an unfinished call. */
	void (*drop)(struct mcp_call *call);
	/* Optional. A request will take a while. With an id, it has a job, so that mcp_resume can find it. */
	void (*accepted)(struct mcp_session *session, const json_t *id);
};

struct mcp_session {
	const struct mcp_transport *transport;
	const char *context; /* borrowed */
	bool may_write, may_approve;
	bool is_shared; /* its other messages reach other copies of it */
	bool is_mute;   /* only responses get through */
	struct mcp_terms terms;

	/* Its own. */
	struct list requests;
	size_t request_count;
	uint64_t serial;
};

/* MCP_UNINITIALIZED for a version that we don't speak. */
enum mcp_version mcp_version_from_name(const char *name);
const char *mcp_version_name(enum mcp_version version);

/* Call once the members above are set. */
void mcp_session_init(struct mcp_session *session);

/* Parses one message or batch. NULL: it is not JSON, and *ret_error is the response. */
json_t *mcp_parse(const char *data, size_t size, json_t **ret_error);
void mcp_receive(struct mcp_session *session, const json_t *message);

/* The response to a message of more than MCP_MESSAGE_MAX, all of which the scan has had. Zeroes that. */
json_t *mcp_refuse_large(struct id_scan *scan);

/* initialize has yet to be answered. Messages that are sent on its heels should wait, to be answered after
 * it. */
bool mcp_is_initializing(const struct mcp_session *session);

/* Answers an earlier call of bash once more, when its job has ended. */
void mcp_resume(struct mcp_session *session, const json_t *id);

/* Call every MCP_TICK_MS unless the session is idle. */
void mcp_tick(struct mcp_session *session);
bool mcp_is_idle(const struct mcp_session *session);

/* The client will send nothing more, but still reads. */
void mcp_end_input(struct mcp_session *session);

/* Nobody reads. Jobs go on, unless cancel is set; so do cancellations and decisions under way. */
void mcp_abandon(struct mcp_session *session, bool cancel);

/* From the transport. mcp_call_output never calls back; after mcp_call_finish the call may be freed. */
void mcp_call_output(struct mcp_call *call, int stream, const char *data, size_t size);
void mcp_call_finish(struct mcp_call *call, const json_t *result, const struct fault *fault);

/* A JSON-RPC error response. id may be NULL. */
PRINTF_LIKE(3) json_t *mcp_error(const json_t *id, int code, const char *format, ...);
