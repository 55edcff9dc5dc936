/* JSON-RPC, and the methods that need no operation. */
#include <string.h>

#include "api/common/text.h"
#include "api/mcp/tools.h"
#include "base/io.h"
#include "base/jsonx.h"

#define BATCH_MAX 32
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static const char *const version_names[] = {
	[MCP_2024_11_05] = "2024-11-05",
	[MCP_2025_03_26] = "2025-03-26",
	[MCP_2025_06_18] = "2025-06-18",
	[MCP_2025_11_25] = "2025-11-25",
};

enum mcp_version mcp_version_from_name(const char *name)
{
	enum mcp_version version = MCP_LATEST;

	while (version != MCP_UNINITIALIZED && strcmp(version_names[version], name) != 0)
		version--;
	return version;
}

const char *mcp_version_name(enum mcp_version version)
{
	return version_names[version];
}

void mcp_session_init(struct mcp_session *session)
{
	list_init(&session->requests);
}

/* Returns the error, if it is refused. */
static json_t *session_initialize(struct mcp_session *session, const json_t *id, const json_t *params)
{
	const json_t *elicitation = json_object_get(json_object_get(params, "capabilities"), "elicitation");
	const char *wanted = string_at(params, "protocolVersion");
	struct mcp_terms terms = { .version = mcp_version_from_name(wanted) };
	struct mcp_request *request;

	if (session->terms.version != MCP_UNINITIALIZED)
		return mcp_error(id, MCP_INVALID_REQUEST, "the session is already initialized");
	if (!wanted[0])
		return mcp_error(id, MCP_INVALID_PARAMS, "protocolVersion is missing");
	if (io_random_hex(terms.nonce, sizeof(terms.nonce)) < 0)
		return mcp_error(id, MCP_INTERNAL_ERROR, "there are no random bytes for the session");
	if (terms.version == MCP_UNINITIALIZED)
		terms.version = MCP_LATEST;
	/* A client that names no mode has forms. */
	terms.elicits = terms.version >= MCP_2025_06_18 && json_is_object(elicitation) &&
			(json_object_get(elicitation, "form") || !json_object_get(elicitation, "url"));
	request = request_new(session, id, NULL);
	if (!request)
		return response_new(id, NULL);
	session->terms = terms;
	instructions_run(request);
	return NULL;
}

bool mcp_is_initializing(const struct mcp_session *session)
{
	LIST_EACH (request, &session->requests, struct mcp_request, link) {
		if (request->is_initializing)
			return true;
	}
	return false;
}

static struct mcp_request *session_find(struct mcp_session *session, const json_t *id)
{
	LIST_EACH (request, &session->requests, struct mcp_request, link) {
		if (json_equal(request->id, id))
			return request;
	}
	return NULL;
}

static bool id_is_valid(const json_t *id)
{
	return (json_is_string(id) || json_is_integer(id)) &&
	       json_dumpb(id, NULL, 0, JSON_ENCODE_ANY | JSON_ENSURE_ASCII) <= MCP_ID_MAX;
}

/* Returns the response, or NULL if the tool will give it. */
static json_t *session_call_tool(struct mcp_session *session, const json_t *id, const json_t *params,
				 struct mcp_batch *batch)
{
	const struct mcp_tool *tool = tool_find(string_at(params, "name"));
	const json_t *arguments = json_object_get(params, "arguments");
	json_t *token = json_object_get(json_object_get(params, "_meta"), "progressToken");
	struct mcp_request *request;

	if (!tool)
		return mcp_error(id, MCP_INVALID_PARAMS, "there is no tool \"%.64s\"",
				 string_at(params, "name"));
	if (arguments && !json_is_object(arguments) && !json_is_null(arguments))
		return mcp_error(id, MCP_INVALID_PARAMS, "arguments must be an object");
	if (session_find(session, id))
		return mcp_error(id, MCP_INVALID_REQUEST, "a request with this id is still under way");
	if (session->request_count >= MCP_REQUESTS_MAX)
		return mcp_error(id, MCP_BUSY, "%d calls are under way: wait for one to end",
				 MCP_REQUESTS_MAX);
	request = request_new(session, id, batch);
	if (!request)
		return response_new(id, NULL);
	request->tool = tool;
	request->progress_token = id_is_valid(token) && !session->is_mute ? json_incref(token) : NULL;
	tool_run(request, arguments);
	return NULL;
}

static json_t *session_take_request(struct mcp_session *session, const json_t *id, const char *method,
				    const json_t *params, struct mcp_batch *batch)
{
	bool lists = strcmp(method, "tools/list") == 0;

	if (params && !json_is_object(params) && !json_is_null(params))
		return mcp_error(id, MCP_INVALID_PARAMS, "params must be an object");
	if (strcmp(method, "ping") == 0)
		return response_new(id, json_object());
	if (strcmp(method, "initialize") == 0)
		return session_initialize(session, id, params);
	if (!lists && strcmp(method, "tools/call") != 0)
		return mcp_error(id, MCP_NO_METHOD, "there is no method \"%.64s\"", method);
	if (session->terms.version == MCP_UNINITIALIZED)
		return mcp_error(id, MCP_INVALID_REQUEST, "send initialize first");
	return lists ? response_new(id, tools_list(session)) : session_call_tool(session, id, params, batch);
}

static void request_cancel(struct mcp_request *request)
{
	if (request->job.key[0])
		bash_cancel(request);
	else
		request_free(request);
}

static void session_cancel(struct mcp_session *session, const json_t *id)
{
	struct mcp_request *request = session_find(session, id);

	if (request)
		request_cancel(request);
	else if (session->is_shared && session->may_write && id_is_valid(id))
		bash_cancel_elsewhere(session, id);
}

/* Returns the response, if it has one at once. */
static json_t *session_take(struct mcp_session *session, const json_t *message, struct mcp_batch *batch)
{
	const json_t *id = json_object_get(message, "id"), *params = json_object_get(message, "params");
	const json_t *method = json_object_get(message, "method"),
		     *result = json_object_get(message, "result");
	const json_t *good_id = json_is_string(id) || json_is_number(id) ? id : NULL;

	if (!string_is(message, "jsonrpc", "2.0"))
		return mcp_error(good_id, MCP_INVALID_REQUEST,
				 "a message is an object with \"jsonrpc\": \"2.0\"");
	if (!method && (result || json_object_get(message, "error"))) {
		elicit_answer(session, id, result);
		return NULL;
	}
	if (!json_is_string(method))
		return mcp_error(good_id, MCP_INVALID_REQUEST, "method must be a string");
	if (id && !id_is_valid(id))
		return mcp_error(good_id, MCP_INVALID_REQUEST,
				 "id must be an integer, or a string of at most %d bytes", MCP_ID_MAX - 2);
	if (id)
		return session_take_request(session, id, string_at(message, "method"), params, batch);
	if (string_is(message, "method", "notifications/cancelled"))
		session_cancel(session, json_object_get(params, "requestId"));
	return NULL;
}

/* An error for each request that the scan has found, or else one without an id. */
static json_t *scan_refuse(struct id_scan *scan, int code, const char *text)
{
	AUTO(json_decref) json_t *ids = id_scan_finish(scan);
	json_t *errors;

	if (!ids || !scan->is_batch)
		return mcp_error(json_array_get(ids, 0), code, "%s", text);
	errors = json_array();
	for (size_t i = 0; i < json_array_size(ids); i++)
		json_array_append_new(errors, mcp_error(json_array_get(ids, i), code, "%s", text));
	return errors;
}

static int scan_take(const char *data, size_t size, void *scan)
{
	id_scan_add(scan, data, size);
	return 0;
}

static json_t *batch_refuse(const json_t *messages, const char *text)
{
	struct id_scan scan = { 0 };

	json_dump_callback(messages, scan_take, &scan, JSON_COMPACT);
	return scan_refuse(&scan, MCP_INVALID_REQUEST, text);
}

json_t *mcp_refuse_large(struct id_scan *scan)
{
	char text[64];
	json_t *error;

	snprintf(text, sizeof(text), "a message has at most %d MiB", MCP_MESSAGE_MAX >> 20);
	error = scan_refuse(scan, MCP_INVALID_REQUEST, text);
	*scan = (struct id_scan){ 0 };
	return error;
}

/* Returns the error, if the batch is refused. */
static json_t *session_take_batch(struct mcp_session *session, const json_t *messages)
{
	size_t count = json_array_size(messages);
	struct mcp_batch *batch;
	char bounds[64];

	if (session->terms.version == MCP_UNINITIALIZED || session->terms.version > MCP_2025_03_26)
		return batch_refuse(messages, "only sessions of 2025-03-26 or earlier take batches");
	snprintf(bounds, sizeof(bounds), "a batch has 1 to %d messages", BATCH_MAX);
	if (count == 0 || count > BATCH_MAX)
		return batch_refuse(messages, bounds);
	batch = malloc(sizeof(*batch));
	if (!batch)
		return response_new(NULL, NULL);
	*batch = (struct mcp_batch){ json_array(), 1 };
	for (size_t i = 0; i < count; i++)
		session_respond(session, batch, session_take(session, json_array_get(messages, i), batch));
	batch_release(session, batch);
	return NULL;
}

json_t *mcp_parse(const char *data, size_t size, json_t **ret_error)
{
	size_t mark = size >= 3 && memcmp(data, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
	json_error_t error;
	json_t *message = json_loadb(data + mark, size - mark, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
	struct id_scan scan = { 0 };
	char text[JSON_ERROR_TEXT_LENGTH + 100];

	if (message)
		return message;
	snprintf(text, sizeof(text), "not JSON, at byte %d: %s%s", error.position, error.text,
		 strstr(error.text, "invalid Unicode") ? ", which is half of a surrogate pair" : "");
	id_scan_add(&scan, data + mark, size - mark);
	*ret_error = scan_refuse(&scan, MCP_PARSE_ERROR, text);
	return NULL;
}

void mcp_receive(struct mcp_session *session, const json_t *message)
{
	session_send(session, json_is_array(message) ? session_take_batch(session, message)
						     : session_take(session, message, NULL));
}

void mcp_resume(struct mcp_session *session, const json_t *id)
{
	struct mcp_request *request = id_is_valid(id) ? request_new(session, id, NULL) : NULL;

	if (request)
		bash_resume(request);
	else
		session_send(session,
			     mcp_error(NULL, MCP_INVALID_REQUEST, "there is no such stream to resume"));
}

void mcp_tick(struct mcp_session *session)
{
	LIST_EACH (request, &session->requests, struct mcp_request, link) {
		if (request->tick)
			request->tick(request);
	}
}

bool mcp_is_idle(const struct mcp_session *session)
{
	return session->request_count == 0;
}

/* A request that is asking notices at its next tick. */
void mcp_end_input(struct mcp_session *session)
{
	session->terms.elicits = false;
}

void mcp_abandon(struct mcp_session *session, bool cancel)
{
	LIST_EACH (request, &session->requests, struct mcp_request, link) {
		if (request->id && cancel)
			request_cancel(request);
		else if (request->id)
			request_free(request);
	}
}
