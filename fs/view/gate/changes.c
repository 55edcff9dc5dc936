/*
 * Two partial trees of names: "before" holds paths known to have existed when the job began, and "now" paths
 * known to exist. An entry's twin is the same file in the other tree. Whatever is in neither is taken to be
 * where it was, relative to its folder, so a rename moves one entry however much lies beneath it.
 *
 * A job can nest folders without limit, so nothing here recurses.
 */
#include "fs/view/gate/changes.h"

#include <limits.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/jsonx.h"
#include "base/list.h"
#include "base/path.h"
#include "base/table.h"

/* What an entry costs besides its name: itself, its share of the buckets, and malloc's headers. */
#define ENTRY_BYTES (sizeof(struct entry) + 48)

struct entry {
	struct table_item item;
	struct entry *parent, *twin;
	struct list children, sibling;
	char *name;
	bool written;
};

struct changes {
	struct entry before, now;
	struct table entries; /* both trees' entries, by parent and name */
	size_t bytes;
	bool lost; /* something went unlogged; no entry is added from then on */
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
	const struct entry *entries[KIND_COUNT][CHANGES_LIST_LIMIT];
};

static uint64_t entry_hash(const struct entry *parent, const char *name, size_t size)
{
	return XXH64(name, size, (uintptr_t)parent);
}

static struct entry *entry_find(const struct changes *changes, const struct entry *parent, const char *name,
				size_t size)
{
	uint64_t hash = entry_hash(parent, name, size);

	TABLE_EACH (entry, &changes->entries, hash, struct entry, item)
		if (entry->parent == parent && strncmp(entry->name, name, size) == 0 && !entry->name[size])
			return entry;
	return NULL;
}

static void entry_link(struct changes *changes, struct entry *entry, struct entry *parent)
{
	entry->parent = parent;
	list_append(&parent->children, &entry->sibling);
	table_add(&changes->entries, &entry->item, entry_hash(parent, entry->name, strlen(entry->name)));
}

static void entry_unlink(struct changes *changes, struct entry *entry)
{
	table_remove(&changes->entries, &entry->item);
	list_remove(&entry->sibling);
}

static struct entry *entry_add(struct changes *changes, struct entry *parent, const char *name, size_t size)
{
	bool fits = !changes->lost && changes->bytes + ENTRY_BYTES + size <= CHANGES_MEMORY_LIMIT;
	struct entry *entry = fits ? calloc(1, sizeof(*entry)) : NULL;

	if (entry)
		entry->name = strndup(name, size);
	if (!entry || !entry->name) {
		free(entry);
		changes->lost = true;
		return NULL;
	}
	list_init(&entry->children);
	changes->bytes += ENTRY_BYTES + size;
	entry_link(changes, entry, parent);
	return entry;
}

static struct entry *entry_first_child(const struct entry *entry)
{
	return LIST_FRONT(&entry->children, struct entry, sibling);
}

static void entry_free_leaf(struct changes *changes, struct entry *entry)
{
	if (entry->twin)
		entry->twin->twin = NULL;
	entry_unlink(changes, entry);
	changes->bytes -= ENTRY_BYTES + strlen(entry->name);
	free(entry->name);
	free(entry);
}

static void entry_free_children(struct changes *changes, struct entry *top)
{
	struct entry *entry = top;

	while (entry != top || entry_first_child(top)) {
		struct entry *child = entry_first_child(entry), *parent = entry->parent;

		if (!child)
			entry_free_leaf(changes, entry);
		entry = child ? child : parent;
	}
}

static void entry_free(struct changes *changes, struct entry *entry)
{
	entry_free_children(changes, entry);
	entry_free_leaf(changes, entry);
}

/* The file has the name that it had, in the folder that it was in, wherever that folder is now. */
static bool entry_stayed(const struct entry *entry)
{
	return entry->twin && entry->parent->twin == entry->twin->parent &&
	       strcmp(entry->name, entry->twin->name) == 0;
}

/* Forgets an entry of "now", and the folders above it, for as long as they say nothing. */
static void entry_prune(struct changes *changes, struct entry *entry)
{
	while (entry && entry->parent && !entry->written && entry_stayed(entry) &&
	       !entry_first_child(entry) && !entry_first_child(entry->twin)) {
		struct entry *parent = entry->parent;

		entry_free_leaf(changes, entry->twin);
		entry_free_leaf(changes, entry);
		entry = parent;
	}
}

/* The entry for a name that exists. One that is met for the first time has been in its folder all along. */
static struct entry *entry_existing(struct changes *changes, struct entry *parent, const char *name,
				    size_t size)
{
	struct entry *entry = entry_find(changes, parent, name, size);

	if (entry)
		return entry;
	entry = entry_add(changes, parent, name, size);
	if (!entry || !parent->twin || entry_find(changes, parent->twin, name, size))
		return entry;
	entry->twin = entry_add(changes, parent->twin, name, size);
	if (!entry->twin) {
		entry_free_leaf(changes, entry);
		return NULL;
	}
	entry->twin->twin = entry;
	return entry;
}

/* The folder that holds path, in "now". *ret_name is the last component. */
static struct entry *folder_of(struct changes *changes, const char *path, const char **ret_name)
{
	struct entry *entry = &changes->now;

	for (const char *slash; entry && (slash = strchr(path, '/')); path = slash + 1)
		entry = entry_existing(changes, entry, path, slash - path);
	*ret_name = path;
	return entry;
}

static struct entry *entry_at(struct changes *changes, const char *path)
{
	const char *name;
	struct entry *folder = folder_of(changes, path, &name);

	return folder ? entry_existing(changes, folder, name, strlen(name)) : NULL;
}

/* Empties the place at path, and returns its folder. occupied: something was there, logged or not. */
static struct entry *place_clear(struct changes *changes, const char *path, bool occupied,
				 const char **ret_name)
{
	struct entry *folder = folder_of(changes, path, ret_name), *entry;
	size_t size = strlen(*ret_name);

	if (!folder)
		return NULL;
	entry = occupied ? entry_existing(changes, folder, *ret_name, size)
			 : entry_find(changes, folder, *ret_name, size);
	if (entry)
		entry_free(changes, entry);
	return folder;
}

static void place_fill(struct changes *changes, const char *path, bool occupied)
{
	const char *name;
	struct entry *folder = place_clear(changes, path, occupied, &name);

	if (folder)
		entry_add(changes, folder, name, strlen(name));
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
	entry_free_children(changes, &changes->now);
	entry_free_children(changes, &changes->before);
	table_clear(&changes->entries);
	free(changes);
}

void changes_created(struct changes *changes, const char *path)
{
	if (path_is_logged(path))
		place_fill(changes, path, false);
}

void changes_modified(struct changes *changes, const char *path)
{
	struct entry *entry = path_is_logged(path) ? entry_at(changes, path) : NULL;

	if (entry)
		entry->written = true;
}

void changes_deleted(struct changes *changes, const char *path)
{
	const char *name;

	if (path_is_logged(path))
		entry_prune(changes, place_clear(changes, path, true, &name));
}

/* Returns false, and leaves the entry where it is, if there is no memory for its new name. */
static bool entry_move(struct changes *changes, struct entry *entry, struct entry *folder, const char *name)
{
	size_t bytes = changes->bytes - strlen(entry->name) + strlen(name);
	char *copy = bytes <= CHANGES_MEMORY_LIMIT ? strdup(name) : NULL;

	if (!copy) {
		changes->lost = true;
		return false;
	}
	entry_unlink(changes, entry);
	free(entry->name);
	entry->name = copy;
	changes->bytes = bytes;
	entry_link(changes, entry, folder);
	return true;
}

void changes_renamed(struct changes *changes, const char *from, const char *to, bool replaced)
{
	struct entry *entry, *old_folder, *folder;
	const char *name;

	if (paths_nest(from, to))
		return;
	if (!path_is_logged(to)) {
		changes_deleted(changes, from);
		return;
	}
	entry = path_is_logged(from) ? entry_at(changes, from) : NULL;
	if (!entry) {
		place_fill(changes, to, replaced);
		return;
	}
	old_folder = entry->parent;
	folder = place_clear(changes, to, replaced, &name);
	if (!folder || !entry_move(changes, entry, folder, name)) {
		entry_free(changes, entry);
		return;
	}
	/* In this order, neither can free the other: a folder is kept while entry is beneath it. */
	entry_prune(changes, old_folder);
	entry_prune(changes, entry);
}

void changes_exchanged(struct changes *changes, const char *one, const char *other)
{
	struct entry *left, *right, *left_folder;
	char *left_name;

	if (paths_nest(one, other))
		return;
	left = path_is_logged(one) ? entry_at(changes, one) : NULL;
	right = path_is_logged(other) ? entry_at(changes, other) : NULL;
	if (!left || !right) {
		if (left || right)
			place_fill(changes, left ? one : other, true);
		return;
	}
	left_folder = left->parent;
	left_name = left->name;
	entry_unlink(changes, left);
	entry_unlink(changes, right);
	left->name = right->name;
	right->name = left_name;
	entry_link(changes, left, right->parent);
	entry_link(changes, right, left_folder);
	entry_prune(changes, left);
	entry_prune(changes, right);
}

void changes_overlapped(struct changes *changes)
{
	changes->overlapped = true;
}

static void findings_add(struct findings *findings, enum kind kind, const struct entry *entry)
{
	if (findings->counts[kind] < CHANGES_LIST_LIMIT)
		findings->entries[kind][findings->counts[kind]] = entry;
	findings->counts[kind]++;
}

static void judge_now(struct findings *findings, const struct entry *now, const struct entry *before)
{
	if (!before) {
		if (now->written || !entry_stayed(now))
			findings_add(findings, CREATED, now);
	} else if (now->written || (now->twin != before && !(entry_stayed(now) && entry_stayed(before)))) {
		findings_add(findings, MODIFIED, now);
	}
}

static void judge_before(struct findings *findings, const struct entry *before, const struct entry *now)
{
	if (!now && !entry_stayed(before))
		findings_add(findings, DELETED, before);
}

/* Shows judge each entry beneath root, folders first, with the other tree's entry at the same path or NULL.
 */
static void tree_judge(const struct changes *changes, const struct entry *root, struct findings *findings,
		       void (*judge)(struct findings *, const struct entry *, const struct entry *))
{
	const struct entry *folder = root, *entry = entry_first_child(root);
	const struct entry *peer = root->twin; /* at folder's path, less its last "unmatched" components */
	size_t unmatched = 0;

	while (entry || folder != root) {
		if (entry) {
			const struct entry *match =
				unmatched ? NULL
					  : entry_find(changes, peer, entry->name, strlen(entry->name));

			judge(findings, entry, match);
			unmatched += !match;
			peer = match ? match : peer;
			folder = entry;
			entry = entry_first_child(folder);
			continue;
		}
		if (unmatched)
			unmatched--;
		else
			peer = peer->parent;
		entry = list_member(&folder->parent->children, folder->sibling.next,
				    offsetof(struct entry, sibling));
		folder = folder->parent;
	}
}

/* A malloc'd path, or NULL for one of PATH_MAX bytes or more. */
static char *entry_path(const struct entry *entry)
{
	char path[PATH_MAX];
	size_t start = sizeof(path);

	for (char after = 0; entry->parent; entry = entry->parent, after = '/') {
		size_t size = strlen(entry->name);

		if (size >= start)
			return NULL;
		start -= size + 1;
		*(char *)mempcpy(path + start, entry->name, size) = after;
	}
	return strndup(path + start, sizeof(path) - start);
}

static int path_compare(const void *left, const void *right)
{
	return strcmp(*(char *const *)left, *(char *const *)right);
}

static json_t *entries_to_json(const struct entry *const *entries, size_t count)
{
	char *paths[CHANGES_LIST_LIMIT];
	json_t *list = json_array();
	size_t used = 0;

	for (size_t i = 0; i < count; i++) {
		paths[used] = entry_path(entries[i]);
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
		lists[kind] = entries_to_json(findings->entries[kind], shares[kind]);
		truncated |= json_array_size(lists[kind]) < findings->counts[kind];
	}
	return json_pack("{s:o, s:o, s:o, s:{s:I, s:I, s:I}, s:b, s:b, s:b}", "created", lists[CREATED],
			 "modified", lists[MODIFIED], "deleted", lists[DELETED], "counts", "created",
			 (json_int_t)findings->counts[CREATED], "modified",
			 (json_int_t)findings->counts[MODIFIED], "deleted",
			 (json_int_t)findings->counts[DELETED], "truncated", truncated, "exact",
			 !changes->lost, "overlapped", changes->overlapped);
}
