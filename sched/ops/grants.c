#include "sched/ops/grants.h"

#include <openssl/evp.h>
#include <string.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "fs/context/state-table.h"
#include "sched/audit/audit.h"
#include "sched/config/credential.h"
#include "sched/context/volume-task.h"
#include "sched/net/endpoint.h"

/* Of the stored grants. The rest of the file's room is for the marks of revoked ones. */
#define GRANTS_SIZE_MAX (STATE_TABLE_SIZE_MAX / 2)

#define BASE64 "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

static const char *const text_keys[] = { "files", "env" };

struct addition {
	struct volume_task task;
	struct principal author;
	uid_t uid;
	json_t *grant;
	const struct context *context;
};

json_t *grant_describe(const char *context, const json_t *grant)
{
	static const char *const keys[] = { "created_at", "created_by", "revoked_at" };
	AUTO(json_decref)
	json_t *description = json_pack("{s:s, s:s}", "id", grant_id(grant), "context", context);

	if (json_object_update_new(description, grant_summarize(grant)) < 0)
		return NULL;
	for (size_t i = 0; i < COUNT_OF(keys); i++) {
		const char *text = json_string_value(json_object_get(grant, keys[i]));

		if (json_object_set_new(description, keys[i], jsonx_string(text)) < 0)
			return NULL;
	}
	return TAKE(description);
}

/* Adding */

/* Appends text, and what its words say if read as base64, as Docker's and npm's files have their secrets. */
static int haystack_add(struct buffer *haystack, const char *text)
{
	AUTO(free) unsigned char *decoded = malloc(strlen(text) + 1);
	int r = decoded ? buffer_append(haystack, text, strlen(text) + 1) : -ENOMEM;

	while (r >= 0 && *(text += strcspn(text, BASE64))) {
		size_t size = strspn(text, BASE64), padding = strspn(text + size, "=");
		int count = EVP_DecodeBlock(decoded, (const unsigned char *)text,
					    (int)((size + (padding > 2 ? 2 : padding)) / 4 * 4));

		if (count > 0)
			r = buffer_append(haystack, decoded, count);
		r = r ?: buffer_append(haystack, "", 1);
		text += size;
	}
	return r;
}

static int grant_check_secrets(const json_t *grant, const struct credentials *credentials,
			       struct fault *fault)
{
	AUTO(buffer_clear) struct buffer haystack = { 0 };
	const json_t *text;
	const char *name;
	size_t index;
	int r = 0;

	json_array_foreach (json_object_get(grant, "endpoints"), index, text) {
		r = r ?: haystack_add(&haystack, json_string_value(text));
	}
	for (size_t i = 0; i < COUNT_OF(text_keys); i++) {
		json_object_foreach (json_object_get(grant, text_keys[i]), name, text) {
			r = r ?: haystack_add(&haystack, name);
			r = r ?: haystack_add(&haystack, json_string_value(text));
		}
	}
	for (size_t i = 0; i < haystack.end; i++) {
		if (!haystack.data[i])
			haystack.data[i] = '\n';
	}
	if (r < 0 || buffer_append(&haystack, "", 1) < 0)
		return fault_set(fault, -ENOMEM, "look for secrets");
	name = credentials_find_secret(credentials, buffer_front(&haystack));
	if (!name)
		return 0;
	fault_say(fault, -EINVAL, "the grant holds the secret of credential \"%s\"", name);
	return fault_remedy(fault, "write ${credential:%s} in its place", name);
}

static int grant_check_meaning(const json_t *grant, const struct config *config, struct fault *fault)
{
	const json_t *credentials = json_object_get(grant, "credentials"), *item;
	const json_t *endpoints = json_object_get(grant, "endpoints");
	struct endpoint endpoint;
	size_t index;

	if (json_array_size(credentials) + json_array_size(endpoints) +
		    json_object_size(json_object_get(grant, "files")) +
		    json_object_size(json_object_get(grant, "env")) ==
	    0)
		return fault_say(fault, -EINVAL,
				 "a grant needs a credential, an endpoint, a file or a variable");
	json_array_foreach (credentials, index, item) {
		if (credentials_has(config->credentials, json_string_value(item)))
			continue;
		fault_say(fault, -EINVAL, "workfs.json has no credential \"%.64s\"", json_string_value(item));
		return fault_remedy(fault, "add it under \"credentials\", and restart the daemon");
	}
	if (grant_check_secrets(grant, config->credentials, fault) < 0)
		return fault->code;
	json_array_foreach (endpoints, index, item) {
		if (endpoint_parse(json_string_value(item), &endpoint, fault) < 0)
			return fault->code;
	}
	return 0;
}

static int grant_check_apart(const json_t *grant, const json_t *other, struct fault *fault)
{
	const json_t *text;
	const char *name;

	for (size_t i = 0; i < COUNT_OF(text_keys) && !grant_is_revoked(other); i++) {
		json_object_foreach (json_object_get(grant, text_keys[i]), name, text) {
			if (!json_object_get(json_object_get(other, text_keys[i]), name))
				continue;
			fault_say(fault, -EEXIST, "grant %s already gives \"%s\"", grant_id(other), name);
			return fault_remedy(fault, "revoke that one first, or choose another name");
		}
	}
	return 0;
}

static int add_edit(json_t *grants, void *data, struct fault *fault)
{
	const struct addition *addition = data;
	const json_t *other;
	size_t index;

	if (grants_check(addition->context, grants, fault) < 0)
		return fault->code;
	json_array_foreach (grants, index, other) {
		if (grant_check_apart(addition->grant, other, fault) < 0)
			return fault->code;
	}
	if (json_array_append(grants, addition->grant) < 0)
		return fault_set(fault, -ENOMEM, "store the grant");
	if (json_array_size(grants) <= GRANTS_MAX &&
	    json_dumpb(grants, NULL, 0, JSON_COMPACT) <= GRANTS_SIZE_MAX)
		return 0;
	fault_say(fault, -E2BIG, "a context has at most %d grants, of %zu bytes in all", GRANTS_MAX,
		  GRANTS_SIZE_MAX);
	return fault_remedy(fault, "revoke some");
}

static int add_work(struct volume_task *task)
{
	struct addition *addition = CONTAINER_OF(task, struct addition, task);
	const struct scheduler *scheduler = scheduler_of(task->node);
	AUTO(json_decref) json_t *grant = addition->grant;
	AUTO(context_close) struct context *context = NULL;
	const char *author = principal_name(&addition->author, addition->uid);
	struct fault *fault = &task->fault;

	if (grant_check(grant, fault) < 0 || grant_check_meaning(grant, scheduler->node.config, fault) < 0)
		return fault->code;
	if (json_object_set_new(grant, "created_by", jsonx_string(author)) < 0 ||
	    !(task->result = grant_describe(task->context, grant)))
		return fault_set(fault, -ENOMEM, "make the grant");
	if (context_create(scheduler->node.volume, task->context, &scheduler->node.config->context_defaults,
			   fault) < 0 ||
	    context_open(scheduler->node.volume, task->context, &context, fault) < 0)
		return fault->code;
	addition->context = context;
	if (state_table_edit(&grant_table, context, add_edit, addition, fault) < 0)
		return fault->code;
	log_line("grant %s of context \"%s\" is added", grant_id(grant), task->context);
	audit_grant(task->result, true, author);
	return 0;
}

static json_t *copy_or(const json_t *value, json_t *(*make_empty)(void))
{
	return value ? json_deep_copy(value) : make_empty();
}

int grants_add(struct scheduler *scheduler, const char *context, const struct grant_request *request,
	       struct caller *caller, struct fault *fault)
{
	char id[GRANT_ID_SIZE], now[CLOCK_TEXT_SIZE];
	AUTO(json_decref) json_t *grant = NULL;
	struct addition *addition;
	int r = io_random_hex(id, sizeof(id));

	if (r < 0)
		return fault_set(fault, r, "make the grant's id");
	grant = json_pack("{s:s, s:s, s:o, s:o, s:o, s:o}", "id", id, "created_at",
			  clock_format(clock_wall_us(), now), "credentials",
			  copy_or(request->credentials, json_array), "endpoints",
			  copy_or(request->endpoints, json_array), "files",
			  copy_or(request->files, json_object), "env", copy_or(request->env, json_object));
	if (!grant)
		return fault_set(fault, -ENOMEM, "make the grant");
	addition = volume_task_new(sizeof(*addition), &scheduler->node, caller, context, fault);
	if (!addition)
		return fault->code;
	addition->author = caller->principal;
	addition->uid = caller->uid;
	addition->grant = TAKE(grant);
	volume_task_send(&addition->task, add_work, NULL);
	return 0;
}

/* Listing */

static int list_context(struct volume_task *task, const char *id)
{
	const struct node *node = task->node;
	AUTO(json_decref) json_t *standing = NULL, *grants = NULL;
	AUTO(context_close) struct context *context = NULL;
	struct fault *fault = &task->fault;
	int r = 0;

	if (context_open_state(node->volume, id, &context, fault) < 0 ||
	    grants_read(context, &grants, fault) < 0 ||
	    grant_standing(node->config, id, &standing, fault) < 0)
		return fault->code;
	if (standing)
		r = json_array_append_new(task->result, grant_describe(id, standing));
	for (size_t i = 0; i < json_array_size(grants); i++)
		r = r ?: json_array_append_new(task->result, grant_describe(id, json_array_get(grants, i)));
	return r < 0 ? fault_set(fault, -ENOMEM, "list the grants") : 0;
}

static int list_work(struct volume_task *task)
{
	AUTO(json_decref) json_t *contexts = NULL;
	const json_t *context;
	size_t index;

	task->result = json_array();
	if (task->context[0])
		return list_context(task, task->context);
	if (context_list_all(task->node->volume, &contexts, &task->fault) < 0)
		return task->fault.code;
	json_array_foreach (contexts, index, context) {
		const char *id = json_string_value(json_object_get(context, "context_id"));
		int r = id ? list_context(task, id) : 0;

		/* One that was deleted meanwhile has no grants. */
		if (r < 0 && r != -ENOENT)
			return r;
	}
	return 0;
}

int grants_list(struct scheduler *scheduler, const char *context, struct caller *caller, struct fault *fault)
{
	return volume_task_start(&scheduler->node, caller, context, list_work, fault);
}
