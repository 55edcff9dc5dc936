#include "fs/view/node.h"

#include <string.h>
#include <sys/stat.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "fs/view/fd_cache.h"
#include "fs/view/guard.h"

#define ROOT_ID 1

struct link {
	struct table_item item;
	struct node *dir; /* a reference */
	struct node *node;
	struct link *next; /* the node's other names */
	char name[];
};

struct nodes {
	pthread_mutex_t lock;
	struct table by_identity, by_name, by_key;
	atomic_size_t watch_count;
	atomic_bool has_unguarded;
	struct list marked, lasting;
	struct list unused; /* nodes that nodes_unlock frees, linked through their marks */
	struct fd_cache *fds;
	struct node root;
};

bool identity_equal(const struct identity *one, const struct identity *other)
{
	return one->ino == other->ino && one->dev == other->dev && one->type == other->type &&
	       (one->birth == other->birth || !one->birth || !other->birth);
}

uint64_t name_hash(const struct node *dir, const char *name)
{
	return XXH64(name, strlen(name), (uintptr_t)dir);
}

struct nodes *nodes_new(struct fd_cache *fds)
{
	struct nodes *nodes = calloc(1, sizeof(*nodes));

	if (!nodes)
		return NULL;
	pthread_mutex_init(&nodes->lock, NULL);
	list_init(&nodes->marked);
	list_init(&nodes->lasting);
	list_init(&nodes->unused);
	nodes->fds = fds;
	nodes->root.identity = (struct identity){ .ino = ROOT_ID, .type = S_IFDIR };
	nodes->root.place = place_root(NULL);
	nodes->root.refs = 1;
	return nodes;
}

uint64_t nodes_id(struct nodes *nodes, const struct node *node)
{
	return node == &nodes->root ? ROOT_ID : (uintptr_t)node;
}

struct node *nodes_get(struct nodes *nodes, uint64_t id)
{
	return id == ROOT_ID ? &nodes->root
			     : (struct node *)(uintptr_t)id; // NOLINT(performance-no-int-to-ptr)
}

static void node_mark(struct nodes *nodes, struct node *node)
{
	if (node->is_lasting)
		list_remove(&node->marked);
	node->is_lasting = false;
	if (list_is_empty(&node->marked))
		list_append(&nodes->marked, &node->marked);
}

static void node_check_unused(struct nodes *nodes, struct node *node)
{
	if (node->refs || node->lookups)
		return;
	list_remove(&node->marked);
	node->is_lasting = false;
	list_append(&nodes->unused, &node->marked);
}

static struct link *link_find(struct nodes *nodes, const struct node *dir, const char *name)
{
	uint64_t hash = name_hash(dir, name);

	for (struct table_item *item = table_chain(&nodes->by_name, hash); item; item = item->next) {
		struct link *link = CONTAINER_OF(item, struct link, item);

		if (item->hash == hash && link->dir == dir && strcmp(link->name, name) == 0)
			return link;
	}
	return NULL;
}

/* Returns the node that had the name. NULL gives NULL. */
static struct node *link_cut(struct nodes *nodes, struct link *link)
{
	struct node *node;
	struct link **at;

	if (!link)
		return NULL;
	node = link->node;
	for (at = &node->links; *at != link;)
		at = &(*at)->next;
	*at = link->next;
	table_remove(&nodes->by_name, &link->item);
	link->dir->young_epoch = 0;
	link->dir->refs--;
	node_check_unused(nodes, link->dir);
	free(link);
	return node;
}

/* The name must be free. A folder loses the name that it had. */
static bool link_add(struct nodes *nodes, struct node *dir, const char *name, struct node *node)
{
	size_t size = strlen(name) + 1;
	struct link *link = malloc(sizeof(*link) + size);

	if (!link)
		return false;
	dir->refs++;
	if (S_ISDIR(node->identity.type))
		link_cut(nodes, node->links);
	*link = (struct link){ .dir = dir, .node = node, .next = node->links };
	memcpy(link->name, name, size);
	node->links = link;
	table_add(&nodes->by_name, &link->item, name_hash(dir, name));
	return true;
}

/* Frees what is unused. Closing a descriptor can wait for the volume, so that happens after unlocking. */
static void nodes_unlock(struct nodes *nodes)
{
	struct list dead;

	list_init(&dead);
	while (!list_is_empty(&nodes->unused)) {
		struct node *node = CONTAINER_OF(nodes->unused.next, struct node, marked);

		list_remove(&node->marked);
		list_append(&dead, &node->marked);
		table_remove(&nodes->by_identity, &node->item);
		if (node->by_key.hash)
			table_remove(&nodes->by_key, &node->by_key);
		if (node->is_watched && node->retired)
			nodes->watch_count--;
		while (node->links)
			link_cut(nodes, node->links);
	}
	pthread_mutex_unlock(&nodes->lock);
	LIST_EACH (node, &dead, struct node, marked) {
		fd_cache_drop(nodes->fds, node);
		free(node);
	}
}

/* Renames made outside the view can turn what we know of the tree upside down. */
static bool would_cycle(const struct node *dir, const struct node *node)
{
	if (!S_ISDIR(node->identity.type) || (node->links && node->links->dir == dir))
		return false;
	while (dir != node && dir->links)
		dir = dir->links->dir;
	return dir == node;
}

static bool place_fits(const struct node *node, const struct place *place)
{
	return node->place.zone == place->zone && !place->hidden &&
	       (!S_ISDIR(node->identity.type) || node->place.map == place->map);
}

/* Notices of our own changes are ignored, so neither of two nodes for one inode can rely on its watch. */
static void twins_find(struct nodes *nodes, struct node *node, uint64_t hash)
{
	for (struct table_item *item = table_chain(&nodes->by_identity, hash); item; item = item->next) {
		struct node *other = CONTAINER_OF(item, struct node, item);

		if (!identity_equal(&other->identity, &node->identity) ||
		    (other->retired && !other->links && !other->refs))
			continue;
		node->has_twin = true;
		other->is_watched = false;
		if (atomic_exchange(&other->has_twin, true))
			continue;
		if (other->refs || other->lookups)
			node_mark(nodes, other);
		if (S_ISDIR(other->identity.type))
			nodes->has_unguarded = true;
	}
}

static struct node *node_obtain(struct nodes *nodes, const struct node *dir, const struct place *place,
				const struct identity *identity)
{
	uint64_t hash = XXH64(&identity->ino, sizeof(identity->ino), identity->dev);
	struct node *node;

	for (struct table_item *item = table_chain(&nodes->by_identity, hash); item; item = item->next) {
		node = CONTAINER_OF(item, struct node, item);
		if (node->retired || !identity_equal(&node->identity, identity) || !place_fits(node, place))
			continue;
		if (!would_cycle(dir, node))
			return node;
		node->retired = true;
	}
	node = calloc(1, sizeof(*node));
	if (!node)
		return NULL;
	node->identity = *identity;
	node->place = *place;
	list_init(&node->handles);
	twins_find(nodes, node, hash);
	table_add(&nodes->by_identity, &node->item, hash);
	return node;
}

struct node *nodes_remember(struct nodes *nodes, struct node *dir, const char *name,
			    const struct place *place, const struct identity *identity)
{
	struct node *node;
	struct link *link;

	pthread_mutex_lock(&nodes->lock);
	node = node_obtain(nodes, dir, place, identity);
	link = link_find(nodes, dir, name);
	if (node && (!link || link->node != node)) {
		link_cut(nodes, link);
		node->logged = 0;
		if (!link_add(nodes, dir, name, node)) {
			node_check_unused(nodes, node);
			node = NULL;
		}
	}
	if (node) {
		/* Differs only after a rename made outside the view, to or from a routed path. */
		if (node->place.route != place->route)
			node->place.route = place->route;
		node->lookups++;
	}
	nodes_unlock(nodes);
	return node;
}

void nodes_forget(struct nodes *nodes, struct node *node, uint64_t lookups)
{
	pthread_mutex_lock(&nodes->lock);
	node->lookups -= lookups < node->lookups ? lookups : node->lookups;
	node_check_unused(nodes, node);
	nodes_unlock(nodes);
}

void nodes_hold(struct nodes *nodes, struct node *node)
{
	GUARD(&nodes->lock);
	node->refs++;
}

void nodes_put(struct nodes *nodes, struct node *node)
{
	pthread_mutex_lock(&nodes->lock);
	node->refs--;
	node_check_unused(nodes, node);
	nodes_unlock(nodes);
}

struct node *nodes_find(struct nodes *nodes, const struct node *dir, const char *name)
{
	GUARD(&nodes->lock);
	struct link *link = link_find(nodes, dir, name);

	if (!link)
		return NULL;
	link->node->refs++;
	return link->node;
}

void nodes_unlink(struct nodes *nodes, struct node *dir, const char *name, bool was_last)
{
	struct node *node;

	pthread_mutex_lock(&nodes->lock);
	node = link_cut(nodes, link_find(nodes, dir, name));
	if (node && was_last)
		node->retired = true;
	nodes_unlock(nodes);
}

bool nodes_retire(struct nodes *nodes, struct node *node)
{
	GUARD(&nodes->lock);
	bool was_retired = node->retired;

	node->retired = true;
	return !was_retired;
}

/* Without its new name the node is stale, and the kernel looks it up again. */
static void node_arrive(struct nodes *nodes, struct node *dir, const char *name, struct node *node)
{
	dir->young_epoch = 0;
	if (node && !would_cycle(dir, node) && link_add(nodes, dir, name, node) && !dir->is_watched)
		node_mark(nodes, node);
}

void nodes_rename(struct nodes *nodes, struct node *dir, const char *name, struct node *to_dir,
		  const char *to_name, bool exchange)
{
	struct node *moved, *other;

	pthread_mutex_lock(&nodes->lock);
	moved = link_cut(nodes, link_find(nodes, dir, name));
	other = link_cut(nodes, link_find(nodes, to_dir, to_name));
	node_arrive(nodes, to_dir, to_name, moved);
	if (exchange)
		node_arrive(nodes, dir, name, other);
	nodes_unlock(nodes);
}

static void name_copy(const struct link *link, struct node_name *ret)
{
	link->dir->refs++;
	ret->dir = link->dir;
	memcpy(ret->text, link->name, strlen(link->name) + 1);
}

bool nodes_name(struct nodes *nodes, const struct node *node, size_t index, struct node_name *ret)
{
	GUARD(&nodes->lock);
	const struct link *link = node->links;

	for (; link && index; index--)
		link = link->next;
	if (!link)
		return false;
	name_copy(link, ret);
	return true;
}

int nodes_names(struct nodes *nodes, const struct node *node, struct node_name **ret)
{
	GUARD(&nodes->lock);
	struct node_name *next;
	int count = 0;

	for (const struct link *link = node->links; link; link = link->next)
		count++;
	next = *ret = malloc(count * sizeof(*next) + 1);
	if (!next)
		return -ENOMEM;
	for (const struct link *link = node->links; link; link = link->next)
		name_copy(link, next++);
	return count;
}

int nodes_path(struct nodes *nodes, const struct node *dir, const char *name, char **ret)
{
	GUARD(&nodes->lock);
	size_t size = strlen(name) + 1, start = 0;
	const struct node *top = dir;
	char *path;

	for (; top->links; top = top->links->dir)
		start += strlen(top->links->name) + 1;
	if (top != &nodes->root)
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

void nodes_mark(struct nodes *nodes, struct node *node)
{
	GUARD(&nodes->lock);
	node_mark(nodes, node);
}

void nodes_mark_lasting(struct nodes *nodes, struct node *node)
{
	GUARD(&nodes->lock);

	if (node->has_twin || node->is_exposed || node->place.read_only) {
		node_mark(nodes, node);
	} else if (list_is_empty(&node->marked)) {
		node->is_lasting = true;
		list_append(&nodes->lasting, &node->marked);
	}
}

void nodes_end_lasting(struct nodes *nodes)
{
	GUARD(&nodes->lock);

	LIST_EACH (node, &nodes->lasting, struct node, marked)
		node_mark(nodes, node);
}

void nodes_mark_all(struct nodes *nodes)
{
	GUARD(&nodes->lock);

	node_mark(nodes, &nodes->root);
	for (size_t i = 0; i <= nodes->by_identity.mask; i++)
		for (struct table_item *item = table_chain(&nodes->by_identity, i); item; item = item->next)
			node_mark(nodes, CONTAINER_OF(item, struct node, item));
}

bool nodes_is_marked(struct nodes *nodes, const struct node *node)
{
	GUARD(&nodes->lock);
	return !list_is_empty(&node->marked);
}

bool nodes_has_marked(struct nodes *nodes)
{
	GUARD(&nodes->lock);
	return !list_is_empty(&nodes->marked);
}

int nodes_take_marked(struct nodes *nodes, struct node ***ret, size_t *ret_count)
{
	GUARD(&nodes->lock);
	struct node **taken;
	size_t count = 0;

	LIST_EACH (node, &nodes->marked, struct node, marked)
		count++;
	taken = calloc(count + 1, sizeof(void *));
	if (!taken)
		return -ENOMEM;
	*ret = taken;
	*ret_count = count;
	LIST_EACH (node, &nodes->marked, struct node, marked) {
		list_remove(&node->marked);
		node->refs++;
		*taken++ = node;
	}
	return 0;
}

bool nodes_is_shared(struct nodes *nodes, const struct node *node)
{
	GUARD(&nodes->lock);
	return node->refs > 1;
}

void nodes_set_key(struct nodes *nodes, struct node *node, uint64_t key)
{
	GUARD(&nodes->lock);
	table_add(&nodes->by_key, &node->by_key, key);
}

struct node *nodes_find_key(struct nodes *nodes, uint64_t key, size_t index)
{
	GUARD(&nodes->lock);

	for (struct table_item *item = table_chain(&nodes->by_key, key); item; item = item->next) {
		struct node *node = CONTAINER_OF(item, struct node, by_key);

		if (item->hash == key && index-- == 0) {
			node->refs++;
			return node;
		}
	}
	return NULL;
}

void nodes_set_watched(struct nodes *nodes, struct node *node)
{
	GUARD(&nodes->lock);
	node->is_watched = !node->has_twin;
	nodes->watch_count++;
}

size_t nodes_watch_count(struct nodes *nodes)
{
	return nodes->watch_count;
}

bool nodes_take_unguarded(struct nodes *nodes)
{
	return atomic_exchange(&nodes->has_unguarded, false);
}

/* Visits the known names that route has beneath dir, and gives each the place that it has now. */
static void reroute_children(struct nodes *nodes, struct node *dir, const struct route *route,
			     nodes_cut_fn *cut, void *data)
{
	for (size_t i = 0; route && i < route->child_count; i++) {
		const char *name = route->children[i]->name;
		struct link *link = link_find(nodes, dir, name);
		struct place place = place_child(&dir->place, name);

		if (!link)
			continue;
		if (place_fits(link->node, &place)) {
			link->node->place.route = place.route;
			reroute_children(nodes, link->node, route->children[i], cut, data);
		} else {
			cut(data, dir, name);
			link_cut(nodes, link)->retired = true;
		}
	}
}

void nodes_reroute(struct nodes *nodes, const struct route *old, const struct route *new, nodes_cut_fn *cut,
		   void *data)
{
	pthread_mutex_lock(&nodes->lock);
	for (size_t i = 0; i <= nodes->by_identity.mask; i++)
		for (struct table_item *item = table_chain(&nodes->by_identity, i); item; item = item->next)
			CONTAINER_OF(item, struct node, item)->place.route = NULL;
	nodes->root.place.route = new;
	reroute_children(nodes, &nodes->root, new, cut, data);
	reroute_children(nodes, &nodes->root, old, cut, data);
	nodes_unlock(nodes);
}
