#include "worktree/diff/diff.h"

#include <stdio.h>
#include <string.h>

#include "base/jsonx.h"
#include "base/path.h"
#include "worktree/objects/verify.h"

#define VERSIONS_MAX 2000000
#define FILTERS_MAX 256
#define READ_BYTES_MAX (INT64_C(1) << 30)

/* Appends it without "." and spare slashes, so that the context itself becomes "". */
static int filter_add(struct diff *diff, const char *text, struct fault *fault)
{
	const struct context *context = diff->context;
	const char *in_volume = text[0] == '/' ? path_beneath(text, context->volume->path) : NULL;
	const char *at = in_volume ? path_beneath(in_volume, context->id) : text;
	char path[PATH_MAX] = "";
	struct glob glob;
	size_t end = 0;

	if (!text[0] || strlen(text) >= sizeof(path))
		return fault_say(fault, -EINVAL, "a path must have from 1 to %d bytes", PATH_MAX - 1);
	if (!at || at[0] == '/')
		return fault_say(fault, -EINVAL, "\"%.300s\" is not in context \"%s\"", text, context->id);
	for (; *(at += strspn(at, "/")); at = strchrnul(at, '/')) {
		int size = (int)strcspn(at, "/");

		if (size == 2 && strncmp(at, "..", 2) == 0)
			return fault_say(fault, -EINVAL, "the path \"%.300s\" may not have \"..\"", text);
		if (size > 1 || at[0] != '.')
			end += snprintf(path + end, sizeof(path) - end, "%s%.*s", end ? "/" : "", size, at);
	}
	if (!glob_compile(path, &glob))
		return fault_say(fault, -EINVAL, "a path may have at most %d names", GLOB_NAMES_MAX);
	return buffer_append(&diff->filters, path, end + 1) < 0 ? fault_set(fault, -ENOMEM, "read the paths")
								: 0;
}

bool rules_may_deny_reading(const struct rules *rules, const char *path)
{
	for (size_t i = 0; i < rules->count; i++)
		if (rules->items[i].denies & DENY_READ && rule_state(&rules->items[i], path))
			return true;
	return false;
}

static int rules_load(struct diff *diff, const json_t *list, struct fault *fault)
{
	AUTO(rules_free) struct rules *rules = NULL;

	if (rules_parse(list, &rules, fault) < 0)
		return fault->code;
	if (rules && rules_may_deny_reading(rules, diff->context->id))
		diff->rules = TAKE(rules);
	return 0;
}

int diff_begin(struct diff *diff, const json_t *request, struct fault *fault)
{
	const json_t *paths = json_object_get(request, "paths");
	const json_t *max_bytes = json_object_get(request, "max_bytes");

	diff->is_summary = json_is_true(json_object_get(request, "stat"));
	diff->is_text_only = json_is_true(json_object_get(request, "text_only"));
	diff->max_bytes =
		json_is_integer(max_bytes) ? (size_t)json_integer_value(max_bytes) : PATCH_BYTES_MAX;
	if (json_array_size(paths) > FILTERS_MAX)
		return fault_say(fault, -EINVAL, "there are more than %d paths", FILTERS_MAX);
	for (size_t i = 0; i < json_array_size(paths); i++) {
		AUTO(free) char *text = NULL;

		if (jsonx_bytes_get(json_array_get(paths, i), &text) < 0)
			return fault_say(fault, -EINVAL, "a path must be text without a NUL");
		if (filter_add(diff, text, fault) < 0)
			return fault->code;
	}
	return rules_load(diff, json_object_get(request, "rules"), fault);
}

void auto_diff_clear(struct diff *diff)
{
	for (size_t i = 0; i < diff->count; i++)
		free(diff->versions[i]);
	free(diff->versions);
	buffer_clear(&diff->filters);
	auto_rules_free(&diff->rules);
}

/* How much of path leads to the first file or folder on it that may not be read. 0 if all may be. */
static size_t denied_size(const struct diff *diff, const char *path)
{
	size_t least = 0;

	for (size_t i = 0; diff->rules && i < diff->rules->count; i++) {
		const struct rule *rule = &diff->rules->items[i];
		uint64_t state = rule->denies & DENY_READ ? rule_state(rule, diff->context->id) : 0;

		for (const char *at = path; state && *at; at += *at == '/') {
			state = rule_step(rule, state, at);
			at = strchrnul(at, '/');
			if (state == RULE_COVERED && (!least || (size_t)(at - path) < least))
				least = at - path;
		}
	}
	return least;
}

bool diff_denies(const struct diff *diff, const char *path)
{
	return denied_size(diff, path) > 0;
}

/* A filter is tried as it is spelled, and then as a pattern. */
static bool filter_wants(const char *filter, const char *path, bool is_folder)
{
	bool is_name = !strchr(filter, '/'); /* at any depth */
	struct glob glob;
	uint64_t state;

	if (!*filter || path_beneath(path, filter) || (is_folder && path_beneath(filter, path)))
		return true;
	if (!strpbrk(filter, "*?[") || !glob_compile(filter, &glob))
		return false;
	state = glob_start(&glob);
	for (const char *at = path; (state || is_name) && *at; at += *at == '/') {
		state = glob_step(&glob, is_name ? glob_start(&glob) : state, at);
		if (glob_accepts(&glob, state))
			return true;
		at = strchrnul(at, '/');
	}
	return is_folder && (state || is_name);
}

/* In a folder that may not be listed, a filter must not be able to try names. */
bool diff_wants(const struct diff *diff, const char *path, bool is_folder)
{
	const char *filter = buffer_front(&diff->filters), *end = filter + buffer_size(&diff->filters);
	size_t denied = filter < end ? denied_size(diff, path) : 0;
	bool is_hidden = denied && path[denied];
	AUTO(free) char *folder = is_hidden ? strndup(path, denied) : NULL;

	if (filter == end || (is_hidden && !folder))
		return true;
	for (; filter < end; filter += strlen(filter) + 1)
		if (filter_wants(filter, folder ?: path, is_folder || is_hidden))
			return true;
	return false;
}

/* For one path that git refuses, it would refuse the whole patch. */
static bool name_is_refused(const struct version *version)
{
	char name[NAME_MAX + 1] = "";

	for (const char *at = version->path; *at; at += *at == '/') {
		size_t size = strcspn(at, "/");

		if (size > NAME_MAX)
			return true;
		*(char *)mempcpy(name, at, size) = 0;
		at += size;
		if (!verify_name(name) || (S_ISLNK(version->mode) && verify_is_gitmodules(name)))
			return true;
	}
	return strlen(version->path) >= PATH_MAX;
}

static int versions_grow(struct diff *diff, struct fault *fault)
{
	size_t capacity = 2 * diff->capacity + 64;
	struct version **versions;

	if (diff->count == VERSIONS_MAX) {
		fault_say(fault, -E2BIG, "more than %d files have changed", VERSIONS_MAX / 2);
		return fault_remedy(fault, "ask for some paths at a time");
	}
	if (diff->count < diff->capacity)
		return 0;
	versions = reallocarray(diff->versions, capacity, sizeof(struct version *));
	if (!versions)
		return fault_set(fault, -ENOMEM, "list the changes");
	diff->versions = versions;
	diff->capacity = capacity;
	return 0;
}

int diff_add(struct diff *diff, const struct version *version, struct version **ret, struct fault *fault)
{
	size_t denied = denied_size(diff, version->path), size = denied ?: strlen(version->path);
	struct version *copy;

	if (ret)
		*ret = NULL;
	if (!diff_wants(diff, version->path, S_ISDIR(version->mode)))
		return 0;
	if (versions_grow(diff, fault) < 0)
		return fault->code;
	copy = calloc(1, sizeof(*copy) + size + 1);
	if (!copy)
		return fault_set(fault, -ENOMEM, "list the changes");
	*copy = *version;
	copy->path = memcpy(copy + 1, version->path, size);
	/* A folder that may not be listed stands for all that is in it. */
	if (version->path[size])
		copy->mode = S_IFDIR;
	if (denied)
		copy->omission = OMIT_WITHHELD;
	else if (!copy->omission && name_is_refused(copy))
		copy->omission = OMIT_NAME;
	diff->versions[diff->count++] = copy;
	if (ret)
		*ret = copy;
	return 0;
}

int diff_read(struct diff *diff, struct version *version, struct content *ret, struct fault *fault)
{
	int r;

	if (!version || version->omission)
		return 0;
	if (version->size > (int64_t)PATCH_FILE_MAX)
		version->omission = OMIT_TOO_LARGE;
	else if (diff->read_bytes + version->size > READ_BYTES_MAX)
		version->omission = OMIT_FULL;
	if (version->omission)
		return 0;
	r = diff->read(diff, version, &ret->data, &ret->size, fault);
	diff->read_bytes += (int64_t)ret->size;
	if (r == -ESTALE)
		version->omission = OMIT_GONE;
	else if (r == -EFBIG)
		version->omission = OMIT_TOO_LARGE;
	else if (r == -EACCES)
		version->omission = OMIT_UNREADABLE;
	return version->omission ? 0 : r;
}

static int version_compare(const void *left, const void *right)
{
	const struct version *one = *(struct version *const *)left, *other = *(struct version *const *)right;

	return strcmp(one->path, other->path) ?: one->is_new - other->is_new;
}

void diff_sort(struct diff *diff)
{
	if (diff->count > 0)
		qsort(diff->versions, diff->count, sizeof(struct version *), version_compare);
}
