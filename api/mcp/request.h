/* Work that a session has under way: a tool's call, or a chore such as a cancellation, which has no id. */
#pragma once

#include "api/mcp/plain-text.h"
#include "api/mcp/session.h"
#include "base/buffer.h"

#define MCP_REQUESTS_MAX 256
#define MCP_ID_MAX 128 /* as JSON, so that a job's key has room for it */
#define MCP_KEY_SIZE (MCP_NONCE_SIZE + MCP_ID_MAX + 32)

struct mcp_tool;

/* Gathers the responses to a batch. */
struct mcp_batch {
	json_t *responses;
	size_t references;
};

/* What bash and the chores know of a job. */
struct mcp_job {
	char id[33], key[MCP_KEY_SIZE];
	json_t *receipt;  /* the latest */
	bool is_canceled; /* by the client */
	bool is_waiting;  /* job.wait is under way */
	bool is_probing;  /* job.show is */
	bool is_replayed; /* the request has come before */
	int64_t asked_us; /* when the elicitation was sent, or 0 */
	unsigned failures;
	void (*retry)(struct mcp_request *request); /* at the next tick */
};

/* How far the tool read has got. */
struct mcp_reading {
	int64_t position;    /* of the next byte to come */
	int64_t begin;       /* of the first byte of text */
	int64_t line;        /* that position is in */
	int64_t first, last; /* the lines wanted */
	size_t room;
	bool is_full, is_broken;
	const char *image_type; /* or NULL */
	char *etag;
	struct buffer text;
};

/* What follow has of one of a job's outputs. */
struct mcp_stream {
	struct buffer fresh; /* from the read that is under way */
	struct buffer kept;  /* the head, and then the tail, of the bytes from begin to offset */
	size_t head_size;
	int64_t lost, begin, offset; /* the first counts bytes before begin that the node no longer had */
	struct plain_text plain;
	struct buffer window; /* the last text, to search in */
};

struct mcp_following {
	struct mcp_stream streams[2];
	char state[24];
	int64_t deadline_us, heard_us, quiet_us;
	int echoes;                  /* of until_text, which a terminal will make of the input */
	bool settles;                /* it answers once there has been output, and then none for quiet_us */
	bool is_started, is_peeking; /* by bash; which shows output only if the job ends */
	bool is_terminal, has_read, is_last, has_ended, has_text, has_port, is_broken;
};

struct mcp_request {
	struct mcp_session *session;
	struct list link, calls;
	struct mcp_batch *batch;
	json_t *id, *progress_token, *arguments;
	const struct mcp_tool *tool;
	int64_t started_us, progress_due_us;
	bool is_initializing;
	void (*tick)(struct mcp_request *request);
	void (*output)(struct mcp_request *request, int stream, const char *data,
		       size_t size); /* of its calls */
	struct mcp_job job;
	struct mcp_following following;
	struct mcp_reading reading;
};

typedef void mcp_done(struct mcp_request *request, const json_t *result, const struct fault *fault);

/* id and batch may be NULL. NULL: no memory. */
struct mcp_request *request_new(struct mcp_session *session, const json_t *id, struct mcp_batch *batch);

/* Drops its calls, and sends no response. */
void request_free(struct mcp_request *request);

/* Makes it a chore. */
void request_disown(struct mcp_request *request);

/* Runs an operation on the session's context. Takes over params. It may end the request, so call it last. */
void request_call(struct mcp_request *request, const char *operation, json_t *params, mcp_done *done);

/* For a tick. Returns true every few seconds, and then tells a client that asked for progress. */
bool request_show_progress(struct mcp_request *request, const char *doing);

/* Ends a chore, however its last operation went. */
mcp_done request_on_last;

/* Ends the request with a result, which it takes over. */
void request_respond(struct mcp_request *request, json_t *result);

/*
 * Each ends the request with a tool's result. request_report takes over fields, which become the structured
 * content along with outcome and summary. The text is the summary, then body, which may be NULL.
 */
void request_report(struct mcp_request *request, const char *outcome, const char *summary, json_t *fields,
		    const struct buffer *body);
PRINTF_LIKE(4)
void request_say(struct mcp_request *request, const char *outcome, json_t *fields, const char *format, ...);
void request_fail(struct mcp_request *request, const struct fault *fault);

/* Each takes over the message. */
void session_send(struct mcp_session *session, json_t *message);
void session_respond(struct mcp_session *session, struct mcp_batch *batch, json_t *response);

/* The key of the job that the request with this id runs. */
void session_make_key(struct mcp_session *session, const json_t *id, char key[MCP_KEY_SIZE]);

json_t *response_new(const json_t *id, json_t *result);

/* The last release sends the responses. */
void batch_release(struct mcp_session *session, struct mcp_batch *batch);
