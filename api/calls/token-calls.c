#include "api/calls/call.h"

#include <string.h>

#include "api/calls/tokens.h"
#include "base/clock.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "fs/volume/token-table.h"
#include "sched/context/volume-task.h"

#define DEFAULT_LIFE_SECONDS (INT64_C(90) * 24 * 3600)

/* The task's context, if it has one, is the only one whose tokens it may see. */
struct token_task {
	struct volume_task task;
	struct tokens *tokens;
	char id[TOKEN_ID_SIZE], text[TOKEN_TEXT_SIZE];
};

static bool record_is_expired(const json_t *record)
{
	int64_t expires_us = json_integer_value(json_object_get(record, "expires_us"));

	return expires_us != 0 && expires_us <= clock_wall_us();
}

static bool record_is_visible(const json_t *record, const struct volume_task *task)
{
	const char *context = json_string_value(json_object_get(record, "context"));

	return json_is_object(record) && !record_is_expired(record) &&
	       (!task->context[0] || (context && strcmp(context, task->context) == 0));
}

static json_t *record_describe(const json_t *record)
{
	json_t *description = json_deep_copy(record);

	json_object_del(description, "hash");
	json_object_del(description, "expires_us");
	return description;
}

static int name_check(const char *name, struct fault *fault)
{
	size_t size = strlen(name);
	bool is_plain = size > 0 && size <= TOKEN_NAME_MAX && jsonx_is_utf8(name, size);

	for (size_t i = 0; is_plain && i < size; i++)
		is_plain = (unsigned char)name[i] >= ' ' && name[i] != 0x7f;
	if (is_plain)
		return 0;
	return fault_say(fault, -EINVAL, "a token's name is 1 to %d bytes of text on one line",
			 TOKEN_NAME_MAX);
}

/* A token outlives neither what was asked nor the token that makes it. */
static int expiry_choose(const struct call *call, int64_t now_us, int64_t *ret, struct fault *fault)
{
	int64_t asked = call->params->expires_seconds, latest_us = call->caller->principal.expires_us;
	int64_t expires_us = asked == 0 ? 0 : now_us + (asked < 0 ? DEFAULT_LIFE_SECONDS : asked) * 1000000;
	bool is_too_late = latest_us != 0 && (expires_us == 0 || expires_us > latest_us);
	char text[CLOCK_TEXT_SIZE];

	*ret = is_too_late ? latest_us : expires_us;
	if (is_too_late && asked >= 0)
		return fault_say(fault, ACCESS_FORBIDDEN,
				 "this token expires at %s, and can't make one that lasts longer",
				 clock_format(latest_us, text));
	return 0;
}

static int record_new(const struct call *call, struct token_task *making, struct fault *fault)
{
	const struct params *params = call->params;
	const char *maker = call->caller->principal.token;
	enum role role = params->role ? role_from_name(params->role) : ROLE_AGENT;
	char hash[TOKEN_HASH_SIZE], created[CLOCK_TEXT_SIZE], expires[CLOCK_TEXT_SIZE];
	int64_t now_us = clock_wall_us(), expires_us;
	int r;

	if (role == ROLE_NONE)
		return fault_say(fault, -EINVAL, "role must be \"viewer\", \"agent\" or \"admin\"");
	if ((params->name && name_check(params->name, fault) < 0) ||
	    expiry_choose(call, now_us, &expires_us, fault) < 0)
		return fault->code;
	if ((r = token_text_new(making->text)) < 0 ||
	    (r = token_text_read(making->text, making->id, hash)) < 0)
		return fault_set(fault, r, "make a token");
	making->task.result =
		json_pack("{s:s, s:s?, s:s, s:s?, s:s, s:s?, s:s?, s:I, s:s}", "id", making->id, "name",
			  params->name, "role", role_name(role), "context", params->context, "created_at",
			  clock_format(now_us, created), "created_by", maker[0] ? maker : NULL, "expires_at",
			  expires_us ? clock_format(expires_us, expires) : NULL, "expires_us",
			  (json_int_t)expires_us, "hash", hash);
	return making->task.result ? 0 : fault_set(fault, -ENOMEM, "make a token");
}

static int create_edit(json_t *tokens, void *data, struct fault *fault)
{
	struct token_task *making = data;
	const char *id;
	json_t *record;
	void *next;

	json_object_foreach_safe (tokens, next, id, record) {
		if (record_is_expired(record))
			json_object_del(tokens, id);
	}
	if (json_object_size(tokens) >= TOKEN_PART_CAPACITY) {
		fault_say(fault, -ENOSPC, "the volume's table of tokens is full");
		return fault_remedy(fault, "revoke some, or give them shorter lives");
	}
	if (json_object_set(tokens, making->id, making->task.result) < 0)
		return fault_set(fault, -ENOMEM, "store the token");
	return 0;
}

static int create_work(struct volume_task *task)
{
	struct token_task *making = CONTAINER_OF(task, struct token_task, task);
	AUTO(json_decref) json_t *record = NULL;

	if (token_table_edit(task->node->volume, token_table_part(making->id), create_edit, making,
			     &task->fault) < 0)
		return task->fault.code;
	record = TAKE(task->result);
	task->result = record_describe(record);
	if (json_object_set_new(task->result, "token", json_string(making->text)) < 0)
		return fault_set(&task->fault, -ENOMEM, "make the reply");
	log_line("token %s is created", making->id);
	return 0;
}

int token_create_call(const struct call *call, struct fault *fault)
{
	struct token_task *making = volume_task_new(sizeof(*making), &call->scheduler->node, call->caller,
						    call->params->context, fault);

	if (!making)
		return fault->code;
	if (record_new(call, making, fault) < 0) {
		volume_task_release(&making->task);
		return fault->code;
	}
	volume_task_send(&making->task, create_work, NULL);
	return 0;
}

static int list_part(struct volume_task *task, int part)
{
	AUTO(json_decref) json_t *tokens = NULL;
	AUTO(free) char *text = NULL;
	const json_t *record;
	const char *id;

	if (token_table_read(task->node->volume, part, &text, &task->fault) < 0 ||
	    token_table_parse(part, text, &tokens, &task->fault) < 0)
		return task->fault.code;
	json_object_foreach (tokens, id, record) {
		if (record_is_visible(record, task) &&
		    json_array_append_new(task->result, record_describe(record)) < 0)
			return fault_set(&task->fault, -ENOMEM, "list the tokens");
	}
	return 0;
}

static int list_work(struct volume_task *task)
{
	task->result = json_array();
	for (int part = 0; part < TOKEN_PARTS; part++) {
		if (list_part(task, part) < 0)
			return task->fault.code;
	}
	return 0;
}

int token_list_call(const struct call *call, struct fault *fault)
{
	return volume_task_start(&call->scheduler->node, call->caller, call->params->context, list_work,
				 fault);
}

static int revoke_edit(json_t *tokens, void *data, struct fault *fault)
{
	struct token_task *revoking = data;
	const json_t *record = json_object_get(tokens, revoking->id);

	if (!record_is_visible(record, &revoking->task)) {
		fault_say(fault, -ENOENT, "there is no live token %s", revoking->id);
		return fault_remedy(fault, "see: workfs token list");
	}
	revoking->task.result = record_describe(record);
	json_object_del(tokens, revoking->id);
	return 0;
}

static int revoke_work(struct volume_task *task)
{
	struct token_task *revoking = CONTAINER_OF(task, struct token_task, task);

	if (token_table_edit(task->node->volume, token_table_part(revoking->id), revoke_edit, revoking,
			     &task->fault) < 0)
		return task->fault.code;
	log_line("token %s is revoked", revoking->id);
	return 0;
}

static void revoke_done(struct volume_task *task)
{
	struct token_task *revoking = CONTAINER_OF(task, struct token_task, task);

	tokens_forget(revoking->tokens, revoking->id);
	volume_task_answer(task);
}

int token_revoke_call(const struct call *call, struct fault *fault)
{
	const struct principal *principal = &call->caller->principal;
	const char *text = call->params->token;
	char id[TOKEN_ID_SIZE], hash[TOKEN_HASH_SIZE];
	struct token_task *revoking;

	if (token_is_id(text))
		memcpy(id, text, sizeof(id));
	else if (token_text_read(text, id, hash) < 0)
		return fault_say(fault, -EINVAL, "give a token's id, which is 16 hex digits, or the token");
	revoking = volume_task_new(sizeof(*revoking), &call->scheduler->node, call->caller,
				   principal_is_bound(principal) ? principal->context : NULL, fault);
	if (!revoking)
		return fault->code;
	revoking->tokens = call->service->tokens;
	memcpy(revoking->id, id, sizeof(id));
	volume_task_send(&revoking->task, revoke_work, revoke_done);
	return 0;
}
