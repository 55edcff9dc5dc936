/* Changing files. A condition is judged on the file as it is, and the change is then tied to that version. */
#include <string.h>

#include "api/rest/headers.h"
#include "api/rest/rest.h"

static const char *const condition_names[] = { "If-Match", "If-None-Match" };

void rest_set_etag(struct exchange *exchange, const json_t *stat)
{
	const char *etag = json_string_value(json_object_get(stat, "etag"));

	if (etag)
		exchange_set_header(exchange, "ETag", "\"%s\"", etag);
}

static bool method_is(const struct exchange *exchange, const char *method)
{
	return strcmp(exchange_method(exchange), method) == 0;
}

static bool has_conditions(const struct exchange *exchange)
{
	return exchange_header(exchange, "If-Match") || exchange_header(exchange, "If-None-Match");
}

static void on_file(struct exchange *exchange, void *data, const json_t *stat, const struct fault *fault)
{
	(void)data;
	if (fault && fault->code == -ESTALE && has_conditions(exchange)) {
		exchange_fail_as(exchange, 412, fault);
	} else if (fault) {
		exchange_fail(exchange, fault);
	} else if (method_is(exchange, "DELETE")) {
		exchange_reply(exchange, 204, NULL, NULL, 0);
	} else {
		bool is_new = method_is(exchange, "PUT") && json_is_true(json_object_get(stat, "created"));

		rest_set_etag(exchange, stat);
		exchange_reply_json(exchange, is_new ? 201 : 200, json_incref((json_t *)stat));
	}
}

const struct bridge_hooks rest_file_hooks = { .finish = on_file };

bool rest_check_conditions(struct exchange *exchange)
{
	for (size_t i = 0; i < COUNT_OF(condition_names); i++) {
		const char *list = exchange_header(exchange, condition_names[i]);

		if (list && !etags_are_valid(list)) {
			exchange_refuse(exchange, 400,
					"%s must be * or a list of ETags, each in double quotes",
					condition_names[i]);
			return false;
		}
	}
	return true;
}

int rest_judge_conditions(const struct exchange *exchange, const char *etag, bool is_read)
{
	const char *wanted = exchange_header(exchange, "If-Match");
	const char *unwanted = exchange_header(exchange, "If-None-Match");

	if (wanted && !(etag && etags_match(wanted, etag, false)))
		return 412;
	if (unwanted && etag && etags_match(unwanted, etag, true))
		return is_read ? 304 : 412;
	return 0;
}

void rest_refuse_conditions(struct exchange *exchange)
{
	exchange_refuse(exchange, 412, "\"%.512s\" is not as If-Match or If-None-Match requires",
			exchange_value(exchange, "path"));
}

static void params_drop(void *memory)
{
	json_decref(*(json_t **)memory);
}

static void on_probe(struct exchange *exchange, void *data, const json_t *stat, const struct fault *fault)
{
	const char *etag = json_string_value(json_object_get(stat, "etag"));
	bool is_put = method_is(exchange, "PUT");
	json_t **params = data;

	if (fault && (fault->code != -ENOENT || !is_put)) {
		exchange_fail(exchange, fault);
	} else if (rest_judge_conditions(exchange, etag, false) != 0) {
		rest_set_etag(exchange, stat);
		rest_refuse_conditions(exchange);
	} else {
		int r = etag ? json_object_set_new(*params, "if_match", json_string(etag))
			     : json_object_set_new(*params, "if_none_match", json_string("*"));

		bridge_call(exchange, rest_action(exchange)->operation, r < 0 ? NULL : TAKE(*params),
			    &rest_file_hooks, NULL);
	}
}

/* A deletion is of the link itself. Other changes follow it, as a read does. */
static void probe(struct exchange *exchange, json_t *params)
{
	static const struct bridge_hooks hooks = { .finish = on_probe };
	json_t **kept = exchange_alloc(exchange, sizeof(json_t *), params_drop);

	if (!kept)
		return;
	*kept = json_incref(params);
	bridge_call(exchange, "file.stat",
		    json_pack("{s:O, s:O, s:b}", "context", json_object_get(params, "context"), "path",
			      json_object_get(params, "path"), "follow", !method_is(exchange, "DELETE")),
		    &hooks, kept);
}

void rest_change_file(struct exchange *exchange)
{
	AUTO(json_decref) json_t *params = rest_params(exchange);

	if (!params || !rest_check_conditions(exchange))
		return;
	/* Taking a part for the whole would destroy the rest. */
	if (exchange_header(exchange, "Content-Range")) {
		exchange_refuse(exchange, 400, "a file is written whole, so Content-Range is refused");
		return;
	}
	if (method_is(exchange, "PUT") && !json_object_get(params, "parents"))
		json_object_set_new(params, "parents", json_true());
	if (has_conditions(exchange))
		probe(exchange, params);
	else
		bridge_call(exchange, rest_action(exchange)->operation, TAKE(params), &rest_file_hooks, NULL);
}
