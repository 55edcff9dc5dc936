/*
 * The inodes that the kernel knows, and the names under which it met them.
 *
 * A node holds no descriptor. Its names are hints, which resolve.c checks against its identity at each
 * use. A folder has at most one name, and names never form a cycle.
 *
 * Thread-safe. The kernel keeps alive the nodes that a request names; any other needs a reference.
 */
#pragma once

#include <limits.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "base/list.h"
#include "fs/view/route.h"
#include "fs/view/table.h"

struct fd_cache;
struct nodes;

/* Tells one backing inode from another, also from a later one with the same number. */
struct identity {
	uint64_t dev, ino;
	uint32_t birth; /* a digest of the creation time or the NFS handle; 0 if there is neither */
	mode_t type;
};

struct node {
	struct identity identity; /* constant */
	struct place place;       /* tree_lock; zone, read_only and is_virtual are constant */

	/* Under the table's lock. */
	struct table_item item;
	struct link *links; /* the newest first */
	struct list marked;
	uint64_t lookups;     /* the kernel's count */
	uint32_t refs;        /* ours: names inside it, handles, and requests passing through */
	bool is_lasting;      /* its mark is of that kind */
	bool retired;         /* no lookup finds it again */
	atomic_bool has_twin; /* another node stands for the same inode, so our changes can leave it stale */
	atomic_bool is_watched;   /* every change by others is reported; once false, it stays so */
	atomic_bool was_offered;  /* it has had its one chance of a watch */
	struct table_item by_key; /* the hash is its key in notices, or 0 */

	atomic_bool is_exposed;   /* others change it even while the view is alone */
	atomic_bool was_mappable; /* it has been open for reading and writing */
	atomic_bool is_gone;      /* its inode was deleted by someone else */
	atomic_uint stale_count;  /* reported changes that the kernel may not have acted on */
	_Atomic uint64_t layout;  /* follow_layout's, when this folder's path was last found true */
	/* Data cached from network storage, under the lock of freshness. */
	bool has_data, is_dropping;
	atomic_bool is_checked;
	uint64_t stamp;

	atomic_uint link_count; /* on the volume, when it last got or lost a name here */
	atomic_uint verdict;    /* of the file rules, when it was last judged; 0: never */

	/* See git_dir.h. */
	atomic_bool is_git_named;  /* it was seen at or beneath one of git_names.h, in some folder */
	atomic_uint git_checked;   /* the epoch in which it was found not to be trusted git's */
	atomic_bool is_git_config; /* it was changed under the name of git's config, in some folder */

	/* See young.h. The epoch becomes 0 once the table may lack a name that we gave the folder. */
	atomic_uint young_epoch;
	_Atomic int64_t young_until_us;

	bool never_defers;           /* the lock of deferred opens */
	struct pin *pin;             /* the descriptor cache's lock */
	struct list handles;         /* the handle table's lock */
	atomic_uint_fast64_t logged; /* the gate's epoch when a change to it was last logged */
};

/* A copy of one of a node's names. */
struct node_name {
	struct node *dir; /* a reference, for nodes_put */
	char text[NAME_MAX + 1];
};

bool identity_equal(const struct identity *one, const struct identity *other);
uint64_t name_hash(const struct node *dir, const char *name);

struct nodes *nodes_new(struct fd_cache *fds);

/* The kernel's name for a node, and back. */
uint64_t nodes_id(struct nodes *nodes, const struct node *node);
struct node *nodes_get(struct nodes *nodes, uint64_t id);

/* Records what name leads to, and counts one lookup. NULL: out of memory. */
struct node *nodes_remember(struct nodes *nodes, struct node *dir, const char *name,
			    const struct place *place, const struct identity *identity);
void nodes_forget(struct nodes *nodes, struct node *node, uint64_t lookups);

void nodes_hold(struct nodes *nodes, struct node *node);
void nodes_put(struct nodes *nodes, struct node *node);

/* A reference to the node last seen under name, or NULL. dir is only compared, so it may be gone. */
struct node *nodes_find(struct nodes *nodes, const struct node *dir, const char *name);

/* The name leads nowhere now. was_last: the inode has no other, so its number may be given out again. */
void nodes_unlink(struct nodes *nodes, struct node *dir, const char *name, bool was_last);

/* No lookup finds the node again. It keeps its names until they are looked up. False: it already was. */
bool nodes_retire(struct nodes *nodes, struct node *node);

/* Moves a name, or swaps two, and marks a node that arrives in a folder without a watch. */
void nodes_rename(struct nodes *nodes, struct node *dir, const char *name, struct node *to_dir,
		  const char *to_name, bool exchange);

/* False if the node has no more than index names. */
bool nodes_name(struct nodes *nodes, const struct node *node, size_t index, struct node_name *ret);

/* All its names at one moment, in a malloc'd array. Returns how many. */
int nodes_names(struct nodes *nodes, const struct node *node, struct node_name **ret);

/* The malloc'd path of name in dir, from the view's root. -ENOENT: dir has been removed. */
int nodes_path(struct nodes *nodes, const struct node *dir, const char *name, char **ret);

/* Marks tell freshness which cached nodes no watch guards. *ret is a malloc'd array of references. */
void nodes_mark(struct nodes *nodes, struct node *node);
void nodes_mark_all(struct nodes *nodes);
bool nodes_is_marked(struct nodes *nodes, const struct node *node);
bool nodes_has_marked(struct nodes *nodes);
int nodes_take_marked(struct nodes *nodes, struct node ***ret, size_t *ret_count);

/* A lasting mark is not taken before nodes_end_lasting. A node that others can change gets a plain one. */
void nodes_mark_lasting(struct nodes *nodes, struct node *node);
void nodes_end_lasting(struct nodes *nodes);

/* True if someone besides the caller has a reference, as each open file does. */
bool nodes_is_shared(struct nodes *nodes, const struct node *node);

/* A node gets a key at most once. nodes_find_key returns a reference to the index'th that has it, or NULL. */
void nodes_set_key(struct nodes *nodes, struct node *node, uint64_t key);
struct node *nodes_find_key(struct nodes *nodes, uint64_t key, size_t index);

/* Counts a watch, and sets is_watched unless the node has a twin. */
void nodes_set_watched(struct nodes *nodes, struct node *node);

/* The watches in use. That of a node which the kernel forgot stays, unless we saw the inode deleted. */
size_t nodes_watch_count(struct nodes *nodes);

/* True, once, after a folder has lost its watch: the names cached in it are no longer guarded. */
bool nodes_take_unguarded(struct nodes *nodes);

/*
 * Points the nodes at new routes, with tree_lock held exclusively. A name that now means something else
 * is cut, which strands the nodes beneath it, and is reported to the callback under the table's lock.
 */
typedef void nodes_cut_fn(void *data, struct node *dir, const char *name);
void nodes_reroute(struct nodes *nodes, const struct route *old, const struct route *new, nodes_cut_fn *cut,
		   void *data);
