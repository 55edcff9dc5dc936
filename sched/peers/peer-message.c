#include "sched/peers/peer-message.h"

#include <openssl/evp.h>
#include <string.h>

#include "base/frame.h"
#include "base/jsonx.h"

#define BYTES_MAX (1 << 30)

static json_t *bytes_to_json(const char *data, size_t size)
{
	AUTO(free) char *text = size <= BYTES_MAX ? malloc(size / 3 * 4 + 5) : NULL;

	if (!text)
		return NULL;
	EVP_EncodeBlock((unsigned char *)text, (const unsigned char *)data, (int)size);
	return json_string_nocheck(text);
}

static int bytes_read(const json_t *json, struct buffer *out)
{
	const char *text = json_string_value(json);
	size_t length = json_string_length(json);
	AUTO(free) char *data = text && length % 4 == 0 && length <= BYTES_MAX ? malloc(length + 1) : NULL;
	int size =
		data ? EVP_DecodeBlock((unsigned char *)data, (const unsigned char *)text, (int)length) : -1;

	if (size < 0 || (size_t)size != length / 4 * 3)
		return -EPROTO;
	if (size == 0)
		return 0;
	return buffer_append(out, data, size - (text[length - 1] == '=') - (text[length - 2] == '='));
}

static bool text_copy(char *to, size_t size, const char *text)
{
	if (strlen(text) >= size)
		return false;
	memcpy(to, text, strlen(text) + 1);
	return true;
}

/* What is false is left out, since the mail carries a short message faster. */
static json_t *flag_to_json(bool value)
{
	return value ? json_true() : NULL;
}

json_t *peer_message_to_json(const struct peer_message *message, const char *context)
{
	AUTO(json_decref) json_t *input = NULL;

	if (message->input_serial) {
		input = json_pack("{s:I, s:o, s:b}", "serial", (json_int_t)message->input_serial, "bytes",
				  bytes_to_json(buffer_front(&message->input), buffer_size(&message->input)),
				  "ended", message->input_ended);
		if (!input)
			return NULL;
	}
	return json_pack("{s:s, s:i, s:s, s:s, s:I, s:O*, s:O*, s:o*, s:o*, s:o*, s:o*}", "op", "call",
			 "version", FORWARD_VERSION, "context", context, "call", message->call, "taken",
			 (json_int_t)message->taken, "opening", message->opening, "input", input, "full",
			 flag_to_json(message->is_full), "canceled", flag_to_json(message->canceled), "left",
			 flag_to_json(message->left), "last", flag_to_json(message->is_last));
}

bool peer_message_is_ours(const json_t *json)
{
	return strcmp(json_string_value(json_object_get(json, "op")) ?: "", "call") == 0 &&
	       json_integer_value(json_object_get(json, "version")) == FORWARD_VERSION;
}

int peer_message_read(const json_t *json, struct peer_message *message)
{
	const char *call = json_string_value(json_object_get(json, "call"));
	const json_t *input = json_object_get(json, "input");

	*message = (struct peer_message){
		.opening = json_incref(json_object_get(json, "opening")),
		.taken = json_integer_value(json_object_get(json, "taken")),
		.is_full = json_is_true(json_object_get(json, "full")),
		.canceled = json_is_true(json_object_get(json, "canceled")),
		.left = json_is_true(json_object_get(json, "left")),
		.is_last = json_is_true(json_object_get(json, "last")),
		.input_serial = json_integer_value(json_object_get(input, "serial")),
		.input_ended = json_is_true(json_object_get(input, "ended")),
	};
	if (!call || !text_copy(message->call, sizeof(message->call), call) || message->taken < 0)
		return -EPROTO;
	return input ? bytes_read(json_object_get(input, "bytes"), &message->input) : 0;
}

void peer_message_clear(struct peer_message *message)
{
	json_decref(TAKE(message->opening));
	buffer_clear(&message->input);
}

/* A parameter may hold any bytes, as a file's content does. Those that JSON can't carry go apart. */
static int params_split(json_t *params, json_t *plain, json_t *binary)
{
	const char *name;
	json_t *value;

	json_object_foreach (params, name, value) {
		const char *text = json_string_value(value);
		size_t size = json_string_length(value);
		bool is_plain = !text || (strlen(text) == size && jsonx_is_utf8(text, size));

		if (json_object_set_new(is_plain ? plain : binary, name,
					is_plain ? json_incref(value) : bytes_to_json(text, size)) < 0)
			return -ENOMEM;
	}
	return 0;
}

static json_t *params_join(json_t *plain, json_t *binary)
{
	AUTO(json_decref) json_t *params = json_is_object(plain) ? json_copy(plain) : NULL;
	const json_t *value;
	const char *name;

	json_object_foreach (binary, name, value) {
		AUTO(buffer_clear) struct buffer bytes = { 0 };

		if (bytes_read(value, &bytes) < 0 ||
		    json_object_set_new(params, name,
					json_stringn_nocheck(buffer_front(&bytes), buffer_size(&bytes))) < 0)
			return NULL;
	}
	return TAKE(params);
}

json_t *peer_opening_new(const struct caller *caller, bool is_repeatable)
{
	AUTO(json_decref) json_t *plain = json_object();
	AUTO(json_decref) json_t *binary = json_object();
	const struct principal *principal = &caller->principal;

	if (params_split(caller->retry.params, plain, binary) < 0)
		return NULL;
	return json_pack("{s:s, s:O, s:O, s:b, s:O?, s:{s:i, s:s, s:s, s:o, s:I, s:I, s:I}}", "operation",
			 caller->retry.operation, "params", plain, "binary", binary, "repeatable",
			 is_repeatable, "origin", caller->forwarding.origin, "caller", "role",
			 principal->role, "context", principal->context, "token", principal->token, "name",
			 jsonx_string(principal->name), "expires_us", (json_int_t)principal->expires_us,
			 "uid", (json_int_t)caller->uid, "gid", (json_int_t)caller->gid);
}

static int identity_read(json_t *json, struct caller *caller)
{
	struct principal principal = { 0 };
	json_int_t role, expires_us, uid, gid;
	const char *context, *token, *name;

	if (json_unpack(json, "{s:I, s:s, s:s, s:s, s:I, s:I, s:I}", "role", &role, "context", &context,
			"token", &token, "name", &name, "expires_us", &expires_us, "uid", &uid, "gid",
			&gid) < 0 ||
	    role < ROLE_NONE || role > ROLE_SOCKET ||
	    !text_copy(principal.context, sizeof(principal.context), context) ||
	    !text_copy(principal.token, sizeof(principal.token), token) ||
	    !text_copy(principal.name, sizeof(principal.name), name))
		return -EPROTO;
	principal.role = (enum role)role;
	principal.expires_us = expires_us;
	caller->principal = principal;
	caller->uid = (uid_t)uid;
	caller->gid = (gid_t)gid;
	return 0;
}

int peer_opening_read(json_t *json, struct caller *caller, struct peer_opening *ret)
{
	AUTO(json_decref)
	json_t *params = params_join(json_object_get(json, "params"), json_object_get(json, "binary"));
	const char *operation = json_string_value(json_object_get(json, "operation"));

	if (!params || !operation || identity_read(json_object_get(json, "caller"), caller) < 0)
		return -EPROTO;
	caller->forwarding.origin = json_incref(json_object_get(json, "origin"));
	*ret = (struct peer_opening){ operation, TAKE(params),
				      json_is_true(json_object_get(json, "repeatable")) };
	return 0;
}

int peer_answer_read(struct buffer *answer, json_t **ret, struct fault *fault)
{
	struct frame frame = { 0 };
	AUTO(json_decref)
	json_t *value = frame_take(answer, buffer_size(answer), &frame) > 0 ? frame_json(&frame) : NULL;

	if (frame.type == PEER_FAULT)
		return jsonx_fault_get(value, fault);
	if (frame.type != PEER_RESULT || !value)
		return fault_say(fault, -EPROTO, "another node's answer makes no sense");
	*ret = TAKE(value);
	return 0;
}

json_t *peer_want_new(const char *context, int64_t generation, bool if_idle)
{
	return json_pack("{s:s, s:s, s:I, s:b}", "op", "want", "context", context, "generation",
			 (json_int_t)generation, "if_idle", if_idle);
}

int forward_explain_foreign(const char *node, struct fault *fault)
{
	fault->code = FORWARD_FOREIGN;
	fault_wrap(fault, "node \"%s\" runs another version of workfs, so requests can't be forwarded to it",
		   node);
	return fault_remedy(fault, "use that node, or try again when the context is idle there");
}
