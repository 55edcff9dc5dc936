#include "worktree/publish/base-refs.h"

#include <stdio.h>

#include "base/buffer.h"

#define SHALLOW_SIZE_MAX ((size_t)64 << 20)

static bool is_sound(struct exchange *exchange, const char *name, const char *value)
{
	if (!ref_is_direct(value))
		return !text_equal(value, REF_BROKEN);
	git_oid id = ref_oid(value);

	return text_equal(value, exchange_get(exchange, TABLE_GIVEN, name)) ||
	       walk_type(exchange->walk, &id) >= 0;
}

int base_refs_list(struct exchange *exchange, bool with_mirrors, json_t **ret, struct fault *fault)
{
	static const char *const prefixes[] = { "refs/heads/", "refs/tags/", "refs/remotes/" };
	AUTO(json_decref) json_t *all = json_object(), *base_refs = json_object();
	const char *name;
	json_t *entry;

	for (size_t i = 0; i < COUNT_OF(prefixes); i++)
		if (refs_list(&exchange->base.refs, prefixes[i], all, fault) < 0)
			return fault_wrap(fault, "list the base's refs");
	json_object_foreach (all, name, entry) {
		const char *value = json_string_value(entry), *branch = text_after(name, "refs/heads/");
		char mirror[REF_NAME_MAX];

		if (text_after(name, MIRROR_PREFIX) || !is_sound(exchange, name, value))
			continue;
		if (ref_map_set(base_refs, name, value, fault) < 0)
			return fault->code;
		if (with_mirrors && branch && ref_is_direct(value) &&
		    snprintf(mirror, sizeof(mirror), MIRROR_PREFIX "%s", branch) < (int)sizeof(mirror) &&
		    ref_map_set(base_refs, mirror, value, fault) < 0)
			return fault->code;
	}
	*ret = TAKE(base_refs);
	return 0;
}

int base_refs_published(struct exchange *exchange, json_t *map, struct fault *fault)
{
	AUTO(json_decref) json_t *published = json_object();
	const char *branch = exchange->worktree->branch, *full;
	char prefix[PUBLISHED_NAME_SIZE];
	json_t *entry;

	if (refs_list(&exchange->base.refs, exchange_published_name(exchange, "refs/", prefix), published,
		      fault) < 0)
		return fault->code;
	json_object_foreach (published, full, entry) {
		const char *value = json_string_value(entry);
		char name[REF_VALUE_SIZE];

		snprintf(name, sizeof(name), "refs/%s", full + strlen(prefix));
		const char *rest = text_after(name, branch) ?: text_after(branch, name);

		if (!ref_is_direct(value) || (rest && *rest == '/') ||
		    (!text_after(name, "refs/heads/") && !text_after(name, "refs/tags/")))
			continue;
		if (ref_map_set(map, name, value, fault) < 0)
			return fault->code;
	}
	return 0;
}

int shallow_read(int git_fd, json_t *set, struct buffer *lines)
{
	AUTO(free) char *text = NULL;
	size_t size = 0;
	int result = untrusted_read(git_fd, "shallow", SHALLOW_SIZE_MAX, &text, &size, NULL), count = 0;

	if (result < 0)
		return result == -ENOENT ? 0 : result;
	for (size_t at = 0; at + GIT_OID_HEXSZ < size; at += GIT_OID_HEXSZ + 1) {
		char value[REF_VALUE_SIZE];

		ref_parse(text + at, GIT_OID_HEXSZ + 1, value);
		if (!ref_is_direct(value) || json_object_get(set, value))
			continue;
		if (json_object_set_new(set, value, json_null()) < 0 ||
		    buffer_append(lines, text + at, GIT_OID_HEXSZ + 1) < 0)
			return -ENOMEM;
		count++;
	}
	return count;
}

int base_refs_copy_shallow(struct exchange *exchange, struct fault *fault)
{
	const struct worktree *worktree = exchange->worktree;
	AUTO(lockfile_drop) struct lockfile lock = { 0 };
	AUTO(buffer_clear) struct buffer lines = { 0 };
	AUTO(json_decref) json_t *set = json_object();

	if (!worktree->base->is_shallow)
		return 0;
	if (lockfile_take(&lock, worktree, SIDE_PRIVATE, "shallow", fault) < 0)
		return fault->code;
	int result = shallow_read(worktree->private_fd, set, &lines);

	if (result >= 0)
		result = shallow_read(worktree->base->git_fd, set, &lines);
	if (result <= 0)
		return result < 0 ? fault_set(fault, result, "read \"shallow\"") : 0;
	return lockfile_commit(&lock, buffer_front(&lines), buffer_size(&lines), NULL, fault);
}
