#include <string.h>

#include "api/mcp/plain-text.h"
#include "api/mcp/session.h"
#include "api/mcp/tools.h"
#include "base/jsonx.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/mcp-properties.h"

struct fake_call {
	struct mcp_call call;
	struct list link;
};

static struct list calls;

/* Whatever is sent must be JSON that can be printed. */
static void fake_send(struct mcp_session *session, const json_t *message)
{
	(void)session;
	if (json_dumpb(message, NULL, 0, 0) == 0)
		abort();
}

static struct mcp_call *fake_begin(struct mcp_session *session, struct mcp_request *request,
				   const char *operation, const json_t *params)
{
	struct fake_call *call = calloc(1, sizeof(*call));
	const char *context = json_string_value(json_object_get(params, "context"));

	if (!call || !context || strcmp(context, session->context) != 0 ||
	    (!session->may_approve && strcmp(operation, "job.approve") == 0))
		abort();
	call->call.request = request;
	list_append(&calls, &call->link);
	return &call->call;
}

static void fake_drop(struct mcp_call *dropped)
{
	struct fake_call *call = CONTAINER_OF(dropped, struct fake_call, call);

	list_remove(&call->link);
	free(call);
}

static void call_script(struct fake_call *call, const char *line, size_t size)
{
	AUTO(json_decref) json_t *result = json_loadb(line + 1, size - 1, JSON_ALLOW_NUL, NULL);
	struct fault fault;

	if (line[0] == '>') {
		mcp_call_output(&call->call, size % 3 == 0, line + 1, size - 1);
		mcp_call_output(&call->call, 0, "\n", size % 2);
		return;
	}
	fault_say(&fault, size % 2 ? MCP_LOST : -ENOENT, "a fault");
	list_remove(&call->link);
	mcp_call_finish(&call->call, result, result ? NULL : &fault);
	free(call);
}

static void line_take(struct mcp_session *session, const char *line, size_t size)
{
	static const char *const tools[] = { "bash",   "read", "write",   "edit", "list", "stat",
					     "search", "move", "history", "diff", "undo", "follow" };
	struct fake_call *call = LIST_FRONT(&calls, struct fake_call, link);
	AUTO(json_decref) json_t *message = NULL;
	AUTO(json_decref) json_t *error = NULL;

	if (size == 0)
		mcp_tick(session);
	else if (call && (line[0] == '>' || line[0] == '='))
		call_script(call, line, size);
	else if (line[0] >= 'A' && line[0] < 'A' + (int)COUNT_OF(tools))
		message = json_pack("{s:s, s:i, s:s, s:{s:s, s:o*}}", "jsonrpc", "2.0", "id", line[0],
				    "method", "tools/call", "params", "name", tools[line[0] - 'A'],
				    "arguments", json_loadb(line + 1, size - 1, JSON_ALLOW_NUL, NULL));
	else if (!(message = mcp_parse(line, size, &error)) && !error)
		abort();
	if (message)
		mcp_receive(session, message);
}

/* A terminal's text has no escape left, and is the same wherever its output was divided. */
static void plain_text_check(const uint8_t *data, size_t size)
{
	AUTO(free) char *whole = malloc(size);
	AUTO(free) char *parts = malloc(size);
	size_t cut = data[0] % size, whole_size, first, second;
	struct plain_text plain = { 0 };

	if (!whole || !parts)
		return;
	whole_size = plain_text_filter(&(struct plain_text){ 0 }, memcpy(whole, data, size), size);
	first = plain_text_filter(&plain, memcpy(parts, data, cut), cut);
	second = plain_text_filter(&plain, memcpy(parts + first, data + cut, size - cut), size - cut);
	if (first + second != whole_size || memcmp(whole, parts, whole_size) != 0 ||
	    memchr(whole, '\033', whole_size))
		abort();
}

/*
 * The first byte sets the session's terms. Each line is a message; or a letter from A and a tool's arguments;
 * or ">" and output, or "=" and the result, for the oldest call; or empty, for a tick.
 */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct mcp_transport transport = { fake_send, fake_begin, fake_drop, NULL };
	struct mcp_session session = { .transport = &transport, .context = "demo", .may_write = true };
	const char *end = (const char *)data + size;

	if (size == 0)
		return 0;
	plain_text_check(data, size);
	if (image_type_of((const char *)data, size))
		image_measure(image_type_of((const char *)data, size), (const char *)data, size,
			      (uint32_t[2]){ 0 });
	if (!rendering_is_plain((const char *)data, size) || !scan_finds_id((const char *)data, size))
		abort();
	session.terms = (struct mcp_terms){ .version = data[0] % 5, .elicits = data[0] & 8, .nonce = "0" };
	session.is_shared = data[0] & 16;
	session.may_approve = data[0] & 32;
	list_init(&calls);
	mcp_session_init(&session);
	for (const char *line = (const char *)data + 1; line < end;) {
		const char *newline = memchr(line, '\n', end - line);

		line_take(&session, line, (newline ? newline : end) - line);
		line = newline ? newline + 1 : end;
	}
	mcp_abandon(&session, data[0] & 64);
	while (!mcp_is_idle(&session))
		line_take(&session, "=", list_is_empty(&calls) ? 0 : 1);
	return 0;
}
