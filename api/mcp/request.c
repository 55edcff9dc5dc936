#include "api/mcp/request.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "api/calls/access.h"
#include "api/mcp/excerpt.h"
#include "base/clock.h"
#include "base/jsonx.h"

#define FIRST_PROGRESS_US 1000000
#define PROGRESS_US 5000000

json_t *mcp_error(const json_t *id, int code, const char *format, ...)
{
	char text[FAULT_MESSAGE_SIZE];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	return json_pack("{s:s, s:O?, s:{s:i, s:o}}", "jsonrpc", "2.0", "id", id, "error", "code", code,
			 "message", jsonx_string(text));
}

json_t *response_new(const json_t *id, json_t *result)
{
	if (!result)
		return mcp_error(id, MCP_INTERNAL_ERROR, "out of memory");
	return json_pack("{s:s, s:O, s:o}", "jsonrpc", "2.0", "id", id, "result", result);
}

void session_send(struct mcp_session *session, json_t *message)
{
	if (message)
		session->transport->send(session, message);
	json_decref(message);
}

void session_respond(struct mcp_session *session, struct mcp_batch *batch, json_t *response)
{
	if (batch)
		json_array_append_new(batch->responses, response);
	else
		session_send(session, response);
}

/* A session that is not shared gets no request twice, so there a reused id means a new command. */
void session_make_key(struct mcp_session *session, const json_t *id, char key[MCP_KEY_SIZE])
{
	char name[MCP_ID_MAX + 1] = "";

	if (session->is_shared)
		json_dumpb(id, name, MCP_ID_MAX, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
	else
		snprintf(name, sizeof(name), "%" PRIu64, ++session->serial);
	snprintf(key, MCP_KEY_SIZE, "mcp-%s-%s", session->terms.nonce, name);
}

void batch_release(struct mcp_session *session, struct mcp_batch *batch)
{
	if (!batch || --batch->references > 0)
		return;
	if (json_array_size(batch->responses) > 0)
		session->transport->send(session, batch->responses);
	json_decref(batch->responses);
	free(batch);
}

struct mcp_request *request_new(struct mcp_session *session, const json_t *id, struct mcp_batch *batch)
{
	struct mcp_request *request = calloc(1, sizeof(*request));

	if (!request)
		return NULL;
	request->session = session;
	request->id = json_incref((json_t *)id);
	request->batch = batch;
	request->started_us = clock_steady_us();
	request->progress_due_us = request->started_us + FIRST_PROGRESS_US;
	if (batch)
		batch->references++;
	list_init(&request->calls);
	list_append(&session->requests, &request->link);
	session->request_count++;
	return request;
}

void request_disown(struct mcp_request *request)
{
	json_decref(TAKE(request->id));
	json_decref(TAKE(request->progress_token));
	batch_release(request->session, TAKE(request->batch));
}

void request_free(struct mcp_request *request)
{
	LIST_EACH (call, &request->calls, struct mcp_call, link) {
		list_remove(&call->link);
		call->request = NULL;
		request->session->transport->drop(call);
	}
	request_disown(request);
	list_remove(&request->link);
	request->session->request_count--;
	json_decref(request->arguments);
	json_decref(request->job.receipt);
	free(request->reading.etag);
	buffer_clear(&request->reading.text);
	for (size_t i = 0; i < COUNT_OF(request->following.streams); i++) {
		buffer_clear(&request->following.streams[i].fresh);
		buffer_clear(&request->following.streams[i].kept);
		buffer_clear(&request->following.streams[i].window);
	}
	free(request);
}

void request_call(struct mcp_request *request, const char *operation, json_t *params, mcp_done *done)
{
	struct mcp_session *session = request->session;
	struct mcp_call *call = NULL;

	if (json_object_set_new(params, "context", jsonx_bytes(session->context)) == 0)
		call = session->transport->call(session, request, operation, params);
	json_decref(params);
	if (!call) {
		request_say(request, request->job.id[0] ? "uncertain" : "error", NULL, "Out of memory.");
		return;
	}
	call->done = done;
	list_append(&request->calls, &call->link);
}

bool request_show_progress(struct mcp_request *request, const char *doing)
{
	int64_t now_us = clock_steady_us();

	if (now_us < request->progress_due_us)
		return false;
	request->progress_due_us = now_us + PROGRESS_US;
	if (request->progress_token)
		session_send(request->session,
			     json_pack("{s:s, s:s, s:{s:O, s:I, s:s}}", "jsonrpc", "2.0", "method",
				       "notifications/progress", "params", "progressToken",
				       request->progress_token, "progress",
				       (json_int_t)((now_us - request->started_us) / 1000000), "message",
				       doing));
	return true;
}

void request_on_last(struct mcp_request *request, const json_t *result, const struct fault *fault)
{
	(void)result, (void)fault;
	request_free(request);
}

void mcp_call_output(struct mcp_call *call, int stream, const char *data, size_t size)
{
	if (call->request && call->request->output)
		call->request->output(call->request, stream, data, size);
}

void mcp_call_finish(struct mcp_call *call, const json_t *result, const struct fault *fault)
{
	struct mcp_request *request = TAKE(call->request);

	if (!request)
		return;
	list_remove(&call->link);
	call->done(request, result, fault);
}

static json_t *result_new(const char *outcome, const char *summary, json_t *fields, const struct buffer *body)
{
	AUTO(buffer_clear) struct buffer text = { 0 };
	AUTO(json_decref)
	json_t *structured = json_pack("{s:s, s:o}", "outcome", outcome, "summary", jsonx_string(summary));
	bool has_body = body && buffer_size(body) > 0;

	if ((fields && json_object_update(structured, fields) < 0) ||
	    text_add(&text, "%s%s", summary, has_body ? "\n" : "") < 0 ||
	    (has_body && buffer_append(&text, buffer_front(body), buffer_size(body)) < 0))
		return NULL;
	return json_pack("{s:[{s:s, s:o}], s:O, s:b}", "content", "type", "text", "text",
			 jsonx_text(buffer_front(&text), buffer_size(&text)), "structuredContent", structured,
			 "isError", strcmp(outcome, "ok") != 0);
}

void request_respond(struct mcp_request *request, json_t *result)
{
	if (request->id)
		session_respond(request->session, request->batch, response_new(request->id, TAKE(result)));
	json_decref(result);
	request_free(request);
}

void request_report(struct mcp_request *request, const char *outcome, const char *summary, json_t *fields,
		    const struct buffer *body)
{
	json_t *result = result_new(outcome, summary, fields, body);

	json_decref(fields);
	request_respond(request, result);
}

void request_say(struct mcp_request *request, const char *outcome, json_t *fields, const char *format, ...)
{
	AUTO(free) char *summary = NULL;
	va_list args;

	va_start(args, format);
	if (vasprintf(&summary, format, args) < 0)
		summary = NULL;
	va_end(args);
	request_report(request, outcome, summary ? summary : outcome, fields, NULL);
}

void request_fail(struct mcp_request *request, const struct fault *fault)
{
	switch (fault->code) {
	case -EACCES:
	case -EPERM:
	case -EROFS:
	case ACCESS_FORBIDDEN:
		request_say(request, "denied", NULL, "Denied: %s", FAULT_MESSAGE(fault));
		break;
	case -EDQUOT:
	case -ENOSPC:
	case -EFBIG:
	case -E2BIG:
		request_say(request, "limit", NULL, "Limit reached: %s", FAULT_MESSAGE(fault));
		break;
	default:
		request_say(request, "error", NULL, "Error: %s", FAULT_MESSAGE(fault));
	}
}
