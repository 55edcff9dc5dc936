/*
 * The pins cover what a context was given. It may also have found an object in the base by its hash, and an
 * archive may come without pins, so this looks at the private copy itself. Damage there is passed over: a
 * backup must not depend on what a job has left.
 */
#include "worktree/publish/borrowed.h"

#include "worktree/checkout/index-file.h"
#include "worktree/checkout/private-copy.h"
#include "worktree/common/refs.h"
#include "worktree/common/shallow.h"
#include "worktree/objects/objects.h"
#include "worktree/objects/verify.h"

#define FOLDER_DEPTH_MAX 72

struct search {
	const struct worktree *worktree;
	struct objects objects;
	json_t *shallow, *found;
	json_t *seen; /* jansson keeps keys in the order of their insertion, so this is the queue too */
	bool is_sure, skips_parents, skips_orig_head;
};

static void auto_search_clear(struct search *search)
{
	auto_objects_clear(&search->objects);
	json_decref(search->shallow);
	json_decref(search->found);
	json_decref(search->seen);
}

static int note(struct search *search, const char *hex, struct fault *fault)
{
	if (json_object_getn(search->seen, hex, GIT_OID_HEXSZ))
		return 0;
	if (json_object_size(search->seen) >= OBJECTS_MAX)
		return fault_say(fault, -E2BIG, "it names more than %d objects", OBJECTS_MAX);
	if (json_object_setn_new(search->seen, hex, GIT_OID_HEXSZ, json_boolean(search->is_sure)) < 0)
		return fault_set(fault, -ENOMEM, "list objects");
	return 0;
}

static int note_link(const struct object_link *link, void *data, struct fault *fault)
{
	struct search *search = data;

	if (search->skips_parents && link->type == GIT_OBJECT_COMMIT)
		return 0;
	return note(search, OID_TEXT(&link->id), fault);
}

static int note_refs(struct search *search, struct fault *fault)
{
	AUTO(refs_clear) struct refs refs = { .fd = search->worktree->private_fd };
	AUTO(json_decref) json_t *all = json_object();
	const char *name;
	json_t *value;

	if (refs_list(&refs, "refs/", all, fault) < 0 && fault->code != -EBADMSG)
		return fault->code;
	json_object_foreach (all, name, value)
		if (ref_is_direct(json_string_value(value)) &&
		    note(search, json_string_value(value), fault) < 0)
			return fault->code;
	return 0;
}

static int note_index(struct search *search, struct fault *fault)
{
	AUTO(git_index_free) git_index *index = NULL;
	const git_index_entry *entry;
	int r = index_read(search->worktree, SIDE_PRIVATE, &index, fault);

	if (r < 0)
		return r == -EBADMSG || r == -ENOTSUP || r == -ENOTDIR ? 0 : r;
	for (size_t i = 0; (entry = git_index_get_byindex(index, i)); i++)
		if (entry->mode != GIT_FILEMODE_COMMIT && note(search, OID_TEXT(&entry->id), fault) < 0)
			return fault->code;
	return 0;
}

static int note_text(struct search *search, int dir_fd, const char *name, struct fault *fault)
{
	AUTO(free) char *text = NULL;
	size_t size = 0;

	if (safe_read(dir_fd, name, REFS_TEXT_MAX, &text, &size) < 0)
		return 0;
	for (size_t at = 0; at < size; at++) {
		size_t length = strspn(text + at, HEX_DIGITS);

		if (length == GIT_OID_HEXSZ && note(search, text + at, fault) < 0)
			return fault->code;
		at += length;
	}
	return 0;
}

/* Reflogs, and the state of a merge, a rebase or a bisection, are text with whole ids in it. */
// NOLINTNEXTLINE(misc-no-recursion): FOLDER_DEPTH_MAX bounds it
static int note_texts(struct search *search, int dir_fd, const char *name, int depth, struct fault *fault)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(dir_fd, name);
	struct dirent *entry;

	if (!dir)
		return note_text(search, dir_fd, name, fault);
	while (depth < FOLDER_DEPTH_MAX && dir_next(dir, &entry) > 0) {
		/* A submodule borrows nothing. */
		if (depth == 1 && text_equal(entry->d_name, "modules"))
			continue;
		if (depth == 1 && search->skips_orig_head && text_equal(entry->d_name, "ORIG_HEAD"))
			continue;
		if (note_texts(search, dirfd(dir), entry->d_name, depth + 1, fault) < 0)
			return fault->code;
	}
	return 0;
}

static int visit(struct search *search, const char *hex, struct fault *fault)
{
	AUTO(object_clear) struct object object = { 0 };
	git_oid id = ref_oid(hex);
	int r = git_odb_exists(search->worktree->base->odb, &id)
			? -ENOENT
			: objects_read(&search->objects, &id, &object, fault);

	if (r == -ENOMEM)
		return r;
	if (r < 0) {
		/* Git takes the empty tree for granted. */
		json_t *is_sure = json_boolean(search->is_sure && !text_equal(hex, EMPTY_TREE));

		return json_object_set_new(search->found, hex, is_sure) < 0
			       ? fault_set(fault, -ENOMEM, "list objects")
			       : 0;
	}
	search->skips_parents = json_object_get(search->shallow, hex);
	r = verify_object(&object, note_link, search, fault);
	return r == -EBADMSG ? 0 : r;
}

/* Visits what has been noted after the entry *last, and all that this leads to. */
static int follow(struct search *search, void **last, struct fault *fault)
{
	for (void *at = *last ? json_object_iter_next(search->seen, *last) : json_object_iter(search->seen);
	     at; at = json_object_iter_next(search->seen, at)) {
		if (visit(search, json_object_iter_key(at), fault) < 0)
			return fault->code;
		*last = at;
	}
	return 0;
}

static int search_run(const struct worktree *worktree, bool skips_orig_head, json_t **ret,
		      struct fault *fault)
{
	static const char *const texts[] = { "HEAD", "logs", "worktrees" };
	AUTO(search_clear)
	struct search search = { .worktree = worktree,
				 .objects = OBJECTS_OF(worktree->private_fd),
				 .shallow = json_object(),
				 .found = json_object(),
				 .seen = json_object(),
				 .is_sure = true,
				 .skips_orig_head = skips_orig_head };
	void *last = NULL;

	private_grant_access(worktree);
	if (shallow_read(worktree->private_fd, search.shallow, fault) < 0 || note_refs(&search, fault) < 0 ||
	    note_index(&search, fault) < 0 || follow(&search, &last, fault) < 0)
		return fault->code;
	search.is_sure = false;
	for (size_t i = 0; i < COUNT_OF(texts); i++)
		if (note_texts(&search, worktree->private_fd, texts[i], 0, fault) < 0)
			return fault->code;
	if (follow(&search, &last, fault) < 0)
		return fault->code;
	*ret = TAKE(search.found);
	return 0;
}

int borrowed_list(const struct worktree *worktree, json_t **ret, struct fault *fault)
{
	return search_run(worktree, false, ret, fault);
}

int borrowed_list_lasting(const struct worktree *worktree, json_t **ret, struct fault *fault)
{
	return search_run(worktree, true, ret, fault);
}
