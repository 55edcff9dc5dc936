#include "api/calls/params.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/jsonx.h"
#include "base/size.h"
#include "worktree/layout.h"

#define SECONDS_MAX 1e9
#define TERMINAL_SIZE_MAX 10000
#define ID_MAX (UINT32_MAX - 1)

enum param_type {
	PARAM_BYTES,
	PARAM_CURSOR, /* text, or a number as its digits */
	PARAM_DATA,
	PARAM_JSON,
	PARAM_OFFSET,
	PARAM_WORDS,
	PARAM_FLAG,
	PARAM_COUNT,
	PARAM_SECONDS
};

struct param {
	const char *name;
	enum param_type type;
	size_t offset;
	int64_t max;
};

#define AT(member) offsetof(struct params, member)

static const struct param all_params[] = {
	{ "all", PARAM_FLAG, AT(all), 0 },
	{ "always", PARAM_FLAG, AT(always), 0 },
	{ "approval", PARAM_BYTES, AT(approval), 0 },
	{ "argv", PARAM_WORDS, AT(argv), 0 },
	{ "as_text", PARAM_FLAG, AT(as_text), 0 },
	{ "author", PARAM_BYTES, AT(author), 0 },
	{ "background", PARAM_FLAG, AT(background), 0 },
	{ "branch", PARAM_BYTES, AT(branch), 0 },
	{ "brief", PARAM_FLAG, AT(brief), 0 },
	{ "carry", PARAM_FLAG, AT(carry), 0 },
	{ "columns", PARAM_COUNT, AT(columns), TERMINAL_SIZE_MAX },
	{ "content", PARAM_DATA, AT(content), 0 },
	{ "context", PARAM_BYTES, AT(context), 0 },
	{ "context_lines", PARAM_COUNT, AT(context_lines), INT32_MAX },
	{ "credentials", PARAM_JSON, AT(credentials), 0 },
	{ "cursor", PARAM_CURSOR, AT(cursor), 0 },
	{ "cwd", PARAM_BYTES, AT(cwd), 0 },
	{ "depth", PARAM_COUNT, AT(depth), INT32_MAX },
	{ "detach", PARAM_FLAG, AT(detach), 0 },
	{ "dry_run", PARAM_FLAG, AT(dry_run), 0 },
	{ "end", PARAM_FLAG, AT(end), 0 },
	{ "endpoints", PARAM_JSON, AT(endpoints), 0 },
	{ "env", PARAM_JSON, AT(env), 0 },
	{ "expires_seconds", PARAM_COUNT, AT(expires_seconds), INT64_C(36500) * 24 * 3600 },
	{ "files", PARAM_JSON, AT(files), 0 },
	{ "filter", PARAM_BYTES, AT(filter), 0 },
	{ "follow", PARAM_FLAG, AT(follow), 0 },
	{ "force", PARAM_FLAG, AT(force), 0 },
	{ "from", PARAM_BYTES, AT(from), 0 },
	{ "gid", PARAM_COUNT, AT(gid), ID_MAX },
	{ "glob", PARAM_BYTES, AT(glob), 0 },
	{ "grant", PARAM_BYTES, AT(grant), 0 },
	{ "if_match", PARAM_BYTES, AT(if_match), 0 },
	{ "if_none_match", PARAM_BYTES, AT(if_none_match), 0 },
	{ "ignore_case", PARAM_FLAG, AT(ignore_case), 0 },
	{ "job", PARAM_BYTES, AT(job), 0 },
	{ "key", PARAM_BYTES, AT(key), 0 },
	{ "length", PARAM_COUNT, AT(length), INT64_MAX },
	{ "limit", PARAM_COUNT, AT(limit), INT32_MAX },
	{ "max_bytes", PARAM_COUNT, AT(max_bytes), PATCH_BYTES_MAX },
	{ "mode", PARAM_COUNT, AT(mode), 07777 },
	{ "name", PARAM_BYTES, AT(name), 0 },
	{ "new", PARAM_DATA, AT(new_text), 0 },
	{ "newest_first", PARAM_FLAG, AT(newest_first), 0 },
	{ "no_folder", PARAM_FLAG, AT(no_folder), 0 },
	{ "no_ignore", PARAM_FLAG, AT(no_ignore), 0 },
	{ "offset", PARAM_OFFSET, AT(offset), 0 },
	{ "old", PARAM_DATA, AT(old_text), 0 },
	{ "output", PARAM_FLAG, AT(output), 0 },
	{ "overwrite", PARAM_FLAG, AT(overwrite), 0 },
	{ "parallel", PARAM_FLAG, AT(parallel), 0 },
	{ "parents", PARAM_FLAG, AT(parents), 0 },
	{ "path", PARAM_BYTES, AT(path), 0 },
	{ "paths", PARAM_JSON, AT(paths), 0 },
	{ "pattern", PARAM_BYTES, AT(pattern), 0 },
	{ "port", PARAM_COUNT, AT(port), UINT16_MAX },
	{ "profile", PARAM_BYTES, AT(profile), 0 },
	{ "quota_bytes", PARAM_COUNT, AT(quota_bytes), SIZE_MAX_BYTES },
	{ "quota_inodes", PARAM_COUNT, AT(quota_inodes), SIZE_MAX_BYTES },
	{ "keep_mounts", PARAM_FLAG, AT(keep_mounts), 0 },
	{ "read_only", PARAM_FLAG, AT(read_only), 0 },
	{ "reader", PARAM_BYTES, AT(reader), 0 },
	{ "recursive", PARAM_FLAG, AT(recursive), 0 },
	{ "regex", PARAM_FLAG, AT(regex), 0 },
	{ "role", PARAM_BYTES, AT(role), 0 },
	{ "rows", PARAM_COUNT, AT(rows), TERMINAL_SIZE_MAX },
	{ "script", PARAM_BYTES, AT(script), 0 },
	{ "session", PARAM_BYTES, AT(session), 0 },
	{ "signal", PARAM_BYTES, AT(signal), 0 },
	{ "since", PARAM_FLAG, AT(since), 0 },
	{ "sole", PARAM_FLAG, AT(sole), 0 },
	{ "source", PARAM_BYTES, AT(source), 0 },
	{ "sparse", PARAM_JSON, AT(sparse), 0 },
	{ "stat", PARAM_FLAG, AT(stat), 0 },
	{ "state", PARAM_BYTES, AT(state), 0 },
	{ "stateless", PARAM_FLAG, AT(stateless), 0 },
	{ "stderr_offset", PARAM_COUNT, AT(stderr_offset), INT64_MAX },
	{ "stdin", PARAM_FLAG, AT(with_stdin), 0 },
	{ "stdout_offset", PARAM_COUNT, AT(stdout_offset), INT64_MAX },
	{ "step", PARAM_BYTES, AT(step), 0 },
	{ "stream", PARAM_FLAG, AT(stream), 0 },
	{ "text", PARAM_DATA, AT(text), 0 },
	{ "text_only", PARAM_FLAG, AT(text_only), 0 },
	{ "timeout_seconds", PARAM_SECONDS, AT(timeout_ms), 0 },
	{ "to", PARAM_BYTES, AT(to), 0 },
	{ "token", PARAM_BYTES, AT(token), 0 },
	{ "ttl_days", PARAM_COUNT, AT(ttl_days), 36500 },
	{ "tty", PARAM_FLAG, AT(tty), 0 },
	{ "uid", PARAM_COUNT, AT(uid), ID_MAX },
	{ "via", PARAM_BYTES, AT(via), 0 },
	{ "worktree", PARAM_BYTES, AT(worktree), 0 },
};

static void *param_place(const struct param *param, struct params *params)
{
	return (char *)params + param->offset;
}

static int data_read(const json_t *value, json_t **ret)
{
	AUTO(free) char *bytes = NULL;

	if (json_is_string(value))
		*ret = json_incref((json_t *)value);
	else if (jsonx_bytes_get(value, &bytes) >= 0)
		*ret = json_string_nocheck(bytes);
	return *ret ? 0 : -EINVAL;
}

static int param_read(const struct param *param, const json_t *value, void *place, struct fault *fault)
{
	double seconds = json_number_value(value);
	json_int_t count = json_integer_value(value);

	switch (param->type) {
	case PARAM_CURSOR:
		if (json_is_integer(value))
			return asprintf(place, "%lld", count) < 0
				       ? fault_set(fault, -ENOMEM, "read the cursor")
				       : 0;
		__attribute__((fallthrough));
	case PARAM_BYTES:
		if (jsonx_bytes_get(value, place) < 0)
			return fault_say(fault, -EINVAL, "%s must be text without a NUL", param->name);
		break;
	case PARAM_DATA:
		if (data_read(value, place) < 0)
			return fault_say(fault, -EINVAL, "%s must be text", param->name);
		break;
	case PARAM_JSON:
		*(json_t **)place = json_incref((json_t *)value);
		break;
	case PARAM_OFFSET:
		if (!json_is_integer(value))
			return fault_say(fault, -EINVAL, "%s must be a whole number", param->name);
		*(int64_t *)place = count;
		break;
	case PARAM_WORDS:
		if (jsonx_words_get(value, place) < 0)
			return fault_say(fault, -EINVAL, "%s must be a list of one or more words",
					 param->name);
		break;
	case PARAM_FLAG:
		if (!json_is_boolean(value))
			return fault_say(fault, -EINVAL, "%s must be true or false", param->name);
		*(bool *)place = json_is_true(value);
		break;
	case PARAM_COUNT:
		if (!json_is_integer(value) || count < 0 || count > param->max)
			return fault_say(fault, -EINVAL, "%s must be a whole number from 0 to %" PRId64,
					 param->name, param->max);
		*(int64_t *)place = count;
		break;
	case PARAM_SECONDS:
		if (seconds < 0.001 || seconds > SECONDS_MAX)
			return fault_say(fault, -EINVAL, "%s must be a number from 0.001 to %.0f",
					 param->name, SECONDS_MAX);
		*(int64_t *)place = (int64_t)((seconds * 2000 + 1) / 2);
		break;
	}
	return 0;
}

/* Returns the entry of names that stands for name, or NULL. */
static const char *names_find(const char *const *names, const char *name)
{
	size_t size = strlen(name);

	for (; *names; names++) {
		if (strcspn(*names, "?") == size && strncmp(*names, name, size) == 0)
			break;
	}
	return *names;
}

int params_read(const json_t *object, const char *const *names, struct params *params, struct fault *fault)
{
	const json_t *value;
	const char *name;

	*params = (struct params){ 0 };
	if (object && !json_is_object(object))
		return fault_say(fault, -EINVAL, "the parameters must be an object");
	json_object_foreach ((json_t *)object, name, value) {
		if (!names_find(names, name))
			return fault_say(fault, -EINVAL, "this operation has no parameter \"%.64s\"", name);
	}
	for (const struct param *param = all_params; param < all_params + COUNT_OF(all_params); param++) {
		const char *entry = names_find(names, param->name);

		value = json_object_get(object, param->name);
		if (param->type == PARAM_COUNT || param->type == PARAM_SECONDS)
			*(int64_t *)param_place(param, params) = -1;
		if (value && !json_is_null(value)) {
			if (param_read(param, value, param_place(param, params), fault) < 0)
				return fault->code;
		} else if (entry && !strchr(entry, '?')) {
			return fault_say(fault, -EINVAL, "%s is missing", param->name);
		}
	}
	return 0;
}

void params_clear(struct params *params)
{
	for (const struct param *param = all_params; param < all_params + COUNT_OF(all_params); param++) {
		if (param->type == PARAM_BYTES || param->type == PARAM_CURSOR)
			free(TAKE(*(char **)param_place(param, params)));
		else if (param->type == PARAM_DATA || param->type == PARAM_JSON)
			json_decref(TAKE(*(json_t **)param_place(param, params)));
		else if (param->type == PARAM_WORDS)
			buffer_clear(param_place(param, params));
	}
}
