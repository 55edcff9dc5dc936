#include "worktree/publish/pins.h"

#include <stdio.h>
#include <time.h>

#include "base/buffer.h"
#include "fs/volume/storage.h"

#define TAG_DEPTH_MAX 100
#define PACKED_FORMAT NAMESPACE_FORMAT "/packed/" /* then what a branch or tag had at the last packing */

struct pin {
	struct walk *walk;
	struct intake *intake;
	json_t *targets; /* from ids to types */
	json_t *tags;
};

/* Notes the object, or if it is an annotated tag, that and what it leads to. */
static int peel(struct pin *pin, git_oid id, struct fault *fault)
{
	for (int depth = 0; depth < TAG_DEPTH_MAX; depth++) {
		AUTO(object_clear) struct object object = { 0 };
		int type = walk_type(pin->walk, &id);

		if (type < 0)
			return 0;
		if (json_object_set_new(type == GIT_OBJECT_TAG ? pin->tags : pin->targets, OID_TEXT(&id),
					json_integer(type)) < 0)
			return fault_set(fault, -ENOMEM, "pin objects");
		if (type != GIT_OBJECT_TAG)
			return 0;
		if (walk_read(pin->walk, &id, &object, fault) < 0)
			return fault->code;
		if (object.size < 7 + GIT_OID_HEXSZ ||
		    git_oid_fromstrn(&id, object.data + 7, GIT_OID_HEXSZ) < 0)
			return 0;
	}
	return fault_say(fault, -EBADMSG, "object %s lies behind more than %d tags", OID_TEXT(&id),
			 TAG_DEPTH_MAX);
}

static int add_object(struct pin *pin, git_object_t type, struct buffer *text, git_oid *ret,
		      struct fault *fault)
{
	AUTO(object_clear) struct object object = { type, malloc(buffer_size(text) + 1), buffer_size(text) };

	if (!object.data)
		return fault_set(fault, -ENOMEM, "pin objects");
	memcpy(object.data, buffer_front(text), object.size);
	int result = git_odb_hash(ret, object.data, object.size, type);

	if (result < 0)
		return git_fault(fault, result, "pin objects");
	if (walk_type(pin->walk, ret) >= 0)
		return 0;
	if (intake_add(pin->intake, ret, &object, fault) < 0)
		return fault->code;
	intake_complete(pin->intake, ret);
	return 0;
}

/* Entries are named by number, which keeps them in order. */
static int add_tree(struct pin *pin, git_oid *ret, struct fault *fault)
{
	AUTO(buffer_clear) struct buffer text = { 0 };
	const char *hex;
	json_t *type;
	int count = 0;

	json_object_foreach (pin->targets, hex, type) {
		git_oid id = ref_oid(hex);
		char entry[32];

		if (json_integer_value(type) == GIT_OBJECT_COMMIT)
			continue;
		int length =
			snprintf(entry, sizeof(entry), "%s %09d",
				 json_integer_value(type) == GIT_OBJECT_TREE ? "40000" : "100644", count++);

		if (buffer_append(&text, entry, length + 1) < 0 ||
		    buffer_append(&text, id.id, GIT_OID_RAWSZ) < 0)
			return fault_set(fault, -ENOMEM, "pin objects");
	}
	return add_object(pin, GIT_OBJECT_TREE, &text, ret, fault);
}

static int append_line(struct buffer *text, const char *key, const char *value)
{
	char line[128];

	return buffer_append(text, line, snprintf(line, sizeof(line), "%s %s\n", key, value));
}

static int add_commit(struct pin *pin, time_t when, git_oid *ret, struct fault *fault)
{
	AUTO(buffer_clear) struct buffer text = { 0 };
	const char *hex;
	char person[64];
	json_t *type;
	git_oid tree;

	if (add_tree(pin, &tree, fault) < 0)
		return fault->code;
	int result = append_line(&text, "tree", OID_TEXT(&tree));

	json_object_foreach (pin->targets, hex, type)
		if (result >= 0 && json_integer_value(type) == GIT_OBJECT_COMMIT)
			result = append_line(&text, "parent", hex);
	snprintf(person, sizeof(person), "workfs <workfs@localhost> %lld +0000", (long long)when);
	if (result < 0 || append_line(&text, "author", person) < 0 ||
	    append_line(&text, "committer", person) < 0 ||
	    append_line(&text, "\nworkfs:", "keep what a context borrows") < 0)
		return fault_set(fault, -ENOMEM, "pin objects");
	return add_object(pin, GIT_OBJECT_COMMIT, &text, ret, fault);
}

/* A new start has no time, so that the same ids give the same commit, and a repeat changes nothing. */
static int pins_set(struct ref_store *base, struct pin pin, json_t *ids, bool is_new_start,
		    struct fault *fault)
{
	AUTO(json_decref) json_t *targets = json_object(), *tags = json_object();
	char name[REF_NAME_MAX], old[REF_VALUE_SIZE];
	const char *hex;
	json_t *unused;
	git_oid commit;

	if (json_object_size(ids) == 0)
		return 0;
	pin.targets = targets;
	pin.tags = tags;
	snprintf(name, sizeof(name), PINS_FORMAT, base->worktree->context->id);
	if (refs_get(&base->refs, name, old, fault) < 0 ||
	    (!is_new_start && ref_is_direct(old) && peel(&pin, ref_oid(old), fault) < 0))
		return fault->code;
	json_object_foreach (ids, hex, unused)
		if (peel(&pin, ref_oid(hex), fault) < 0)
			return fault->code;
	if (add_commit(&pin, is_new_start ? 0 : time(NULL), &commit, fault) < 0)
		return fault->code;
	if (text_equal(old, OID_TEXT(&commit)))
		return 0;
	if (intake_commit(pin.intake, fault) < 0 ||
	    ref_store_swap(base, name, old, OID_TEXT(&commit), fault) < 0)
		return fault->code;
	return intake_keep_privately(base->worktree, tags, fault);
}

int pins_add(struct ref_store *base, struct walk *walk, struct intake *intake, json_t *ids,
	     struct fault *fault)
{
	return pins_set(base, (struct pin){ .walk = walk, .intake = intake }, ids, false, fault);
}

int pins_replace(struct ref_store *base, struct walk *walk, struct intake *intake, json_t *ids,
		 struct fault *fault)
{
	char name[REF_NAME_MAX], pins[REF_VALUE_SIZE], held[REF_VALUE_SIZE];
	const char *id = base->worktree->context->id;

	snprintf(name, sizeof(name), PINS_FORMAT, id);
	if (pins_set(base, (struct pin){ .walk = walk, .intake = intake }, ids, true, fault) < 0 ||
	    refs_get(&base->refs, name, pins, fault) < 0)
		return fault->code;
	snprintf(name, sizeof(name), HELD_DIR "/%s", id);
	if (refs_get(&base->refs, name, held, fault) < 0)
		return fault->code;
	return *held && !text_equal(held, pins) ? ref_store_swap(base, name, held, pins, fault) : 0;
}

/* "" deletes it. */
static int set_own_ref(struct base *base, int records_fd, const char *name, const char *value,
		       struct fault *fault)
{
	struct worktree worktree = { .base = base, .records_fd = records_fd };
	AUTO(ref_store_clear) struct ref_store store = ref_store_of(&worktree, SIDE_BASE);
	char lock[REF_NAME_MAX + 8];

	if (!base->volume->is_local)
		storage_refresh_path(base->git_fd, name);
	snprintf(lock, sizeof(lock), "%s.lock", name);
	/* Nobody else moves this ref, so a lock on it is from our own crash, or git pack-refs's for an
	 * instant. */
	unlinkat(base->git_fd, lock, 0);
	return ref_store_set(&store, name, value, fault);
}

static bool is_on_ref(const struct base *base, const git_oid *commit, const char *glob)
{
	git_reference_iterator *iterator = NULL;
	struct fault ignored;
	git_reference *ref;
	bool is_on = false;

	if (git_reference_iterator_glob_new(&iterator, base->repository, glob) < 0)
		return false;
	while (!is_on && git_reference_next(&ref, iterator) == 0) {
		AUTO(git_object_free) git_object *tip = NULL;

		is_on = git_reference_peel(&tip, ref, GIT_OBJECT_COMMIT) == 0 &&
			commit_reaches(base, OID_TEXT(git_object_id(tip)), OID_TEXT(commit), &ignored) > 0;
		git_reference_free(ref);
	}
	git_reference_iterator_free(iterator);
	return is_on;
}

bool commit_is_kept(const struct base *base, const char *id, const git_oid *commit)
{
	AUTO(git_commit_free) git_commit *in_base = NULL;
	char branch[PATH_MAX], heads[PATH_MAX], tags[PATH_MAX], kept[PATH_MAX];
	const char *globs[] = { branch, heads, tags, kept, "refs/heads/*", "refs/tags/*", "refs/remotes/*" };

	if (git_commit_lookup(&in_base, base->repository, commit) < 0)
		return false;
	snprintf(branch, sizeof(branch), BRANCH_FORMAT, id);
	snprintf(heads, sizeof(heads), NAMESPACE_FORMAT "/heads/*", id);
	snprintf(tags, sizeof(tags), NAMESPACE_FORMAT "/tags/*", id);
	snprintf(kept, sizeof(kept), NAMESPACE_FORMAT "/kept/*", id);
	for (size_t i = 0; i < COUNT_OF(globs); i++)
		if (is_on_ref(base, commit, globs[i]))
			return true;
	return false;
}

/* An annotated tag stands for its commit. */
static git_oid commit_of(const struct base *base, const char *value)
{
	AUTO(git_object_free) git_object *object = NULL, *commit = NULL;
	git_oid id = ref_oid(value);

	if (git_object_lookup(&object, base->repository, &id, GIT_OBJECT_ANY) < 0 ||
	    git_object_peel(&commit, object, GIT_OBJECT_COMMIT) < 0)
		return id;
	return *git_object_id(commit);
}

/* Deletes the packed/ refs. With keeps, one that is all that leads to its commit moves to kept/. */
static int release_packed(struct base *base, int records_fd, const char *id, bool keeps, struct fault *fault)
{
	AUTO(refs_clear) struct refs refs = { .fd = base->git_fd };
	AUTO(json_decref) json_t *tips = json_object();
	char path[REF_NAME_MAX];
	const char *name;
	json_t *value;

	snprintf(path, sizeof(path), PACKED_FORMAT, id);
	if (refs_list(&refs, path, tips, fault) < 0)
		return fault->code;
	json_object_foreach (tips, name, value) {
		const char *commit = json_string_value(value);
		git_oid tip = commit_of(base, commit);

		snprintf(path, sizeof(path), NAMESPACE_FORMAT "/kept/%s", id, commit);
		if ((keeps && ref_is_direct(commit) && !commit_is_kept(base, id, &tip) &&
		     set_own_ref(base, records_fd, path, commit, fault) < 0) ||
		    set_own_ref(base, records_fd, name, "", fault) < 0)
			return fault->code;
	}
	return 0;
}

/* Someone may move a branch or tag while the context is packed, and a purge does not read the pack. */
static int note_packed(struct worktree *worktree, struct refs *refs, struct fault *fault)
{
	AUTO(json_decref) json_t *tips = json_object();
	char path[REF_NAME_MAX], tags[REF_NAME_MAX], tip[REF_VALUE_SIZE];
	const char *id = worktree->context->id, *name;
	json_t *value;

	snprintf(path, sizeof(path), NAMESPACE_FORMAT "/heads/", id);
	snprintf(tags, sizeof(tags), NAMESPACE_FORMAT "/tags/", id);
	if (release_packed(worktree->base, -1, id, false, fault) < 0 ||
	    refs_list(refs, path, tips, fault) < 0 || refs_list(refs, tags, tips, fault) < 0 ||
	    refs_get(refs, worktree->branch, tip, fault) < 0 ||
	    ref_map_set(tips, worktree->branch, tip, fault) < 0)
		return fault->code;
	json_object_foreach (tips, name, value) {
		const char *commit = json_string_value(value);

		snprintf(path, sizeof(path), PACKED_FORMAT "%s", id, commit);
		if (ref_is_direct(commit) && set_own_ref(worktree->base, -1, path, commit, fault) < 0)
			return fault->code;
	}
	return 0;
}

int pins_remove(struct base *base, int records_fd, const char *context_id, struct fault *fault)
{
	char held[REF_NAME_MAX], pins[REF_NAME_MAX];

	snprintf(held, sizeof(held), HELD_DIR "/%s", context_id);
	snprintf(pins, sizeof(pins), PINS_FORMAT, context_id);
	if (release_packed(base, records_fd, context_id, true, fault) < 0 ||
	    set_own_ref(base, records_fd, held, "", fault) < 0 ||
	    set_own_ref(base, records_fd, pins, "", fault) < 0)
		return fault_wrap(fault, "unpin what context \"%s\" borrowed", context_id);
	return 0;
}

static int hold_base(struct worktree *worktree, void *unused, struct fault *fault)
{
	char name[REF_NAME_MAX], value[REF_VALUE_SIZE];

	(void)unused;
	if (base_open(worktree->context->volume, worktree->name, &worktree->base, fault) < 0)
		return fault->code == -ENOENT ? 0 : fault->code;
	AUTO(refs_clear) struct refs refs = { .fd = worktree->base->git_fd };

	snprintf(name, sizeof(name), PINS_FORMAT, worktree->context->id);
	if (note_packed(worktree, &refs, fault) < 0 || refs_get(&refs, name, value, fault) < 0)
		return fault->code;
	snprintf(name, sizeof(name), HELD_DIR "/%s", worktree->context->id);
	return ref_is_direct(value) ? set_own_ref(worktree->base, -1, name, value, fault) : 0;
}

int worktree_hold(const struct git_call *call, json_t **ret, struct fault *fault)
{
	if (worktrees_each(call->context, hold_base, NULL, fault) < 0)
		return fault_wrap(fault, "mark its repositories as in use");
	*ret = json_object();
	return 0;
}
