/*
 * What the stage holds: trees of nodes, which are local files and folders, and of entries, which are their
 * names. Each says how far it has got on the volume. Private to this folder.
 *
 * One lock guards it all, and is held while a local name is removed or moved. It comes after every other
 * lock of the view but those of single tables, and is never held while the volume is asked.
 */
#pragma once

#include "fs/view/common/actor.h"
#include "fs/view/common/io-pool.h"
#include "fs/view/inodes/resolve.h"

/* What a node counts for, besides its data. */
#define STAGE_NODE_BYTES 4096

/* What the volume lacks of a file's data: first a cut, then the bytes of a range. */
struct stage_damage {
	int64_t cut_to, from, to;
};
#define STAGE_NO_DAMAGE ((struct stage_damage){ INT64_MAX, INT64_MAX, 0 })

struct stage_node {
	struct table_item item;
	struct stage_tree *tree;
	struct identity identity; /* its inode's: the local one, but for a tree's root */
	struct list names;
	int64_t size, bytes;           /* how far it has been written, and how much of that counts */
	int64_t changed_us, looked_us; /* by the job; at the volume, for others' changes */

	bool is_dirty; /* its data or attributes have changed since they were sent */
	struct stage_damage damage;
	bool is_busy; /* a thread is changing it, or one of its names, on the volume */
	bool is_made; /* it is on the volume, like this: */
	struct backing sent;
	mode_t sent_mode; /* the mode that it was given there */
	int error;        /* why it will not be sent any more */
	bool is_settled;

	/* A folder's. */
	struct list children;
	struct list lane; /* the children whose turn it would be, if fewer were being made */
	unsigned making;
	struct pin *pin; /* on the volume, while children are being sent */
};

enum stage_place {
	STAGE_NOWHERE,
	STAGE_WAITING, /* for a moment's quiet: it may yet be written to, renamed or removed */
	STAGE_IN_LANE,
	STAGE_READY,
	STAGE_SENDING,
};

struct stage_entry {
	struct table_item item;
	struct list of_dir, of_node;
	struct stage_node *dir, *node; /* a tree's root has no dir */
	char *name;
	bool is_sent;
	bool is_atomic; /* a rename or a link gave the name, so it must never lead to half a file */
	int error;

	/* While it is owed to the volume. */
	enum stage_place place;
	bool has_turn; /* it is among its folder's making */
	struct list queued, owed;
	uint64_t serial;
	int64_t since_us, due_us, owed_bytes;
};

struct stage_tree {
	struct list link;
	struct view *view;
	struct actor *actor;     /* who made the root; a reference, like the next */
	struct inode *root;      /* which is on the volume. All beneath it is here. */
	struct stage_entry *top; /* the root's, with the name of the local folder */
	struct pin *local, *volume;
	struct identity local_identity;
	int64_t clock_shift_us; /* from the node's clock to the volume's */

	struct list owed; /* the oldest first */
	int64_t changed_us;
	size_t longest_path;
	unsigned removal_run;  /* of names that were on the volume, since one was last made */
	uint64_t hurry_serial; /* someone has waited for the entries up to this one */
	bool must_settle;      /* someone else has changed it on the volume */
	bool is_settling;      /* folders are sent with their own modes and times */
};

struct stage {
	struct io_pool pool;
	pthread_cond_t progressed;
	int dir_fd; /* negative: there is no stage */
	dev_t device;
	struct list trees;
	atomic_uint tree_count;
	struct table nodes, entries;
	_Atomic int64_t bytes;
	atomic_size_t owed_count;
};

extern struct stage stage;

/* All of these are under the lock. */

/* NULL if it is not staged, could not be sent, or has lost its last name. */
struct stage_node *stage_node_of(const struct inode *inode);
struct stage_entry *stage_entry_find(const struct stage_node *dir, const char *name);

/* A node goes with its last entry, and one that never had any with stage_node_release. */
struct stage_node *stage_node_new(struct stage_tree *tree, const struct identity *identity);
void stage_node_release(struct stage_node *node);

/* Neither touches the queues. An entry's folder must be empty when it is freed. */
struct stage_entry *stage_entry_new(struct stage_node *dir, const char *name, struct stage_node *node);
void stage_entry_free(struct stage_entry *entry);

/* Takes over name, which is malloc'd. */
void stage_entry_move(struct stage_entry *entry, struct stage_node *dir, char *name);

/* Walks a tree from its top, each folder before what it holds. NULL at the end. */
struct stage_entry *stage_entry_next(const struct stage_entry *entry);

/* From the tree's root, which is ".". The first gives the length alone. */
size_t stage_path_size(const struct stage_entry *entry);
const char *stage_path(const struct stage_entry *entry, char buffer[PATH_MAX]);

static inline struct stage_entry *stage_node_entry(const struct stage_node *node)
{
	return LIST_FRONT(&node->names, struct stage_entry, of_node);
}

static inline bool stage_node_is_dir(const struct stage_node *node)
{
	return S_ISDIR(node->identity.type);
}

/* Whether one more name fits beneath any path. A folder that is moved takes its paths along, which may
 * double. */
static inline bool stage_has_path_room(size_t longest_path, bool moves_dir)
{
	return longest_path * (moves_dir ? 2 : 1) + NAME_MAX + 1 < PATH_MAX;
}

/* NULL matches any. */
static inline bool stage_tree_matches(const struct stage_tree *tree, const struct stage_tree *only,
				      const struct actor *whose)
{
	return (!only || tree == only) && (!whose || tree->actor == whose);
}

void stage_count_bytes(int64_t more);
