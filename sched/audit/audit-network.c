/* A tunnel is Network Activity. A request that the proxy could read is HTTP Activity. */
#include <arpa/inet.h>
#include <string.h>

#include "base/jsonx.h"
#include "sched/audit/audit.h"
#include "sched/audit/ocsf.h"
#include "sched/audit/sink.h"

#define IP_TEXT_MAX 40

enum {
	NETWORK_FAIL = 4,
	NETWORK_REFUSE = 5,
	NETWORK_TRAFFIC = 6,
};

static bool is_address(const char *text)
{
	struct in6_addr address;

	return text && strlen(text) <= IP_TEXT_MAX &&
	       (inet_pton(AF_INET, text, &address) > 0 || inet_pton(AF_INET6, text, &address) > 0);
}

static json_t *number_of(const json_t *event, const char *key)
{
	const json_t *value = json_object_get(event, key);

	return json_is_integer(value) ? ocsf_number(json_integer_value(value)) : NULL;
}

static json_t *event_destination(const json_t *event)
{
	const char *host = ocsf_text_of(event, "host"), *address = ocsf_text_of(event, "address");

	if (!host || !host[0])
		host = "unknown";
	if (!is_address(address))
		address = is_address(host) ? host : NULL;
	return json_pack("{s:s*, s:s*, s:o*}", "hostname", is_address(host) ? NULL : host, "ip", address,
			 "port", number_of(event, "port"));
}

static json_t *event_fields(const json_t *event, const char *job)
{
	const char *rule = ocsf_text_of(event, "rule");

	return json_pack("{s:{s:s}, s:o, s:o*, s:{s:o*, s:o*}, s:o*, s:{s:s*, s:s*, s:o*, s:b}}",
			 "src_endpoint", "uid", job, "dst_endpoint", event_destination(event), "policy",
			 rule ? json_pack("{s:s}", "name", rule) : NULL, "traffic", "bytes_out",
			 number_of(event, "sent"), "bytes_in", number_of(event, "received"), "duration",
			 number_of(event, "duration_ms"), "unmapped", "verdict",
			 ocsf_text_of(event, "verdict"), "method", ocsf_text_of(event, "method"),
			 "credentials", json_deep_copy(json_object_get(event, "credentials")), "upstream",
			 json_is_true(json_object_get(event, "upstream")));
}

/* Returns false if memory ran out. */
static bool request_describe(const json_t *event, const char *method, struct ocsf_event *line, json_t *fields)
{
	/* In the order of their activity_id, from 1. */
	static const char *const methods[][2] = {
		{ "CONNECT", "Connect" }, { "DELETE", "Delete" },   { "GET", "Get" },
		{ "HEAD", "Head" },       { "OPTIONS", "Options" }, { "POST", "Post" },
		{ "PUT", "Put" },         { "TRACE", "Trace" },     { "PATCH", "Patch" },
	};
	const char *path = ocsf_text_of(event, "path");
	json_int_t status = json_integer_value(json_object_get(event, "status"));
	json_t *url = path ? json_pack("{s:o}", "path", jsonx_text(path, strcspn(path, "?#"))) : NULL;
	size_t i = 0;
	bool is_known;

	while (i < COUNT_OF(methods) && strcmp(method, methods[i][0]) != 0)
		i++;
	is_known = i < COUNT_OF(methods);
	line->class = OCSF_HTTP;
	line->activity = is_known ? (int)i + 1 : OCSF_ACTIVITY_OTHER;
	line->activity_name = is_known ? methods[i][1] : method;
	if (json_object_set_new(
		    fields, "http_request",
		    json_pack("{s:s*, s:o*}", "http_method", is_known ? method : NULL, "url", url)) < 0)
		return false;
	return status <= 0 ||
	       json_object_set_new(fields, "http_response", json_pack("{s:I}", "code", status)) == 0;
}

void audit_connection(const char *context, const char *job, const json_t *event)
{
	static const struct ocsf_event outcomes[] = {
		{ "network.reached", OCSF_NETWORK, NETWORK_TRAFFIC, "Traffic", OCSF_SUCCESS,
		  OCSF_INFORMATIONAL, .disposition = OCSF_ALLOWED },
		{ "network.refused", OCSF_NETWORK, NETWORK_REFUSE, "Refuse", OCSF_FAILURE, OCSF_MEDIUM,
		  .disposition = OCSF_BLOCKED },
		{ "network.failed", OCSF_NETWORK, NETWORK_FAIL, "Fail", OCSF_FAILURE, OCSF_LOW,
		  .disposition = OCSF_ALLOWED },
	};
	const char *verdict, *method;
	struct ocsf_event line;
	json_t *fields;
	size_t i = 0;

	if (!sink_is_open())
		return;
	verdict = ocsf_text_of(event, "verdict") ?: "";
	method = ocsf_text_of(event, "method");
	while (i + 1 < COUNT_OF(outcomes) && strcmp(outcomes[i].code + strlen("network."), verdict) != 0)
		i++;
	line = outcomes[i];
	line.context = context;
	line.job = job;
	line.detail = ocsf_text_of(event, "reason");
	fields = event_fields(event, job);
	if (method && !request_describe(event, method, &line, fields))
		json_decref(TAKE(fields));
	ocsf_send(&line, fields);
}
