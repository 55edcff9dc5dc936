#include "fs/view/inodes/inode.h"

#include <assert.h>
#include <string.h>
#include <sys/stat.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/guard.h"
#include "fs/view/inodes/fd-cache.h"

#define ROOT_ID 1

struct link {
	struct table_item item;
	struct inode *dir; /* a reference */
	struct inode *inode;
	struct link *next; /* the inode's other names */
	char name[];
};

struct inodes {
	pthread_mutex_t lock;
	struct table by_identity, by_name, by_key;
	atomic_size_t watch_count;
	atomic_bool has_unguarded, has_lost_guard;
	struct list marked, lasting;
	struct list unused; /* inodes that inodes_unlock frees, linked through their marks */
	struct fd_cache *fds;
	struct inode root;
};

bool identity_equal(const struct identity *one, const struct identity *other)
{
	return one->ino == other->ino && one->dev == other->dev && one->type == other->type &&
	       (one->birth == other->birth || !one->birth || !other->birth);
}

uint64_t name_hash(const struct inode *dir, const char *name)
{
	return XXH64(name, strlen(name), (uintptr_t)dir);
}

struct inodes *inodes_new(struct fd_cache *fds)
{
	struct inodes *inodes = calloc(1, sizeof(*inodes));

	if (!inodes)
		return NULL;
	pthread_mutex_init(&inodes->lock, NULL);
	list_init(&inodes->marked);
	list_init(&inodes->lasting);
	list_init(&inodes->unused);
	inodes->fds = fds;
	inodes->root.identity = (struct identity){ .ino = ROOT_ID, .type = S_IFDIR };
	inodes->root.place = place_root(NULL);
	inodes->root.refs = 1;
	return inodes;
}

uint64_t inodes_id(struct inodes *inodes, const struct inode *inode)
{
	return inode == &inodes->root ? ROOT_ID : (uintptr_t)inode;
}

struct inode *inodes_get(struct inodes *inodes, uint64_t id)
{
	return id == ROOT_ID ? &inodes->root
			     : (struct inode *)(uintptr_t)id; // NOLINT(performance-no-int-to-ptr)
}

static void inode_mark(struct inodes *inodes, struct inode *inode)
{
	if (inode->is_lasting)
		list_remove(&inode->marked);
	inode->is_lasting = false;
	if (list_is_empty(&inode->marked))
		list_append(&inodes->marked, &inode->marked);
}

static void inode_check_unused(struct inodes *inodes, struct inode *inode)
{
	if (inode->refs || inode->lookups)
		return;
	list_remove(&inode->marked);
	inode->is_lasting = false;
	list_append(&inodes->unused, &inode->marked);
}

static struct link *link_find(struct inodes *inodes, const struct inode *dir, const char *name)
{
	uint64_t hash = name_hash(dir, name);

	TABLE_EACH (link, &inodes->by_name, hash, struct link, item)
		if (link->dir == dir && strcmp(link->name, name) == 0)
			return link;
	return NULL;
}

/* Returns the inode that had the name. NULL gives NULL. */
static struct inode *link_cut(struct inodes *inodes, struct link *link)
{
	struct inode *inode;
	struct link **at;

	if (!link)
		return NULL;
	inode = link->inode;
	for (at = &inode->links; *at != link;)
		at = &(*at)->next;
	*at = link->next;
	table_remove(&inodes->by_name, &link->item);
	link->dir->new_epoch = 0;
	link->dir->refs--;
	inode_check_unused(inodes, link->dir);
	free(link);
	return inode;
}

/* The name must be free. A folder loses the name that it had. */
static bool link_add(struct inodes *inodes, struct inode *dir, const char *name, struct inode *inode)
{
	size_t size = strlen(name) + 1;
	struct link *link = malloc(sizeof(*link) + size);

	if (!link)
		return false;
	dir->refs++;
	if (S_ISDIR(inode->identity.type))
		link_cut(inodes, inode->links);
	*link = (struct link){ .dir = dir, .inode = inode, .next = inode->links };
	memcpy(link->name, name, size);
	inode->links = link;
	table_add(&inodes->by_name, &link->item, name_hash(dir, name));
	return true;
}

/* Frees what is unused. Closing a descriptor can wait for the volume, so that happens after unlocking. */
static void inodes_unlock(struct inodes *inodes)
{
	struct list dead;

	list_init(&dead);
	while (!list_is_empty(&inodes->unused)) {
		struct inode *inode = CONTAINER_OF(inodes->unused.next, struct inode, marked);

		list_remove(&inode->marked);
		list_append(&dead, &inode->marked);
		table_remove(&inodes->by_identity, &inode->item);
		if (inode->by_key.hash)
			table_remove(&inodes->by_key, &inode->by_key);
		if (inode->is_watched && inode->retired)
			inodes->watch_count--;
		while (inode->links)
			link_cut(inodes, inode->links);
	}
	pthread_mutex_unlock(&inodes->lock);
	LIST_EACH (inode, &dead, struct inode, marked) {
		fd_cache_drop(inodes->fds, inode);
		free(inode);
	}
}

void inodes_free(struct inodes *inodes)
{
	pthread_mutex_lock(&inodes->lock);
	for (size_t i = 0; i <= inodes->by_identity.mask; i++) {
		for (struct table_item *item = table_chain(&inodes->by_identity, i); item;
		     item = item->next) {
			CONTAINER_OF(item, struct inode, item)->lookups = 0;
			inode_check_unused(inodes, CONTAINER_OF(item, struct inode, item));
		}
	}
	inodes_unlock(inodes);
	table_clear(&inodes->by_identity);
	table_clear(&inodes->by_name);
	table_clear(&inodes->by_key);
	free(inodes);
}

/* Renames made outside the view can turn what we know of the tree upside down. */
static bool would_cycle(const struct inode *dir, const struct inode *inode)
{
	if (!S_ISDIR(inode->identity.type) || (inode->links && inode->links->dir == dir))
		return false;
	while (dir != inode && dir->links)
		dir = dir->links->dir;
	return dir == inode;
}

static bool place_fits(const struct inode *inode, const struct place *place)
{
	return inode->place.zone == place->zone && !place->hidden &&
	       (!S_ISDIR(inode->identity.type) || inode->place.map == place->map);
}

/* Notices of our own changes are ignored, so neither of two inodes for one file can rely on its watch. */
static void twins_find(struct inodes *inodes, struct inode *inode, uint64_t hash)
{
	TABLE_EACH (other, &inodes->by_identity, hash, struct inode, item) {
		if (!identity_equal(&other->identity, &inode->identity) ||
		    (other->retired && !other->links && !other->refs))
			continue;
		inode->has_twin = true;
		other->is_watched = false;
		if (atomic_exchange(&other->has_twin, true))
			continue;
		if (other->refs || other->lookups)
			inode_mark(inodes, other);
		inodes->has_lost_guard = true;
		if (S_ISDIR(other->identity.type))
			inodes->has_unguarded = true;
	}
}

static struct inode *inode_obtain(struct inodes *inodes, const struct inode *dir, const struct place *place,
				  const struct identity *identity)
{
	uint64_t hash = file_hash(identity->dev, identity->ino);
	struct inode *inode;

	TABLE_EACH (known, &inodes->by_identity, hash, struct inode, item) {
		if (known->retired || !identity_equal(&known->identity, identity) ||
		    !place_fits(known, place))
			continue;
		if (!would_cycle(dir, known))
			return known;
		known->retired = true;
	}
	inode = calloc(1, sizeof(*inode));
	if (!inode)
		return NULL;
	inode->identity = *identity;
	inode->place = *place;
	inode->is_staged = dir->is_staged;
	list_init(&inode->handles);
	twins_find(inodes, inode, hash);
	table_add(&inodes->by_identity, &inode->item, hash);
	return inode;
}

struct inode *inodes_remember(struct inodes *inodes, struct inode *dir, const char *name,
			      const struct place *place, const struct identity *identity)
{
	struct inode *inode;
	struct link *link;

	pthread_mutex_lock(&inodes->lock);
	inode = inode_obtain(inodes, dir, place, identity);
	link = link_find(inodes, dir, name);
	if (inode && (!link || link->inode != inode)) {
		link_cut(inodes, link);
		inode->logged = 0;
		if (!link_add(inodes, dir, name, inode)) {
			inode_check_unused(inodes, inode);
			inode = NULL;
		}
	}
	if (inode) {
		/* Differs only after a rename made outside the view, to or from a routed path. */
		if (inode->place.route != place->route)
			inode->place.route = place->route;
		inode->lookups++;
	}
	inodes_unlock(inodes);
	return inode;
}

void inodes_forget(struct inodes *inodes, struct inode *inode, uint64_t lookups)
{
	pthread_mutex_lock(&inodes->lock);
	inode->lookups -= lookups < inode->lookups ? lookups : inode->lookups;
	inode_check_unused(inodes, inode);
	inodes_unlock(inodes);
}

void inodes_hold(struct inodes *inodes, struct inode *inode)
{
	GUARD(&inodes->lock);
	inode->refs++;
}

void inodes_put(struct inodes *inodes, struct inode *inode)
{
	pthread_mutex_lock(&inodes->lock);
	assert(inode->refs > 0);
	inode->refs--;
	inode_check_unused(inodes, inode);
	inodes_unlock(inodes);
}

struct inode *inodes_find(struct inodes *inodes, const struct inode *dir, const char *name)
{
	GUARD(&inodes->lock);
	struct link *link = link_find(inodes, dir, name);

	if (!link)
		return NULL;
	link->inode->refs++;
	return link->inode;
}

struct inode *inodes_find_file(struct inodes *inodes, const struct identity *identity)
{
	GUARD(&inodes->lock);

	TABLE_EACH (inode, &inodes->by_identity, file_hash(identity->dev, identity->ino), struct inode,
		    item) {
		if (!inode->retired && identity_equal(&inode->identity, identity)) {
			inode->refs++;
			return inode;
		}
	}
	return NULL;
}

/* The file is new, so any other inode with its number is that of a removed one. */
void inodes_reidentify(struct inodes *inodes, struct inode *inode, const struct identity *identity)
{
	uint64_t hash = file_hash(identity->dev, identity->ino);
	GUARD(&inodes->lock);

	TABLE_EACH (other, &inodes->by_identity, hash, struct inode, item)
		other->retired |= identity_equal(&other->identity, identity);
	table_remove(&inodes->by_identity, &inode->item);
	inode->identity.dev = identity->dev;
	inode->identity.ino = identity->ino;
	inode->identity.birth = identity->birth;
	table_add(&inodes->by_identity, &inode->item, hash);
}

const struct inode *inodes_peek(struct inodes *inodes, const struct inode *dir, const char *name)
{
	GUARD(&inodes->lock);
	const struct link *link = link_find(inodes, dir, name);

	return link ? link->inode : NULL;
}

void inodes_unlink(struct inodes *inodes, struct inode *dir, const char *name, bool was_last)
{
	struct inode *inode;

	pthread_mutex_lock(&inodes->lock);
	inode = link_cut(inodes, link_find(inodes, dir, name));
	if (inode && was_last)
		inode->retired = true;
	inodes_unlock(inodes);
}

bool inodes_retire(struct inodes *inodes, struct inode *inode)
{
	GUARD(&inodes->lock);
	bool was_retired = inode->retired;

	inode->retired = true;
	return !was_retired;
}

/* Without its new name the inode is stale, and the kernel looks it up again. */
static void inode_arrive(struct inodes *inodes, struct inode *dir, const char *name, struct inode *inode)
{
	dir->new_epoch = 0;
	if (inode && !would_cycle(dir, inode) && link_add(inodes, dir, name, inode) && !dir->is_watched) {
		inode_mark(inodes, inode);
		inodes->has_lost_guard = true;
	}
}

void inodes_rename(struct inodes *inodes, struct inode *dir, const char *name, struct inode *to_dir,
		   const char *to_name, bool exchange)
{
	struct inode *moved, *other;

	pthread_mutex_lock(&inodes->lock);
	moved = link_cut(inodes, link_find(inodes, dir, name));
	other = link_cut(inodes, link_find(inodes, to_dir, to_name));
	inode_arrive(inodes, to_dir, to_name, moved);
	if (exchange)
		inode_arrive(inodes, dir, name, other);
	inodes_unlock(inodes);
}

static void name_copy(const struct link *link, struct inode_name *ret)
{
	link->dir->refs++;
	ret->dir = link->dir;
	memcpy(ret->text, link->name, strlen(link->name) + 1);
}

bool inodes_name(struct inodes *inodes, const struct inode *inode, size_t index, struct inode_name *ret)
{
	GUARD(&inodes->lock);
	const struct link *link = inode->links;

	for (; link && index; index--)
		link = link->next;
	if (!link)
		return false;
	name_copy(link, ret);
	return true;
}

int inodes_names(struct inodes *inodes, const struct inode *inode, struct inode_name **ret)
{
	GUARD(&inodes->lock);
	struct inode_name *next;
	int count = 0;

	for (const struct link *link = inode->links; link; link = link->next)
		count++;
	next = *ret = malloc(count * sizeof(*next) + 1);
	if (!next)
		return -ENOMEM;
	for (const struct link *link = inode->links; link; link = link->next)
		name_copy(link, next++);
	return count;
}

size_t inodes_depth(struct inodes *inodes, const struct inode *dir)
{
	GUARD(&inodes->lock);
	size_t depth = 0;

	for (; dir->links; dir = dir->links->dir)
		depth++;
	return depth;
}

int inodes_path(struct inodes *inodes, const struct inode *dir, const char *name, char **ret)
{
	GUARD(&inodes->lock);
	size_t size = strlen(name) + 1, start = 0;
	const struct inode *top = dir;
	char *path;

	for (; top->links; top = top->links->dir)
		start += strlen(top->links->name) + 1;
	if (top != &inodes->root)
		return -ENOENT;
	path = malloc(start + size);
	if (!path)
		return -ENOMEM;
	memcpy(path + start, name, size);
	for (; dir->links; dir = dir->links->dir) {
		size = strlen(dir->links->name);
		path[--start] = '/';
		start -= size;
		memcpy(path + start, dir->links->name, size);
	}
	*ret = path;
	return 0;
}

void inodes_mark(struct inodes *inodes, struct inode *inode)
{
	GUARD(&inodes->lock);
	inode_mark(inodes, inode);
}

void inodes_mark_lasting(struct inodes *inodes, struct inode *inode)
{
	GUARD(&inodes->lock);

	if (inode->has_twin || inode->is_exposed || inode->place.read_only) {
		inode_mark(inodes, inode);
	} else if (list_is_empty(&inode->marked)) {
		inode->is_lasting = true;
		list_append(&inodes->lasting, &inode->marked);
	}
}

void inodes_end_lasting(struct inodes *inodes)
{
	GUARD(&inodes->lock);

	LIST_EACH (inode, &inodes->lasting, struct inode, marked)
		inode_mark(inodes, inode);
}

void inodes_mark_all(struct inodes *inodes)
{
	GUARD(&inodes->lock);

	inode_mark(inodes, &inodes->root);
	for (size_t i = 0; i <= inodes->by_identity.mask; i++)
		for (struct table_item *item = table_chain(&inodes->by_identity, i); item; item = item->next)
			inode_mark(inodes, CONTAINER_OF(item, struct inode, item));
}

bool inodes_is_marked(struct inodes *inodes, const struct inode *inode)
{
	GUARD(&inodes->lock);
	return !list_is_empty(&inode->marked);
}

int inodes_take_marked(struct inodes *inodes, struct inode ***ret, size_t *ret_count)
{
	GUARD(&inodes->lock);
	struct inode **taken;
	size_t count = 0;

	LIST_EACH (inode, &inodes->marked, struct inode, marked)
		count++;
	taken = calloc(count + 1, sizeof(void *));
	if (!taken)
		return -ENOMEM;
	*ret = taken;
	*ret_count = count;
	LIST_EACH (inode, &inodes->marked, struct inode, marked) {
		list_remove(&inode->marked);
		inode->refs++;
		*taken++ = inode;
	}
	return 0;
}

bool inodes_is_shared(struct inodes *inodes, const struct inode *inode)
{
	GUARD(&inodes->lock);
	return inode->refs > 1;
}

void inodes_set_key(struct inodes *inodes, struct inode *inode, uint64_t key)
{
	GUARD(&inodes->lock);
	table_add(&inodes->by_key, &inode->by_key, key);
}

struct inode *inodes_find_key(struct inodes *inodes, uint64_t key, size_t index)
{
	GUARD(&inodes->lock);

	TABLE_EACH (inode, &inodes->by_key, key, struct inode, by_key) {
		if (index-- == 0) {
			inode->refs++;
			return inode;
		}
	}
	return NULL;
}

void inodes_set_watched(struct inodes *inodes, struct inode *inode)
{
	GUARD(&inodes->lock);
	inode->is_watched = !inode->has_twin;
	inodes->watch_count++;
}

size_t inodes_watch_count(struct inodes *inodes)
{
	return inodes->watch_count;
}

bool inodes_take_lost_guard(struct inodes *inodes)
{
	return atomic_exchange(&inodes->has_lost_guard, false);
}

bool inodes_take_unguarded(struct inodes *inodes)
{
	return atomic_exchange(&inodes->has_unguarded, false);
}

/* Visits the known names that route has beneath dir, and gives each the place that it has now. */
static void reroute_children(struct inodes *inodes, struct inode *dir, const struct route *route,
			     inodes_cut_fn *cut, void *data)
{
	for (size_t i = 0; route && i < route->child_count; i++) {
		const char *name = route->children[i]->name;
		struct link *link = link_find(inodes, dir, name);
		struct place place = place_child(&dir->place, name);

		if (!link)
			continue;
		if (place_fits(link->inode, &place)) {
			link->inode->place.route = place.route;
			reroute_children(inodes, link->inode, route->children[i], cut, data);
		} else {
			cut(data, dir, name);
			link_cut(inodes, link)->retired = true;
		}
	}
}

void inodes_reroute(struct inodes *inodes, const struct route *old, const struct route *new,
		    inodes_cut_fn *cut, void *data)
{
	pthread_mutex_lock(&inodes->lock);
	for (size_t i = 0; i <= inodes->by_identity.mask; i++)
		for (struct table_item *item = table_chain(&inodes->by_identity, i); item; item = item->next)
			if (!CONTAINER_OF(item, struct inode, item)->place.is_stand_in)
				CONTAINER_OF(item, struct inode, item)->place.route = NULL;
	inodes->root.place.route = new;
	reroute_children(inodes, &inodes->root, new, cut, data);
	reroute_children(inodes, &inodes->root, old, cut, data);
	inodes_unlock(inodes);
}
