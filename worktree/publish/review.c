#include "worktree/publish/review.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/path.h"
#include "worktree/common/refs.h"
#include "worktree/objects/lfs.h"
#include "worktree/objects/objects.h"
#include "worktree/objects/verify.h"
#include "worktree/publish/nested.h"
#include "worktree/publish/submodule.h"

#define ENTRIES_MAX 20000000 /* of the list, and of the trees that one review reads */
#define COMMITS_MAX 200000
#define CLOCK_SKEW_SECONDS (24 * 3600)
#define KEY_SIZE offsetof(struct charge, is_shared)

struct review {
	const struct worktree *worktree;
	struct charge *list; /* sorted */
	bool *has_ended;     /* for each of those */
	size_t count;
	bool has_lfs, has_submodules;
	git_repository *store; /* of the submodules' commits, or NULL */
	int64_t oldest;        /* a commit from before this time can't have what was new to the base */
	long budget;
	json_t *commits; /* from ids to kinds. jansson keeps their order, so this is the queue too. */
	json_t *trees;
};

static void auto_review_clear(struct review *review)
{
	free(review->list);
	free(review->has_ended);
	git_repository_free(review->store);
	json_decref(review->commits);
	json_decref(review->trees);
}

static int compare_keys(const void *one, const void *other)
{
	return memcmp(one, other, KEY_SIZE);
}

static git_oid id_of(const struct charge *charge)
{
	git_oid id;

	git_oid_fromraw(&id, charge->id);
	return id;
}

static struct lfs_pointer pointer_of(const struct charge *charge)
{
	struct lfs_pointer pointer = { .size = charge_bytes(charge) };

	for (size_t i = 0; i < sizeof(charge->id); i++)
		snprintf(pointer.hex + 2 * i, 3, "%02x", charge->id[i]);
	return pointer;
}

static git_repository *repository_of(const struct review *review, enum charge_kind kind)
{
	return kind == CHARGE_OBJECT ? review->worktree->base->repository : review->store;
}

/* Returns whether it was charged. */
static bool end_charge(struct review *review, struct charge key)
{
	const struct charge *found = bsearch(&key, review->list, review->count, sizeof(key), compare_keys);

	if (found)
		review->has_ended[found - review->list] = true;
	return found;
}

static bool end_object(struct review *review, enum charge_kind kind, const git_oid *id)
{
	return end_charge(review, charge_make(NULL, kind, id->id, GIT_OID_RAWSZ, 0));
}

static void end_blob(struct review *review, enum charge_kind kind, const git_oid *id)
{
	AUTO(git_odb_free) git_odb *odb = NULL;
	struct lfs_pointer pointer;

	end_object(review, kind, id);
	if (review->has_lfs && git_repository_odb(&odb, repository_of(review, kind)) == 0 &&
	    lfs_read_pointer(odb, id, &pointer) > 0)
		end_charge(review, charge_make_lfs(NULL, pointer.hex, 0));
}

static void queue_commit(struct review *review, enum charge_kind kind, const git_oid *id)
{
	if (json_object_size(review->commits) < COMMITS_MAX && repository_of(review, kind) &&
	    !json_object_get(review->commits, OID_TEXT(id)))
		json_object_set_new(review->commits, OID_TEXT(id), json_integer(kind));
}

/* What peer, the tree at that path in the commit's first parent, has too is left to that commit. */
// NOLINTNEXTLINE(misc-no-recursion): TREE_DEPTH_MAX bounds it
static void end_tree(struct review *review, enum charge_kind kind, const git_oid *id, const git_oid *peer_id,
		     int depth)
{
	AUTO(git_tree_free) git_tree *tree = NULL, *peer = NULL;
	char key[GIT_OID_HEXSZ + 2] = { (char)kind };

	git_oid_tostr(key + 1, sizeof(key) - 1, id);
	if (depth > TREE_DEPTH_MAX || json_object_get(review->trees, key) ||
	    git_tree_lookup(&tree, repository_of(review, kind), id) < 0)
		return;
	json_object_set_new(review->trees, key, json_null());
	end_object(review, kind, id);
	if (peer_id)
		git_tree_lookup(&peer, repository_of(review, kind), peer_id);
	for (size_t i = 0; i < git_tree_entrycount(tree) && --review->budget > 0; i++) {
		const git_tree_entry *entry = git_tree_entry_byindex(tree, i);
		const git_tree_entry *before =
			peer ? git_tree_entry_byname(peer, git_tree_entry_name(entry)) : NULL;
		const git_oid *child = git_tree_entry_id(entry),
			      *old = before ? git_tree_entry_id(before) : NULL;

		if (old && git_oid_equal(old, child))
			continue;
		if (git_tree_entry_type(entry) == GIT_OBJECT_TREE)
			end_tree(review, kind, child, old, depth + 1);
		else if (git_tree_entry_type(entry) == GIT_OBJECT_COMMIT)
			queue_commit(review, CHARGE_SUBMODULE_OBJECT, child);
		else
			end_blob(review, kind, child);
	}
}

static void end_commit(struct review *review, enum charge_kind kind, git_oid id)
{
	AUTO(git_commit_free) git_commit *commit = NULL, *parent = NULL;

	if (git_commit_lookup(&commit, repository_of(review, kind), &id) < 0 ||
	    (!end_object(review, kind, &id) && git_commit_time(commit) < review->oldest))
		return;
	git_commit_parent(&parent, commit, 0);
	end_tree(review, kind, git_commit_tree_id(commit), parent ? git_commit_tree_id(parent) : NULL, 0);
	for (unsigned i = 0; i < git_commit_parentcount(commit); i++)
		queue_commit(review, kind, git_commit_parent_id(commit, i));
}

static void queue_ref(struct review *review, const char *value)
{
	AUTO(git_object_free) git_object *tip = NULL, *commit = NULL;
	git_oid id = ref_oid(value);

	if (!ref_is_direct(value) ||
	    git_object_lookup(&tip, review->worktree->base->repository, &id, GIT_OBJECT_ANY) < 0)
		return;
	if (git_object_type(tip) == GIT_OBJECT_TAG)
		end_object(review, CHARGE_OBJECT, &id);
	if (git_object_peel(&commit, tip, GIT_OBJECT_COMMIT) == 0)
		queue_commit(review, CHARGE_OBJECT, git_object_id(commit));
}

/* Jobs move the branches of contexts, so two contexts could otherwise end each other's charges for ever. */
static int end_adopted(struct review *review, struct fault *fault)
{
	AUTO(refs_clear) struct refs refs = { .fd = review->worktree->base->git_fd };
	AUTO(json_decref) json_t *tips = json_object();
	const char *name;
	json_t *value;

	if (refs_list(&refs, "refs/heads/", tips, fault) < 0 ||
	    refs_list(&refs, "refs/tags/", tips, fault) < 0 ||
	    refs_list(&refs, "refs/remotes/", tips, fault) < 0)
		return fault_wrap(fault, "list the base's refs");
	json_object_foreach (tips, name, value)
		if (!text_after(name, "refs/heads/workfs/"))
			queue_ref(review, json_string_value(value));
	for (void *at = json_object_iter(review->commits); at && review->budget > 0;
	     at = json_object_iter_next(review->commits, at))
		end_commit(review, (enum charge_kind)json_integer_value(json_object_iter_value(at)),
			   ref_oid(json_object_iter_key(at)));
	return 0;
}

static bool base_has(const struct review *review, const struct charge *charge)
{
	AUTO(git_odb_free) git_odb *odb = NULL;
	struct lfs_pointer pointer = pointer_of(charge);
	git_oid id = id_of(charge);

	if (charge->kind == CHARGE_LFS)
		return lfs_has(review->worktree->base->git_fd, &pointer);
	return repository_of(review, charge->kind) &&
	       git_repository_odb(&odb, repository_of(review, charge->kind)) == 0 && git_odb_exists(odb, &id);
}

static bool copy_has(struct objects *objects, const struct charge *charge)
{
	struct lfs_pointer pointer = pointer_of(charge);
	git_oid id = id_of(charge);

	return charge->kind == CHARGE_LFS ? lfs_has(objects->git_fd, &pointer) : objects_has(objects, &id);
}

/* Marks the entries that one of the context's repositories has. Returns how many a nested one might. */
static size_t mark_shared(struct review *review, int git_fd, bool is_nested)
{
	AUTO(objects_clear) struct objects objects = OBJECTS_OF(git_fd);
	size_t left = 0;

	for (struct charge *charge = review->list; charge < review->list + review->count; charge++) {
		if (!charge->is_shared &&
		    charge->kind != (is_nested ? CHARGE_OBJECT : CHARGE_SUBMODULE_OBJECT))
			charge->is_shared = copy_has(&objects, charge);
		left += !charge->is_shared && charge->kind != CHARGE_OBJECT;
	}
	return left;
}

static void find_shared(struct review *review)
{
	const int roots[] = { review->worktree->private_fd, review->worktree->context->fd };
	size_t left = mark_shared(review, roots[0], false);
	struct fault ignored;

	for (size_t root = 0; root < COUNT_OF(roots) && left > 0 && review->has_submodules; root++) {
		AUTO(json_decref) json_t *paths = NULL;

		nested_find(roots[root], &paths, &ignored);
		for (size_t i = 0; i < json_array_size(paths) && left > 0; i++) {
			const char *path = json_string_value(json_array_get(paths, i));
			AUTO(close) int fd = open_beneath(roots[root], path, O_RDONLY | O_DIRECTORY, 0);

			if (fd >= 0)
				left = mark_shared(review, fd, true);
		}
	}
}

static void open_store(struct review *review)
{
	const struct base *base = review->worktree->base;
	char path[2 * PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s/" SUBMODULE_STORE_FORMAT, base->volume->path, base->git_dir,
		 review->worktree->context->id);
	git_repository_open_bare(&review->store, path);
}

/* An object is listed twice if a crash came between its entry and its delivery. */
static void take_list(struct review *review, const struct charge *list, size_t count)
{
	memcpy(review->list, list, count * sizeof(*list));
	qsort(review->list, count, sizeof(*list), compare_keys);
	for (size_t i = 0; i < count; i++) {
		struct charge charge = review->list[i];

		if (charge.kind < CHARGE_OBJECT || charge.kind > CHARGE_LFS ||
		    (review->count > 0 && compare_keys(&charge, &review->list[review->count - 1]) == 0))
			continue;
		charge.is_shared = false;
		review->has_lfs |= charge.kind == CHARGE_LFS;
		review->has_submodules |= charge.kind == CHARGE_SUBMODULE_OBJECT;
		review->list[review->count++] = charge;
	}
	if (review->has_submodules)
		open_store(review);
}

int review_run(struct charges *charges, struct fault *fault)
{
	AUTO(review_clear)
	struct review review = { .worktree = charges->worktree,
				 .oldest = charges->since - CLOCK_SKEW_SECONDS,
				 .budget = ENTRIES_MAX,
				 .commits = json_object(),
				 .trees = json_object() };
	AUTO(free) struct charge *old = NULL;
	ssize_t count = charges_read(charges, 0, ENTRIES_MAX, &old);
	size_t kept = 0;

	if (count < 0)
		return fault_set(fault, (int)count, "read the worktree's record \"" CHARGES_LIST "\"");
	review.list = calloc(count + 1, sizeof(*old));
	review.has_ended = calloc(count + 1, sizeof(bool));
	if (!review.list || !review.has_ended)
		return fault_set(fault, -ENOMEM, "count what the worktree has published");
	review_stamp(charges);
	take_list(&review, old, count);
	if (review.count > 0 && end_adopted(&review, fault) < 0)
		return fault->code;
	for (size_t i = 0; i < review.count; i++)
		if (!review.has_ended[i] && base_has(&review, &review.list[i]))
			review.list[kept++] = review.list[i];
	review.count = kept;
	find_shared(&review);
	if (charges_replace(charges, review.list, kept,
			    kept == (size_t)count && memcmp(old, review.list, kept * sizeof(*old)) == 0,
			    fault) < 0)
		return fault->code;
	return charges_save(charges, fault);
}

/* paths ends with NULL. */
static int64_t stamp_of(int dir_fd, const char *const *paths)
{
	uint64_t stamp = 0;

	for (; *paths; paths++) {
		struct stat status = { 0 };

		fstatat(dir_fd, *paths, &status, AT_SYMLINK_NOFOLLOW);
		stamp = (stamp * 31 + status.st_ino) * 31 + (uint64_t)status.st_mtim.tv_sec * 1000000007 +
			status.st_mtim.tv_nsec;
	}
	return (int64_t)(stamp % AMOUNT_MAX);
}

/* git gc rewrites packed-refs, whatever else it does. */
static int64_t private_stamp(const struct worktree *worktree)
{
	return stamp_of(worktree->private_fd, (const char *[]){ "packed-refs", "objects/pack", NULL });
}

static int64_t base_stamp(const struct worktree *worktree)
{
	return stamp_of(worktree->base->git_fd, (const char *[]){ "packed-refs", "refs/heads", "refs/tags",
								  "refs/remotes/origin", NULL });
}

void review_stamp(struct charges *charges)
{
	charges->private_stamp = private_stamp(charges->worktree);
	charges->base_stamp = base_stamp(charges->worktree);
}

bool review_is_due(const struct charges *charges, bool looks_at_base)
{
	AUTO(objects_clear) struct objects objects = OBJECTS_OF(charges->worktree->private_fd);
	AUTO(free) struct charge *witness = NULL;

	if (charges->is_behind || charges->count == 0)
		return charges->is_behind;
	if (looks_at_base && base_stamp(charges->worktree) != charges->base_stamp)
		return true;
	if (private_stamp(charges->worktree) != charges->private_stamp)
		return true;
	return charges->witness >= 0 &&
	       (charges_read(charges, charges->witness, 1, &witness) != 1 || !copy_has(&objects, witness));
}
