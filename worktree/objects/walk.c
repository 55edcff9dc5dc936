#include "worktree/objects/walk.h"

#include <fcntl.h>

#include "base/buffer.h"
#include "worktree/common/promised.h"
#include "worktree/common/refs.h"
#include "worktree/objects/lfs.h"
#include "worktree/objects/objects.h"
#include "worktree/objects/verify.h"

#define STEPS_MAX ((size_t)4 * OBJECTS_MAX)

struct step {
	git_oid id;
	git_oid peer; /* for a tree: the one at its path in the commit's first parent, if the base has that */
	git_object_t type;
	int depth;
	bool completes; /* all that the object refers to has been dealt with */
};

struct walk {
	const struct worktree *worktree;
	struct intake *intake;
	struct objects objects;
	json_t *seen;        /* from raw ids to types */
	struct buffer steps; /* a stack */
	json_t *failed;      /* from raw ids to the faults met beneath them */
	int64_t commits;
	uint64_t bytes;
	git_oid usual_peer;
	bool (*is_cut)(void *data, const git_oid *commit);
	void *cut_data;

	/* Of the last walk_from. */
	struct buffer added; /* the ids that it added to seen */
	size_t intake_count_before;
	uint64_t bytes_before;
	json_t *needs;
};

/* The object whose links are being followed. */
struct parent {
	struct walk *walk;
	const struct step *step;
	git_tree *peer;
	size_t link_count;
};

int walk_new(const struct worktree *worktree, struct intake *intake, struct walk **ret, struct fault *fault)
{
	AUTO(walk_free) struct walk *walk = malloc(sizeof(*walk));

	if (!walk)
		return fault_set(fault, -ENOMEM, "walk objects");
	*walk = (struct walk){ .worktree = worktree,
			       .intake = intake,
			       .objects = OBJECTS_OF(worktree->private_fd),
			       .seen = json_object(),
			       .failed = json_object(),
			       .needs = json_object() };
	*ret = TAKE(walk);
	return 0;
}

void walk_free(struct walk *walk)
{
	auto_objects_clear(&walk->objects);
	json_decref(walk->seen);
	json_decref(walk->failed);
	json_decref(walk->needs);
	buffer_clear(&walk->steps);
	buffer_clear(&walk->added);
	free(walk);
}

void walk_compare_with(struct walk *walk, const char *commit)
{
	AUTO(git_commit_free) git_commit *found = NULL;
	git_oid id = ref_oid(commit);

	if (ref_is_direct(commit) && git_commit_lookup(&found, walk->worktree->base->repository, &id) == 0)
		walk->usual_peer = *git_commit_tree_id(found);
}

void walk_cut_history(struct walk *walk, bool (*is_cut)(void *data, const git_oid *commit), void *data)
{
	walk->is_cut = is_cut;
	walk->cut_data = data;
}

json_t *walk_needs(const struct walk *walk)
{
	return walk->needs;
}

int64_t walk_commit_count(const struct walk *walk)
{
	return walk->commits;
}

int64_t walk_byte_count(const struct walk *walk)
{
	return (int64_t)walk->bytes;
}

static int seen_type(const struct walk *walk, const git_oid *id)
{
	return (int)json_integer_value(json_object_getn(walk->seen, (const char *)id->id, GIT_OID_RAWSZ));
}

bool walk_has_seen(const struct walk *walk, const git_oid *id)
{
	return seen_type(walk, id) > 0;
}

int walk_type(struct walk *walk, const git_oid *id)
{
	git_object_t type = seen_type(walk, id);
	size_t size;

	if (type > 0)
		return type;
	/* git_odb_read_header alone would make up the empty tree. The second try is for a git gc's moves. */
	for (int attempt = 0; attempt < 2 && git_odb_exists(walk->worktree->base->odb, id); attempt++)
		if (git_odb_read_header(&size, &type, walk->worktree->base->odb, id) == 0)
			return type;
	return -ENOENT;
}

int walk_read(struct walk *walk, const git_oid *id, struct object *ret, struct fault *fault)
{
	AUTO(git_odb_object_free) git_odb_object *object = NULL;

	if (git_odb_read(&object, walk->worktree->base->odb, id) < 0)
		return objects_read(&walk->objects, id, ret, fault);
	size_t size = git_odb_object_size(object);
	char *data = calloc(1, size + 1);

	if (!data)
		return fault_set(fault, -ENOMEM, "read object %s", OID_TEXT(id));
	memcpy(data, git_odb_object_data(object), size);
	*ret = (struct object){ .type = git_odb_object_type(object), .data = data, .size = size };
	return 0;
}

static int push(struct walk *walk, const struct step *step, struct fault *fault)
{
	if (buffer_size(&walk->steps) / sizeof(*step) >= STEPS_MAX)
		return fault_say(fault, -E2BIG, "there are more than %d new objects", OBJECTS_MAX);
	return buffer_append(&walk->steps, step, sizeof(*step)) < 0
		       ? fault_set(fault, -ENOMEM, "walk objects")
		       : 0;
}

static struct step *top(struct walk *walk)
{
	return (struct step *)(void *)(walk->steps.data + walk->steps.end) - 1;
}

static int check_content(struct walk *walk, const struct object_link *link, struct fault *fault)
{
	AUTO(object_clear) struct object blob = { 0 };

	if (walk_read(walk, &link->id, &blob, fault) < 0 || verify_content(link->name, &blob, fault) < 0)
		return fault_wrap(fault, "\"%s\"", link->name);
	return 0;
}

static int follow(const struct object_link *link, void *data, struct fault *fault)
{
	struct parent *parent = data;
	struct walk *walk = parent->walk;
	struct step step = { .id = link->id,
			     .type = link->type,
			     .depth = link->name ? parent->step->depth + 1 : 0 };
	const git_tree_entry *before =
		link->name && parent->peer ? git_tree_entry_byname(parent->peer, link->name) : NULL;
	AUTO(git_commit_free) git_commit *first_parent = NULL;

	if (!walk->intake && (link->type == GIT_OBJECT_TREE || link->type == GIT_OBJECT_BLOB))
		return 0;
	if (link->type == GIT_OBJECT_COMMIT && walk->is_cut &&
	    walk->is_cut(walk->cut_data, &parent->step->id))
		return 0;
	if (!link->name)
		step.peer = walk->usual_peer;
	if (before && git_tree_entry_type(before) == link->type) {
		if (git_oid_equal(git_tree_entry_id(before), &link->id))
			return 0;
		step.peer = *git_tree_entry_id(before);
	}
	if (step.depth > TREE_DEPTH_MAX)
		return fault_say(fault, -EBADMSG, "it lies more than %d folders deep", TREE_DEPTH_MAX);
	if (link->name && verify_wants_content(link->name) && check_content(walk, link, fault) < 0)
		return fault->code;
	/* The second link of a commit is its first parent, and the step on top is then that of its tree. */
	if (++parent->link_count == 2 && walk->intake && !link->name &&
	    git_commit_lookup(&first_parent, walk->worktree->base->repository, &link->id) == 0)
		top(walk)->peer = *git_commit_tree_id(first_parent);
	if (link->name && seen_type(walk, &link->id) == link->type)
		return 0;
	return push(walk, &step, fault);
}

static int note_need(struct walk *walk, const char *hex, json_t *value, struct fault *fault)
{
	if (json_object_set_new(walk->needs, hex, value) < 0)
		return fault_set(fault, -ENOMEM, "walk objects");
	if (json_object_size(walk->needs) > OBJECTS_MAX)
		return fault_say(fault, -E2BIG, "there are more than %d new objects", OBJECTS_MAX);
	return 0;
}

static int note_submodule(const struct object_link *link, void *data, struct fault *fault)
{
	struct parent *parent = data;
	const git_tree_entry *before = parent->peer ? git_tree_entry_byname(parent->peer, link->name) : NULL;

	if (before && git_oid_equal(git_tree_entry_id(before), &link->id))
		return 0;
	return note_need(parent->walk, OID_TEXT(&link->id), json_null(), fault);
}

static int note_needs(struct parent *parent, const struct object *object, struct fault *fault)
{
	struct lfs_pointer pointer;

	if (object->type == GIT_OBJECT_TREE)
		return verify_list_submodules(object, note_submodule, parent, fault);
	if (object->type == GIT_OBJECT_BLOB && lfs_parse(object, &pointer))
		return note_need(parent->walk, pointer.hex, json_integer(pointer.size), fault);
	return 0;
}

static int take(struct walk *walk, const struct step *step, struct object *object, struct fault *fault)
{
	AUTO(git_tree_free) git_tree *peer = NULL;

	walk->commits += object->type == GIT_OBJECT_COMMIT;
	walk->bytes += object->size;
	if (walk->bytes > OBJECTS_BYTES_MAX || json_object_size(walk->seen) > OBJECTS_MAX)
		return fault_say(fault, -E2BIG, "there are more than %d new objects, or %d GiB of them",
				 OBJECTS_MAX, (int)(OBJECTS_BYTES_MAX >> 30));
	if (object->type == GIT_OBJECT_TREE && !git_oid_is_zero(&step->peer))
		git_tree_lookup(&peer, walk->worktree->base->repository, &step->peer);
	struct parent parent = { .walk = walk, .step = step, .peer = peer };

	if (push(walk, &(struct step){ .id = step->id, .completes = true }, fault) < 0)
		return fault->code;
	if (verify_object(object, follow, &parent, fault) < 0) {
		if (fault->code == -EBADMSG || fault->code == -ENOENT)
			fault->code = -EILSEQ;
		return fault_wrap(fault, "%s %s is refused", git_object_type2string(object->type),
				  OID_TEXT(&step->id));
	}
	if (!walk->intake)
		return 0;
	return note_needs(&parent, object, fault) < 0 ? fault->code
						      : intake_add(walk->intake, &step->id, object, fault);
}

/* Git does without the objects that a shallow or partial fetch has left out, so their lack is no damage. */
static int explain_missing(struct walk *walk, const struct step *step, struct fault *fault)
{
	bool is_tip = buffer_size(&walk->steps) == 0;

	fault->code = -ENODATA;
	if (!is_tip && step->type == GIT_OBJECT_COMMIT &&
	    faccessat(walk->worktree->private_fd, "shallow", F_OK, AT_SYMLINK_NOFOLLOW) == 0) {
		fault_wrap(fault, "its history is shallow");
		return fault_remedy(fault, "in a job, fetch it again with: git fetch --unshallow");
	}
	if (!is_tip && objects_are_partial(&walk->objects)) {
		fault_wrap(fault, "it comes from a partial fetch");
		return fault_remedy(fault, "in a job, fetch it again with: git fetch --refetch --no-filter");
	}
	return fault->code = -EBADMSG;
}

static int visit(struct walk *walk, const struct step *step, struct fault *fault)
{
	AUTO(object_clear) struct object object = { 0 };
	const json_t *failure = json_object_getn(walk->failed, (const char *)step->id.id, GIT_OID_RAWSZ);

	if (failure)
		return jsonx_fault_get(failure, fault);
	int type = walk_type(walk, &step->id);

	if (type < 0) {
		int result = objects_read(&walk->objects, &step->id, &object, fault);

		/* Git takes the empty tree for granted, and may not have written it. */
		if (result == -ENOENT && git_oid_streq(&step->id, EMPTY_TREE) == 0)
			result = walk_read(walk, &step->id, &object, fault);
		if (result == -ENOENT && buffer_size(&walk->steps) > 0 &&
		    base_promises(walk->worktree->base, &step->id))
			return 0;
		if (result < 0)
			return result == -ENOENT ? explain_missing(walk, step, fault) : result;
		type = object.type;
	}
	if (verify_type(&step->id, type, step->type, fault) < 0)
		return fault->code = -EILSEQ;
	if ((object.data && buffer_append(&walk->added, &step->id, sizeof(step->id)) < 0) ||
	    json_object_setn_new_nocheck(walk->seen, (const char *)step->id.id, GIT_OID_RAWSZ,
					 json_integer(type)) < 0)
		return fault_set(fault, -ENOMEM, "walk objects");
	return object.data ? take(walk, step, &object, fault) : 0;
}

void walk_undo(struct walk *walk)
{
	for (size_t at = 0; at < buffer_size(&walk->added); at += sizeof(git_oid))
		json_object_deln(walk->seen, buffer_front(&walk->added) + at, GIT_OID_RAWSZ);
	buffer_clear(&walk->added);
	walk->bytes = walk->bytes_before;
	intake_truncate(walk->intake, walk->intake_count_before);
}

/* Other tips that share the way to the fault need not walk it again. */
static void remember_failure(struct walk *walk, const struct fault *fault)
{
	AUTO(json_decref) json_t *failure = jsonx_fault(fault);

	for (; buffer_size(&walk->steps) > 0; walk->steps.end -= sizeof(struct step))
		if (top(walk)->completes && seen_type(walk, &top(walk)->id) == GIT_OBJECT_COMMIT)
			json_object_setn_nocheck(walk->failed, (const char *)top(walk)->id.id, GIT_OID_RAWSZ,
						 failure);
}

int walk_from(struct walk *walk, const git_oid *tip, git_object_t type, struct fault *fault)
{
	buffer_clear(&walk->steps);
	buffer_clear(&walk->added);
	json_object_clear(walk->needs);
	walk->bytes_before = walk->bytes;
	walk->intake_count_before = walk->intake ? intake_count(walk->intake) : 0;
	int result = push(walk, &(struct step){ .id = *tip, .type = type }, fault);

	while (result >= 0 && buffer_size(&walk->steps) > 0) {
		struct step step = *top(walk);

		walk->steps.end -= sizeof(step);
		if (!step.completes)
			result = visit(walk, &step, fault);
		else if (walk->intake)
			intake_complete(walk->intake, &step.id);
	}
	if (result >= 0 || !walk->intake)
		return result;
	/* An older commit may be within the limit that this tip has passed. */
	if (result != -E2BIG && result != -EDQUOT)
		remember_failure(walk, fault);
	walk_undo(walk);
	return result;
}

static int queue_parents(git_repository *repository, const char *hex, json_t *seen, struct fault *fault)
{
	AUTO(git_commit_free) git_commit *commit = NULL;
	git_oid id;
	int r = git_oid_fromstr(&id, hex);

	if (r >= 0)
		r = git_commit_lookup(&commit, repository, &id);
	if (r < 0)
		return r == GIT_ENOTFOUND ? 0 : git_fault(fault, r, "read commit %s", hex);
	for (unsigned i = 0; i < git_commit_parentcount(commit); i++) {
		if (json_object_set_new(seen, git_oid_tostr_s(git_commit_parent_id(commit, i)), json_null()) <
		    0)
			return fault_set(fault, -ENOMEM, "walk the history");
	}
	return 0;
}

int commits_remove_reachable(git_repository *repository, json_t *tips, json_t *wanted, struct fault *fault)
{
	/* jansson keeps keys in the order of their insertion, which makes this both the set and the queue. */
	AUTO(json_decref) json_t *seen = json_copy(tips);

	if (!seen || !wanted)
		return fault_set(fault, -ENOMEM, "walk the history");
	for (void *at = json_object_iter(seen); at && json_object_size(wanted) > 0;
	     at = json_object_iter_next(seen, at)) {
		json_object_del(wanted, json_object_iter_key(at));
		if (queue_parents(repository, json_object_iter_key(at), seen, fault) < 0)
			return fault->code;
	}
	return 0;
}

int commit_reaches(const struct base *base, const char *commit, const char *ancestor, struct fault *fault)
{
	if (!ref_is_direct(commit) || !ref_is_direct(ancestor))
		return 0;
	if (text_equal(commit, ancestor))
		return 1;
	git_oid tip = ref_oid(commit), wanted = ref_oid(ancestor);
	int result = base->is_shallow ? -1 : git_graph_descendant_of(base->repository, &tip, &wanted);

	if (result >= 0)
		return result;
	/* libgit2 stops at the first missing parent. A shallow history is short, so this may read all of it.
	 */
	AUTO(json_decref) json_t *tips = json_pack("{s:n}", commit), *left = json_pack("{s:n}", ancestor);

	return commits_remove_reachable(base->repository, tips, left, fault) < 0
		       ? fault->code
		       : json_object_size(left) == 0;
}
