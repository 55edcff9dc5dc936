/*
 * Asks the client's user about a pending job. The question's id names the job, so any node can take the
 * answer; the request that asked learns of it as it would of any other decision, by waiting for the job.
 */
#include <stdio.h>
#include <string.h>

#include "api/common/approval-text.h"
#include "api/common/text.h"
#include "api/mcp/excerpt.h"
#include "api/mcp/tools.h"
#include "base/clock.h"
#include "base/jsonx.h"

#define ID_PREFIX "approve-"
#define ANSWER_WAIT_US (600 * INT64_C(1000000))

bool elicit_is_possible(const struct mcp_session *session)
{
	return session->terms.elicits && session->may_approve && !session->is_mute;
}

bool elicit_is_open(const struct mcp_request *request)
{
	return elicit_is_possible(request->session) &&
	       clock_steady_us() - request->job.asked_us < ANSWER_WAIT_US;
}

/* A resumed request asks again, and the client must not get one id twice. */
static json_t *elicit_id(const struct mcp_request *request)
{
	return json_sprintf(ID_PREFIX "%s-%llx", request->job.id, (unsigned long long)request->job.asked_us);
}

/* Escaped and indented, so that no line of it can hide, or pass for ours. */
static int text_add_quoted(struct buffer *text, const char *lines)
{
	do {
		size_t size = strcspn(lines, "\n");
		AUTO(free) char *line = text_escape(lines, size, TEXT_WHOLE);

		if (!line || text_add(text, "    %s\n", line) < 0)
			return -ENOMEM;
		lines += size + (lines[size] == '\n');
	} while (*lines);
	return 0;
}

static json_t *elicit_message(const struct mcp_request *request)
{
	const json_t *receipt = request->job.receipt;
	AUTO(buffer_clear) struct buffer text = { 0 };
	AUTO(free) char *why = text_of(json_object_get(receipt, "reason"), TEXT_WHOLE);
	AUTO(free) char *always = always_describe(receipt);

	if (!why || !always ||
	    text_add(&text, "Run this command in the workspace \"%s\"?\n\n", request->session->context) < 0 ||
	    text_add_quoted(&text, string_at(receipt, "command")) < 0 ||
	    text_add(&text, "\nJob %s needs approval: %s\n\n%s", request->job.id, why, always) < 0)
		return NULL;
	return jsonx_text(buffer_front(&text), buffer_size(&text));
}

static json_t *checkbox(const char *title)
{
	return json_pack("{s:s, s:s, s:b}", "type", "boolean", "title", title, "default", false);
}

void elicit_ask(struct mcp_request *request)
{
	json_t *schema = json_pack(
		"{s:s, s:{s:o, s:o}, s:[s]}", "type", "object", "properties", "approve", checkbox("Run it"),
		"always",
		checkbox("Always: if it runs, don't ask again about what the message says this covers"),
		"required", "approve");

	request->job.asked_us = clock_steady_us();
	session_send(request->session,
		     json_pack("{s:s, s:o, s:s, s:{s:o, s:o}}", "jsonrpc", "2.0", "id", elicit_id(request),
			       "method", "elicitation/create", "params", "message", elicit_message(request),
			       "requestedSchema", schema));
}

/* The client ignores this if it has answered. */
void elicit_withdraw(struct mcp_request *request)
{
	const json_t *approval = json_object_get(request->job.receipt, "approval");

	if (request->job.asked_us && !string_is(approval, "via", "elicitation"))
		session_send(request->session,
			     json_pack("{s:s, s:s, s:{s:o}}", "jsonrpc", "2.0", "method",
				       "notifications/cancelled", "params", "requestId", elicit_id(request)));
	request->job.asked_us = 0;
}

static void answer_on_shown(struct mcp_request *request, const json_t *receipt, const struct fault *fault)
{
	if (fault || !string_is(receipt, "state", "input_required"))
		request_free(request);
	else
		request_call(request, "job.cancel", json_pack("{s:s}", "job", request->job.id),
			     request_on_last);
}

/* Without a decision, ending the job is the only way to tell the request that waits for it. */
static void answer_dismiss(struct mcp_request *request)
{
	request_call(request, "job.show", json_pack("{s:s}", "job", request->job.id), answer_on_shown);
}

static void answer_on_decided(struct mcp_request *request, const json_t *result, const struct fault *fault)
{
	(void)result;
	if (fault)
		answer_dismiss(request);
	else
		request_free(request);
}

void elicit_answer(struct mcp_session *session, const json_t *id, const json_t *result)
{
	const char *name = json_string_value(id), *action = string_at(result, "action");
	const json_t *content = json_object_get(result, "content");
	bool accepts = strcmp(action, "accept") == 0;
	struct mcp_request *request;
	char job[sizeof(request->job.id)];

	/* Answers have room of their own, since the calls that wait for them may have taken all theirs. */
	if (!name || sscanf(name, ID_PREFIX "%32[0-9a-f]", job) != 1 || !session->terms.elicits ||
	    !session->may_approve || session->request_count >= 2 * (size_t)MCP_REQUESTS_MAX)
		return;
	request = request_new(session, NULL, NULL);
	if (!request)
		return;
	snprintf(request->job.id, sizeof(request->job.id), "%s", job);
	if (accepts && json_is_true(json_object_get(content, "approve")))
		request_call(request, "job.approve",
			     json_pack("{s:s, s:s, s:b, s:b}", "job", job, "via", "elicitation", "detach",
				       true, "always", json_is_true(json_object_get(content, "always"))),
			     answer_on_decided);
	else if (accepts || strcmp(action, "decline") == 0)
		request_call(request, "job.reject", json_pack("{s:s, s:s}", "job", job, "via", "elicitation"),
			     answer_on_decided);
	else
		answer_dismiss(request);
}
