#include "worktree/publish/base-refs.h"
#include "worktree/common/shallow.h"

#include <stdio.h>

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

		if (!ref_is_direct(value) || (rest && *rest == '/') || !ref_is_branch_or_tag(name))
			continue;
		if (ref_map_set(map, name, value, fault) < 0)
			return fault->code;
	}
	return 0;
}

int base_refs_copy_shallow(struct exchange *exchange, struct fault *fault)
{
	const struct worktree *worktree = exchange->worktree;
	AUTO(json_decref) json_t *set = json_object();

	if (!worktree->base->is_shallow)
		return 0;
	return shallow_read(worktree->base->git_fd, set, fault)
		       ?: shallow_add(worktree, SIDE_PRIVATE, set, fault);
}
