/*
 * Which versions a patch shows as renamed. As in git's own diffs, that is only a path that went and a path
 * that came: git apply depends on the order of the files once a rename involves a path with another change.
 */
#include <stdio.h>
#include <string.h>

#include "base/jsonx.h"
#include "worktree/common/refs.h"
#include "worktree/diff/diff.h"

#define KEY_SIZE 80

/* A pure rename has no mode, so git would not know that a link has made way for a folder. */
static bool may_be_renamed(const struct diff *diff, size_t index)
{
	const struct version *version = diff->versions[index];
	size_t size = strlen(version->path);

	if (version->omission || (index > 0 && text_equal(diff->versions[index - 1]->path, version->path)))
		return false;
	while (++index < diff->count && text_after(diff->versions[index]->path, version->path)) {
		char next = diff->versions[index]->path[size];

		if (!next || (next == '/' && S_ISLNK(version->mode)))
			return false;
	}
	return true;
}

static void drop_false_renames(struct diff *diff)
{
	for (size_t i = 0; i < diff->count; i++) {
		struct version *version = diff->versions[i], *partner = version->partner;

		if (partner && !text_equal(partner->path, version->path) &&
		    (!may_be_renamed(diff, i) || (version->mode ^ partner->mode) & S_IFMT)) {
			version->partner = partner->partner = NULL;
			version->equals_partner = partner->equals_partner = false;
		}
	}
}

/* Empty files are all alike, which says nothing of where one came from. */
static bool is_candidate(const struct diff *diff, size_t index)
{
	return !diff->versions[index]->partner && diff->versions[index]->size > 0 &&
	       may_be_renamed(diff, index);
}

static const char *size_key(const struct version *version, char key[KEY_SIZE])
{
	snprintf(key, KEY_SIZE, "%d %lld", S_ISLNK(version->mode), (long long)version->size);
	return key;
}

/* Returns 1 with a key that only equal contents share, or 0 if it can't be read. */
static int content_key(struct diff *diff, struct version *version, char key[KEY_SIZE], struct fault *fault)
{
	AUTO(content_clear) struct content content = { 0 };
	git_oid id;
	int r = diff_read(diff, version, &content, fault);

	if (r < 0 || version->omission)
		return r;
	r = git_odb_hash(&id, content.data, content.size, GIT_OBJECT_BLOB);
	if (r < 0)
		return git_fault(fault, r, "hash \"%.300s\"", version->path);
	snprintf(key, KEY_SIZE, "%d %s", S_ISLNK(version->mode), OID_TEXT(&id));
	return 1;
}

/* sizes has a key for each size that the candidates of the other side have. Only those are read. */
static int pair_side(struct diff *diff, bool is_new, const json_t *sizes, json_t *waiting,
		     struct fault *fault)
{
	char key[KEY_SIZE];

	/* Backwards for the old side, so that taking from the end pairs equal files in order. */
	for (size_t n = 0; n < diff->count; n++) {
		size_t i = is_new ? n : diff->count - 1 - n, count;
		struct version *version = diff->versions[i];
		json_t *list;
		int r = 0;

		if (version->is_new == is_new && is_candidate(diff, i) &&
		    json_object_get(sizes, size_key(version, key)))
			r = content_key(diff, version, key, fault);
		if (r < 0)
			return r;
		if (r == 0)
			continue;
		list = json_object_get(waiting, key);
		count = json_array_size(list);
		if (is_new && count > 0) {
			version->partner =
				diff->versions[json_integer_value(json_array_get(list, count - 1))];
			version->partner->partner = version;
			version->equals_partner = version->partner->equals_partner = true;
			json_array_remove(list, count - 1);
		} else if (!is_new &&
			   ((!list && json_object_set_new(waiting, key, list = json_array()) < 0) ||
			    json_array_append_new(list, json_integer((json_int_t)i)) < 0)) {
			return fault_set(fault, -ENOMEM, "look for renames");
		}
	}
	return 0;
}

int diff_find_renames(struct diff *diff, struct fault *fault)
{
	AUTO(json_decref) json_t *old_sizes = json_object(), *new_sizes = json_object();
	AUTO(json_decref) json_t *waiting = json_object(); /* from a content's key to old versions' indexes */
	char key[KEY_SIZE];

	drop_false_renames(diff);
	for (size_t i = 0; i < diff->count; i++) {
		const struct version *version = diff->versions[i];

		if (is_candidate(diff, i) && json_object_set_new(version->is_new ? new_sizes : old_sizes,
								 size_key(version, key), json_null()) < 0)
			return fault_set(fault, -ENOMEM, "look for renames");
	}
	return pair_side(diff, false, new_sizes, waiting, fault)
		       ?: pair_side(diff, true, old_sizes, waiting, fault);
}
