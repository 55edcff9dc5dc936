#include "fs/view/stage/tree.h"

#include <assert.h>
#include <string.h>

#include "fs/view/common/meter.h"
#include "fs/view/inodes/alias.h"

void stage_count_bytes(int64_t more)
{
	stage.bytes += more;
	meter_set(METER_STAGE_BYTES, stage.bytes);
}

struct stage_node *stage_node_of(const struct inode *inode)
{
	/* A local disk gives a removed file's number to the next. */
	if (!inode->is_staged || inode->is_unsent || inode->link_count == 0)
		return NULL;
	TABLE_EACH (node, &stage.nodes, file_hash(inode->identity.dev, inode->identity.ino),
		    struct stage_node, item)
		if (identity_equal(&node->identity, &inode->identity))
			return node;
	return NULL;
}

static uint64_t entry_hash(const struct stage_node *dir, const char *name)
{
	return file_hash((uintptr_t)dir, text_hash(name));
}

struct stage_entry *stage_entry_find(const struct stage_node *dir, const char *name)
{
	uint64_t hash = entry_hash(dir, name);

	TABLE_EACH (entry, &stage.entries, hash, struct stage_entry, item)
		if (dir && entry->dir == dir && strcmp(entry->name, name) == 0)
			return entry;
	return NULL;
}

struct stage_node *stage_node_new(struct stage_tree *tree, const struct identity *identity)
{
	struct stage_node *node = malloc(sizeof(*node));

	if (!node)
		return NULL;
	*node = (struct stage_node){ .tree = tree, .identity = *identity, .damage = STAGE_NO_DAMAGE };
	list_init(&node->names);
	list_init(&node->children);
	list_init(&node->lane);
	table_add(&stage.nodes, &node->item, file_hash(identity->dev, identity->ino));
	stage_count_bytes(STAGE_NODE_BYTES);
	return node;
}

void stage_node_release(struct stage_node *node)
{
	if (!list_is_empty(&node->names))
		return;
	assert(list_is_empty(&node->children) && !node->is_busy && !node->pin);
	table_remove(&stage.nodes, &node->item);
	stage_count_bytes(-node->bytes - STAGE_NODE_BYTES);
	free(node);
}

static void entry_attach(struct stage_entry *entry, struct stage_node *dir, char *name)
{
	entry->dir = dir;
	entry->name = name;
	table_add(&stage.entries, &entry->item, entry_hash(dir, name));
	if (dir)
		list_append(&dir->children, &entry->of_dir);
}

static void entry_detach(struct stage_entry *entry)
{
	assert(entry->place == STAGE_NOWHERE || entry->place == STAGE_WAITING);
	table_remove(&stage.entries, &entry->item);
	list_remove(&entry->of_dir);
	free(entry->name);
}

struct stage_entry *stage_entry_new(struct stage_node *dir, const char *name, struct stage_node *node)
{
	AUTO(free) struct stage_entry *entry = calloc(1, sizeof(*entry));
	char *copy = entry ? strdup(name) : NULL;

	if (!copy)
		return NULL;
	entry->node = node;
	list_append(&node->names, &entry->of_node);
	entry_attach(entry, dir, copy);
	return TAKE(entry);
}

void stage_entry_free(struct stage_entry *entry)
{
	entry_detach(entry);
	list_remove(&entry->of_node);
	stage_node_release(entry->node);
	free(entry);
}

void stage_entry_move(struct stage_entry *entry, struct stage_node *dir, char *name)
{
	entry_detach(entry);
	entry_attach(entry, dir, name);
}

struct stage_entry *stage_entry_next(const struct stage_entry *entry)
{
	struct stage_entry *next = LIST_FRONT(&entry->node->children, struct stage_entry, of_dir);

	for (; !next && entry->dir; entry = stage_node_entry(entry->dir))
		next = list_member(&entry->dir->children, entry->of_dir.next,
				   offsetof(struct stage_entry, of_dir));
	return next;
}

size_t stage_path_size(const struct stage_entry *entry)
{
	size_t size = 0;

	for (; entry->dir; entry = stage_node_entry(entry->dir))
		size += strlen(entry->name) + 1;
	return size;
}

const char *stage_path(const struct stage_entry *entry, char buffer[PATH_MAX])
{
	size_t at = stage_path_size(entry);

	assert(at <= PATH_MAX);
	if (at == 0)
		return ".";
	for (char end = 0; entry->dir; entry = stage_node_entry(entry->dir), end = '/') {
		size_t size = strlen(entry->name);

		buffer[--at] = end;
		at -= size;
		memcpy(buffer + at, entry->name, size);
	}
	return buffer;
}
