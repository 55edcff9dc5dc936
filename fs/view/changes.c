/*
 * Two partial trees of names: "before" holds paths known to have existed when the job began, and "now" paths
 * known to exist. A node's twin is the same file in the other tree. Whatever is in neither is taken to be
 * where it was, relative to its folder, so a rename moves one node however much lies beneath it.
 *
 * A job can nest folders without limit, so nothing here recurses.
 */
#include "fs/view/changes.h"

#include <limits.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/jsonx.h"
#include "base/list.h"
#include "base/path.h"

/* What a node costs besides its name: itself, its share of the buckets, and malloc's headers. */
#define NODE_BYTES (sizeof(struct node) + 48)
#define FIRST_BUCKETS 64

struct node {
	struct node *parent, *twin, *next_in_bucket;
	struct list children, sibling;
	char *name;
	bool written;
};

struct changes {
	struct node before, now;
	struct node **buckets; /* both trees' nodes, by parent and name */
	size_t bucket_count, node_count, bytes;
	bool lost; /* something went unlogged; no node is added from then on */
	bool overlapped;
};

enum kind {
	CREATED,
	MODIFIED,
	DELETED,
	KIND_COUNT,
};

struct findings {
	size_t counts[KIND_COUNT];
	const struct node *nodes[KIND_COUNT][CHANGES_LIST_LIMIT];
};

static struct node **bucket_of(const struct changes *changes, const struct node *parent, const char *name,
			       size_t size)
{
	return &changes->buckets[XXH64(name, size, (uintptr_t)parent) & (changes->bucket_count - 1)];
}

static struct node *node_find(const struct changes *changes, const struct node *parent, const char *name,
			      size_t size)
{
	struct node *node = *bucket_of(changes, parent, name, size);

	while (node && (node->parent != parent || strncmp(node->name, name, size) != 0 || node->name[size]))
		node = node->next_in_bucket;
	return node;
}

static void bucket_add(struct changes *changes, struct node *node)
{
	struct node **bucket = bucket_of(changes, node->parent, node->name, strlen(node->name));

	node->next_in_bucket = *bucket;
	*bucket = node;
}

/* Without memory for more buckets, the chains just get longer. */
static void buckets_grow(struct changes *changes)
{
	size_t old_count = changes->bucket_count;
	struct node **old = changes->buckets, **grown = calloc(2 * old_count, sizeof(void *));

	if (!grown)
		return;
	changes->buckets = grown;
	changes->bucket_count = 2 * old_count;
	for (size_t i = 0; i < old_count; i++) {
		for (struct node *node = old[i], *next; node; node = next) {
			next = node->next_in_bucket;
			bucket_add(changes, node);
		}
	}
	free(old);
}

static void node_link(struct changes *changes, struct node *node, struct node *parent)
{
	node->parent = parent;
	list_append(&parent->children, &node->sibling);
	bucket_add(changes, node);
}

static void node_unlink(struct changes *changes, struct node *node)
{
	struct node **link = bucket_of(changes, node->parent, node->name, strlen(node->name));

	while (*link != node)
		link = &(*link)->next_in_bucket;
	*link = node->next_in_bucket;
	list_remove(&node->sibling);
}

static struct node *node_add(struct changes *changes, struct node *parent, const char *name, size_t size)
{
	bool fits = !changes->lost && changes->bytes + NODE_BYTES + size <= CHANGES_MEMORY_LIMIT;
	struct node *node = fits ? calloc(1, sizeof(*node)) : NULL;

	if (node)
		node->name = strndup(name, size);
	if (!node || !node->name) {
		free(node);
		changes->lost = true;
		return NULL;
	}
	list_init(&node->children);
	changes->bytes += NODE_BYTES + size;
	if (++changes->node_count > changes->bucket_count)
		buckets_grow(changes);
	node_link(changes, node, parent);
	return node;
}

static struct node *node_first_child(const struct node *node)
{
	return LIST_FRONT(&node->children, struct node, sibling);
}

static void node_free_leaf(struct changes *changes, struct node *node)
{
	if (node->twin)
		node->twin->twin = NULL;
	node_unlink(changes, node);
	changes->bytes -= NODE_BYTES + strlen(node->name);
	changes->node_count--;
	free(node->name);
	free(node);
}

static void node_free_children(struct changes *changes, struct node *top)
{
	struct node *node = top;

	while (node != top || node_first_child(top)) {
		struct node *child = node_first_child(node), *parent = node->parent;

		if (!child)
			node_free_leaf(changes, node);
		node = child ? child : parent;
	}
}

static void node_free(struct changes *changes, struct node *node)
{
	node_free_children(changes, node);
	node_free_leaf(changes, node);
}

/* The file has the name that it had, in the folder that it was in, wherever that folder is now. */
static bool node_stayed(const struct node *node)
{
	return node->twin && node->parent->twin == node->twin->parent &&
	       strcmp(node->name, node->twin->name) == 0;
}

/* Forgets a node of "now", and the folders above it, for as long as they say nothing. */
static void node_prune(struct changes *changes, struct node *node)
{
	while (node && node->parent && !node->written && node_stayed(node) && !node_first_child(node) &&
	       !node_first_child(node->twin)) {
		struct node *parent = node->parent;

		node_free_leaf(changes, node->twin);
		node_free_leaf(changes, node);
		node = parent;
	}
}

/* The node for a name that exists. One that is met for the first time has been in its folder all along. */
static struct node *node_existing(struct changes *changes, struct node *parent, const char *name, size_t size)
{
	struct node *node = node_find(changes, parent, name, size);

	if (node)
		return node;
	node = node_add(changes, parent, name, size);
	if (!node || !parent->twin || node_find(changes, parent->twin, name, size))
		return node;
	node->twin = node_add(changes, parent->twin, name, size);
	if (!node->twin) {
		node_free_leaf(changes, node);
		return NULL;
	}
	node->twin->twin = node;
	return node;
}

/* The folder that holds path, in "now". *ret_name is the last component. */
static struct node *folder_of(struct changes *changes, const char *path, const char **ret_name)
{
	struct node *node = &changes->now;

	for (const char *slash; node && (slash = strchr(path, '/')); path = slash + 1)
		node = node_existing(changes, node, path, slash - path);
	*ret_name = path;
	return node;
}

static struct node *node_at(struct changes *changes, const char *path)
{
	const char *name;
	struct node *folder = folder_of(changes, path, &name);

	return folder ? node_existing(changes, folder, name, strlen(name)) : NULL;
}

/* Empties the place at path, and returns its folder. occupied: something was there, logged or not. */
static struct node *place_clear(struct changes *changes, const char *path, bool occupied,
				const char **ret_name)
{
	struct node *folder = folder_of(changes, path, ret_name), *node;
	size_t size = strlen(*ret_name);

	if (!folder)
		return NULL;
	node = occupied ? node_existing(changes, folder, *ret_name, size)
			: node_find(changes, folder, *ret_name, size);
	if (node)
		node_free(changes, node);
	return folder;
}

static void place_fill(struct changes *changes, const char *path, bool occupied)
{
	const char *name;
	struct node *folder = place_clear(changes, path, occupied, &name);

	if (folder)
		node_add(changes, folder, name, strlen(name));
}

static bool path_is_logged(const char *path)
{
	return path[0] && strcmp(path, ".") != 0 && !path_beneath(path, ".scratch") &&
	       !path_beneath(path, ".home");
}

/* No rename between such paths changes anything. */
static bool paths_nest(const char *one, const char *other)
{
	return path_beneath(one, other) || path_beneath(other, one);
}

struct changes *changes_new(void)
{
	struct changes *changes = calloc(1, sizeof(*changes));

	if (!changes)
		return NULL;
	changes->bucket_count = FIRST_BUCKETS;
	changes->buckets = calloc(FIRST_BUCKETS, sizeof(void *));
	if (!changes->buckets) {
		free(changes);
		return NULL;
	}
	list_init(&changes->before.children);
	list_init(&changes->now.children);
	changes->before.twin = &changes->now;
	changes->now.twin = &changes->before;
	return changes;
}

void changes_free(struct changes *changes)
{
	if (!changes)
		return;
	node_free_children(changes, &changes->now);
	node_free_children(changes, &changes->before);
	free(changes->buckets);
	free(changes);
}

void changes_created(struct changes *changes, const char *path)
{
	if (path_is_logged(path))
		place_fill(changes, path, false);
}

void changes_modified(struct changes *changes, const char *path)
{
	struct node *node = path_is_logged(path) ? node_at(changes, path) : NULL;

	if (node)
		node->written = true;
}

void changes_deleted(struct changes *changes, const char *path)
{
	const char *name;

	if (path_is_logged(path))
		node_prune(changes, place_clear(changes, path, true, &name));
}

/* Returns false, and leaves the node where it is, if there is no memory for its new name. */
static bool node_move(struct changes *changes, struct node *node, struct node *folder, const char *name)
{
	size_t bytes = changes->bytes - strlen(node->name) + strlen(name);
	char *copy = bytes <= CHANGES_MEMORY_LIMIT ? strdup(name) : NULL;

	if (!copy) {
		changes->lost = true;
		return false;
	}
	node_unlink(changes, node);
	free(node->name);
	node->name = copy;
	changes->bytes = bytes;
	node_link(changes, node, folder);
	return true;
}

void changes_renamed(struct changes *changes, const char *from, const char *to, bool replaced)
{
	struct node *node, *old_folder, *folder;
	const char *name;

	if (paths_nest(from, to))
		return;
	if (!path_is_logged(to)) {
		changes_deleted(changes, from);
		return;
	}
	node = path_is_logged(from) ? node_at(changes, from) : NULL;
	if (!node) {
		place_fill(changes, to, replaced);
		return;
	}
	old_folder = node->parent;
	folder = place_clear(changes, to, replaced, &name);
	if (!folder || !node_move(changes, node, folder, name)) {
		node_free(changes, node);
		return;
	}
	/* In this order, neither can free the other: a folder is kept while node is beneath it. */
	node_prune(changes, old_folder);
	node_prune(changes, node);
}

void changes_exchanged(struct changes *changes, const char *one, const char *other)
{
	struct node *left, *right, *left_folder;
	char *left_name;

	if (paths_nest(one, other))
		return;
	left = path_is_logged(one) ? node_at(changes, one) : NULL;
	right = path_is_logged(other) ? node_at(changes, other) : NULL;
	if (!left || !right) {
		if (left || right)
			place_fill(changes, left ? one : other, true);
		return;
	}
	left_folder = left->parent;
	left_name = left->name;
	node_unlink(changes, left);
	node_unlink(changes, right);
	left->name = right->name;
	right->name = left_name;
	node_link(changes, left, right->parent);
	node_link(changes, right, left_folder);
	node_prune(changes, left);
	node_prune(changes, right);
}

void changes_overlapped(struct changes *changes)
{
	changes->overlapped = true;
}

static void findings_add(struct findings *findings, enum kind kind, const struct node *node)
{
	if (findings->counts[kind] < CHANGES_LIST_LIMIT)
		findings->nodes[kind][findings->counts[kind]] = node;
	findings->counts[kind]++;
}

static void judge_now(struct findings *findings, const struct node *now, const struct node *before)
{
	if (!before) {
		if (now->written || !node_stayed(now))
			findings_add(findings, CREATED, now);
	} else if (now->written || (now->twin != before && !(node_stayed(now) && node_stayed(before)))) {
		findings_add(findings, MODIFIED, now);
	}
}

static void judge_before(struct findings *findings, const struct node *before, const struct node *now)
{
	if (!now && !node_stayed(before))
		findings_add(findings, DELETED, before);
}

/* Shows judge each node beneath root, folders first, with the other tree's node at the same path or NULL. */
static void tree_judge(const struct changes *changes, const struct node *root, struct findings *findings,
		       void (*judge)(struct findings *, const struct node *, const struct node *))
{
	const struct node *folder = root, *node = node_first_child(root);
	const struct node *peer = root->twin; /* at folder's path, less its last "unmatched" components */
	size_t unmatched = 0;

	while (node || folder != root) {
		if (node) {
			const struct node *match =
				unmatched ? NULL : node_find(changes, peer, node->name, strlen(node->name));

			judge(findings, node, match);
			unmatched += !match;
			peer = match ? match : peer;
			folder = node;
			node = node_first_child(folder);
			continue;
		}
		if (unmatched)
			unmatched--;
		else
			peer = peer->parent;
		node = list_member(&folder->parent->children, folder->sibling.next,
				   offsetof(struct node, sibling));
		folder = folder->parent;
	}
}

/* A malloc'd path, or NULL for one of PATH_MAX bytes or more. */
static char *node_path(const struct node *node)
{
	char path[PATH_MAX];
	size_t start = sizeof(path);

	for (char after = 0; node->parent; node = node->parent, after = '/') {
		size_t size = strlen(node->name);

		if (size >= start)
			return NULL;
		start -= size + 1;
		*(char *)mempcpy(path + start, node->name, size) = after;
	}
	return strndup(path + start, sizeof(path) - start);
}

static int path_compare(const void *left, const void *right)
{
	return strcmp(*(char *const *)left, *(char *const *)right);
}

static json_t *nodes_to_json(const struct node *const *nodes, size_t count)
{
	char *paths[CHANGES_LIST_LIMIT];
	json_t *list = json_array();
	size_t used = 0;

	for (size_t i = 0; i < count; i++) {
		paths[used] = node_path(nodes[i]);
		used += paths[used] != NULL;
	}
	qsort(paths, used, sizeof(paths[0]), path_compare);
	for (size_t i = 0; i < used; i++) {
		json_array_append_new(list, jsonx_string(paths[i]));
		free(paths[i]);
	}
	return list;
}

json_t *changes_to_json(const struct changes *changes)
{
	AUTO(free) struct findings *findings = calloc(1, sizeof(*findings));
	size_t shares[KIND_COUNT] = { 0 }, left = CHANGES_LIST_LIMIT;
	json_t *lists[KIND_COUNT];
	bool truncated = false;

	if (!findings)
		return NULL;
	tree_judge(changes, &changes->now, findings, judge_now);
	tree_judge(changes, &changes->before, findings, judge_before);
	/* Dealt in turn, so that a flood of one kind does not hide the few of another. */
	for (size_t turn = 0; left > 0 && turn < (size_t)KIND_COUNT * CHANGES_LIST_LIMIT; turn++) {
		if (shares[turn % KIND_COUNT] < findings->counts[turn % KIND_COUNT]) {
			shares[turn % KIND_COUNT]++;
			left--;
		}
	}
	for (size_t kind = 0; kind < KIND_COUNT; kind++) {
		lists[kind] = nodes_to_json(findings->nodes[kind], shares[kind]);
		truncated |= json_array_size(lists[kind]) < findings->counts[kind];
	}
	return json_pack("{s:o, s:o, s:o, s:{s:I, s:I, s:I}, s:b, s:b, s:b}", "created", lists[CREATED],
			 "modified", lists[MODIFIED], "deleted", lists[DELETED], "counts", "created",
			 (json_int_t)findings->counts[CREATED], "modified",
			 (json_int_t)findings->counts[MODIFIED], "deleted",
			 (json_int_t)findings->counts[DELETED], "truncated", truncated, "exact",
			 !changes->lost, "overlapped", changes->overlapped);
}
