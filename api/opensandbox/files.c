/* Each of these routes is a list of steps. All are checked before the first runs, and a fault stops the rest.
 */
#include <stdio.h>
#include <string.h>

#include "api/common/file-status.h"
#include "api/opensandbox/adapter.h"

#define STEPS_MAX 10000

struct batch_kind {
	const char *operation;
	int (*plan)(const struct exchange *exchange, json_t *steps, struct fault *fault);
	int harmless;                            /* a fault that counts as success, with no result */
	json_t *(*report)(const json_t *result); /* for the reply, under the step's path; optional */
	const char *flag;                        /* a parameter that is true in each step; optional */
};

struct batch {
	const struct batch_kind *kind;
	json_t *steps, *reply; /* each step is the operation's parameters */
	size_t next;
};

json_t *file_info(const json_t *status)
{
	json_t *modified = json_object_get(status, "modified");
	int mode = file_mode(status);

	/* The mode's octal digits, read as a decimal number. */
	return json_pack("{s:o, s:O, s:O, s:O, s:O, s:s, s:s, s:i}", "path", file_text(status, "path"),
			 "type", json_object_get(status, "type"), "size", json_object_get(status, "size"),
			 "modified_at", modified, "created_at", modified, "owner", "", "group", "", "mode",
			 (mode >> 6 & 7) * 100 + (mode >> 3 & 7) * 10 + (mode & 7));
}

int permission_read(const json_t *permission, json_t *params, struct fault *fault)
{
	const json_t *mode = json_object_get(permission, "mode");
	char digits[24];

	if (!json_is_object(permission))
		return fault_say(fault, -EINVAL, "a permission must be an object");
	if (member_is_set(permission, "owner") || member_is_set(permission, "group"))
		return fault_say(fault, -ENOSYS,
				 "workfs does not support owner and group: all files are the jobs'");
	if (!member_is_set(permission, "mode"))
		return 0;
	snprintf(digits, sizeof(digits), "%" JSON_INTEGER_FORMAT, json_integer_value(mode));
	if (!json_is_integer(mode) || strlen(digits) > 4 || digits[strspn(digits, "01234567")])
		return fault_say(fault, -EINVAL, "mode must be a number with octal digits, such as 644");
	/* To OpenSandbox, 0 means that none is given. */
	if (json_integer_value(mode) != 0 &&
	    json_object_set_new(params, "mode", json_integer(strtol(digits, NULL, 8))) < 0)
		return fault_set(fault, -ENOMEM, "take the request");
	return 0;
}

static void batch_go_on(struct exchange *exchange, struct batch *batch);

static void batch_on_step(struct exchange *exchange, void *data, const json_t *result,
			  const struct fault *fault)
{
	struct batch *batch = data;
	AUTO(json_decref) json_t *path = file_text(json_array_get(batch->steps, batch->next++), "path");

	if (fault && fault->code != batch->kind->harmless)
		exchange_fail(exchange, fault);
	else if (batch->kind->report &&
		 json_object_set_new(batch->reply, json_string_value(path), batch->kind->report(result)) < 0)
		exchange_reply_json(exchange, 500, NULL);
	else
		batch_go_on(exchange, batch);
}

static void batch_go_on(struct exchange *exchange, struct batch *batch)
{
	static const struct bridge_hooks hooks = { .finish = batch_on_step };
	json_t *step = json_array_get(batch->steps, batch->next);

	if (step && batch->kind->flag && json_object_set_new(step, batch->kind->flag, json_true()) < 0)
		exchange_reply_json(exchange, 500, NULL);
	else if (step)
		adapter_call(exchange, batch->kind->operation, json_incref(step), &hooks, batch);
	else if (batch->kind->report)
		exchange_reply_json(exchange, 200, json_incref(batch->reply));
	else
		adapter_reply_empty(exchange);
}

static void batch_clear(void *memory)
{
	struct batch *batch = memory;

	json_decref(batch->steps);
	json_decref(batch->reply);
}

/* Takes over the step. */
static int steps_add(json_t *steps, json_t *step, struct fault *fault)
{
	if (json_array_append_new(steps, step) < 0)
		return fault_set(fault, -ENOMEM, "take the request");
	if (json_array_size(steps) > STEPS_MAX)
		return fault_say(fault, -E2BIG, "a request may name %d paths", STEPS_MAX);
	return 0;
}

static int plan_paths(const struct exchange *exchange, json_t *steps, struct fault *fault)
{
	const char *name, *path;

	for (size_t i = 0; (name = exchange_query_at(exchange, i, &path)); i++) {
		if (strcmp(name, "path") != 0)
			continue;
		if (!path || !path[0])
			return fault_say(fault, -EINVAL, "a path is empty");
		if (steps_add(steps, json_pack("{s:o}", "path", jsonx_bytes(path)), fault) < 0)
			return fault->code;
	}
	return 0;
}

static int plan_permissions(const struct exchange *exchange, json_t *steps, struct fault *fault)
{
	const json_t *permission;
	const char *path;

	if (!json_is_object(exchange_json(exchange)))
		return fault_say(fault, -EINVAL, "the body must be an object of paths and permissions");
	json_object_foreach (exchange_json(exchange), path, permission) {
		json_t *step = json_pack("{s:s}", "path", path);

		if (steps_add(steps, step, fault) < 0 || permission_read(permission, step, fault) < 0)
			return fault_wrap(fault, "\"%.256s\"", path);
	}
	return 0;
}

static int plan_moves(const struct exchange *exchange, json_t *steps, struct fault *fault)
{
	const json_t *move;
	size_t i;

	if (!json_is_array(exchange_json(exchange)))
		return fault_say(fault, -EINVAL, "the body must be a list of moves");
	json_array_foreach (exchange_json(exchange), i, move) {
		const char *from = string_or_null(move, "src"), *to = string_or_null(move, "dest");

		if (!from || !to)
			return fault_say(fault, -EINVAL, "a move needs the paths src and dest");
		if (steps_add(steps, json_pack("{s:s, s:s, s:b}", "path", from, "to", to, "parents", true),
			      fault) < 0)
			return fault->code;
	}
	return 0;
}

static int plan_edits(const struct exchange *exchange, json_t *steps, struct fault *fault)
{
	const json_t *edit;
	const char *path;

	if (!json_is_object(exchange_json(exchange)))
		return fault_say(fault, -EINVAL, "the body must be an object of paths and replacements");
	json_object_foreach (exchange_json(exchange), path, edit) {
		const char *old = string_or_null(edit, "old"), *new = string_or_null(edit, "new");

		if (!old || !old[0] || !new)
			return fault_say(fault, -EINVAL,
					 "\"%.256s\": old and new must be text, and old not empty", path);
		if (steps_add(steps,
			      json_pack("{s:s, s:s, s:s, s:b}", "path", path, "old", old, "new", new, "all",
					true),
			      fault) < 0)
			return fault->code;
	}
	return 0;
}

static json_t *report_replacements(const json_t *result)
{
	return json_pack("{s:I}", "replacedCount", number_at(result, "replacements"));
}

static const struct batch_kind kinds[] = {
	[BATCH_INFO] = { "file.stat", plan_paths, 0, file_info, NULL },
	[BATCH_DELETE_FILES] = { "file.delete", plan_paths, -ENOENT, NULL, "no_folder" },
	[BATCH_DELETE_FOLDERS] = { "file.delete", plan_paths, -ENOENT, NULL, "recursive" },
	[BATCH_CHMOD] = { "file.chmod", plan_permissions, 0, NULL, NULL },
	[BATCH_MKDIR] = { "file.mkdir", plan_permissions, 0, NULL, NULL },
	[BATCH_MOVE] = { "file.move", plan_moves, 0, NULL, NULL },
	[BATCH_REPLACE] = { "file.edit", plan_edits, -ENODATA, report_replacements, NULL },
};

void files_batch(struct exchange *exchange, const json_t *sandbox)
{
	struct batch *batch = exchange_alloc(exchange, sizeof(*batch), batch_clear);
	struct fault fault;

	(void)sandbox;
	if (!batch)
		return;
	*batch = (struct batch){ &kinds[exchange_route(exchange)->variant], json_array(), json_object(), 0 };
	if (batch->kind->plan(exchange, batch->steps, &fault) < 0)
		exchange_fail(exchange, &fault);
	else
		batch_go_on(exchange, batch);
}
