/*
 * The inodes that the kernel knows, and the names under which it met them.
 *
 * An inode holds no descriptor. Its names are hints, which resolve.c checks against its identity at each
 * use. A folder has at most one name, and names never form a cycle.
 *
 * Thread-safe. The kernel keeps alive the inodes that a request names; any other needs a reference.
 */
#pragma once

#include <limits.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "base/list.h"
#include "base/table.h"
#include "fs/view/common/route.h"

struct fd_cache;
struct inodes;

/* Tells one file on the volume from another, also from a later one with the same number. */
struct identity {
	uint64_t dev, ino;
	uint32_t birth; /* a digest of the creation time or the NFS handle; 0 if there is neither */
	mode_t type;
};

struct inode {
	struct identity identity; /* constant, unless it is staged */
	struct place place;       /* tree_lock; zone, read_only and is_virtual are constant */

	/* Under the table's lock. */
	struct table_item item;
	struct table_item by_key; /* the hash is its key in notices, or 0 */
	struct link *links;       /* the newest first */
	struct list marked;
	uint64_t lookups;     /* the kernel's count */
	uint32_t refs;        /* ours: names inside it, handles, and requests passing through */
	bool is_lasting;      /* its mark is of that kind */
	bool retired;         /* no lookup finds it again */
	atomic_bool has_twin; /* another inode stands for the same file, so our changes can leave it stale */
	atomic_bool is_watched;  /* every change by others is reported; once false, it stays so */
	atomic_bool was_offered; /* it has had its one chance of a watch */

	atomic_bool is_exposed;   /* others change it even while the view is alone */
	atomic_bool was_mappable; /* it has been open for reading and writing */
	atomic_bool is_gone;      /* its file was deleted by someone else */
	atomic_bool is_kept;      /* it has lost its last name here, and lives on in the history */
	atomic_bool is_replaced;  /* by an edit, so whoever would write to it must look its name up again */
	atomic_bool was_taken;    /* as a database, and locks/wal.h has yet to reload the files beside it */
	atomic_uint stale_count;  /* reported changes that the kernel may not have acted on */
	_Atomic uint64_t layout;  /* notify_layout's, when this folder's path was last found true */
	/* Data cached from network storage, under the lock of the cache policy. */
	bool has_data, is_dropping;
	atomic_bool is_checked; /* in this job; a folder is once it has been looked up */
	uint64_t stamp;
	atomic_bool was_sought;   /* among what was fetched ahead, while the view was alone */
	atomic_uint read_end;     /* the kernel has read all up to here */
	atomic_uint change_count; /* of changes through the view */

	/* See stage/stage.h. */
	atomic_bool is_staged;  /* its identity is local, unless it is a tree's root */
	atomic_bool is_unsent;  /* and stays so, because it could not be sent */
	struct pin *stage_pin;  /* tree_lock; a root's local folder */
	_Atomic uint64_t maker; /* the serial of the actor that made it, or 0 */

	atomic_uint link_count; /* on the volume, when it last got or lost a name here */
	atomic_uint verdict;    /* of the file rules, when it was last judged; 0: never */

	/* See git-dir.h. */
	atomic_bool is_git_named;  /* it was seen at or beneath one of git-names.h, in some folder */
	atomic_bool is_git_config; /* it was changed as git's config, or made as a nested ".git" */
	atomic_uint git_checked;   /* the epoch in which it was found not to be trusted git's */

	/* See new-dirs.h. The epoch becomes 0 once the table may lack a name that we gave the folder. */
	atomic_uint new_epoch;
	_Atomic int64_t new_until_us;

	atomic_bool never_defers;    /* set under the lock of deferred opens */
	struct pin *pin;             /* the descriptor cache's lock */
	struct list handles;         /* the handle table's lock */
	atomic_uint_fast64_t logged; /* the serial of the actor that last logged a change to it */
};

/* A copy of one of an inode's names. */
struct inode_name {
	struct inode *dir; /* a reference, for inodes_put */
	char text[NAME_MAX + 1];
};

bool identity_equal(const struct identity *one, const struct identity *other);
uint64_t name_hash(const struct inode *dir, const char *name);

struct inodes *inodes_new(struct fd_cache *fds);

/* Once the connection has ended, and nothing has a reference. */
void inodes_free(struct inodes *inodes);

/* The kernel's name for an inode, and back. */
uint64_t inodes_id(struct inodes *inodes, const struct inode *inode);
struct inode *inodes_get(struct inodes *inodes, uint64_t id);

/* Records what name leads to, and counts one lookup. NULL: out of memory. */
struct inode *inodes_remember(struct inodes *inodes, struct inode *dir, const char *name,
			      const struct place *place, const struct identity *identity);
void inodes_forget(struct inodes *inodes, struct inode *inode, uint64_t lookups);

void inodes_hold(struct inodes *inodes, struct inode *inode);
void inodes_put(struct inodes *inodes, struct inode *inode);

/* A reference to the inode last seen under name, or NULL. dir is only compared, so it may be gone. */
struct inode *inodes_find(struct inodes *inodes, const struct inode *dir, const char *name);

/* A reference to an inode for this file, or NULL. */
struct inode *inodes_find_file(struct inodes *inodes, const struct identity *identity);

/* A staged inode stands for this file on the volume from now on. */
void inodes_reidentify(struct inodes *inodes, struct inode *inode, const struct identity *identity);

/* As inodes_find, without a reference, so the result may only be compared. */
const struct inode *inodes_peek(struct inodes *inodes, const struct inode *dir, const char *name);

/* The name leads nowhere now. was_last: the file has no other, so its number may be given out again. */
void inodes_unlink(struct inodes *inodes, struct inode *dir, const char *name, bool was_last);

/* No lookup finds the inode again. It keeps its names until they are looked up. False: it already was. */
bool inodes_retire(struct inodes *inodes, struct inode *inode);

/* Moves a name, or swaps two, and marks an inode that arrives in a folder without a watch. */
void inodes_rename(struct inodes *inodes, struct inode *dir, const char *name, struct inode *to_dir,
		   const char *to_name, bool exchange);

/* False if the inode has no more than index names. */
bool inodes_name(struct inodes *inodes, const struct inode *inode, size_t index, struct inode_name *ret);

/* All its names at one moment, in a malloc'd array. Returns how many. */
int inodes_names(struct inodes *inodes, const struct inode *inode, struct inode_name **ret);

/* How many names lead from the view's root to dir. */
size_t inodes_depth(struct inodes *inodes, const struct inode *dir);

/* The malloc'd path of name in dir, from the view's root. -ENOENT: dir has been removed. */
int inodes_path(struct inodes *inodes, const struct inode *dir, const char *name, char **ret);

/* Marks tell the cache policy which cached inodes no watch guards. *ret is a malloc'd array of references. */
void inodes_mark(struct inodes *inodes, struct inode *inode);
void inodes_mark_all(struct inodes *inodes);
bool inodes_is_marked(struct inodes *inodes, const struct inode *inode);
int inodes_take_marked(struct inodes *inodes, struct inode ***ret, size_t *ret_count);

/* A lasting mark is not taken before inodes_end_lasting. An inode that others can change gets a plain one. */
void inodes_mark_lasting(struct inodes *inodes, struct inode *inode);
void inodes_end_lasting(struct inodes *inodes);

/* True if someone besides the caller has a reference, as each open file does. */
bool inodes_is_shared(struct inodes *inodes, const struct inode *inode);

/* An inode gets a key at most once. inodes_find_key returns a reference to the index'th that has it, or NULL.
 */
void inodes_set_key(struct inodes *inodes, struct inode *inode, uint64_t key);
struct inode *inodes_find_key(struct inodes *inodes, uint64_t key, size_t index);

/* Counts a watch, and sets is_watched unless the inode has a twin. */
void inodes_set_watched(struct inodes *inodes, struct inode *inode);

/* The watches in use. That of an inode which the kernel forgot stays, unless we saw the file deleted. */
size_t inodes_watch_count(struct inodes *inodes);

/* True, once, after an inode was marked because it lost its guard. */
bool inodes_take_lost_guard(struct inodes *inodes);

/* True, once, after a folder has lost its watch: the names cached in it are no longer guarded. */
bool inodes_take_unguarded(struct inodes *inodes);

/*
 * Points the inodes at new routes, with tree_lock held exclusively. A name that now means something else
 * is cut, which strands the inodes beneath it, and is reported to the callback under the table's lock.
 */
typedef void inodes_cut_fn(void *data, struct inode *dir, const char *name);
void inodes_reroute(struct inodes *inodes, const struct route *old, const struct route *new,
		    inodes_cut_fn *cut, void *data);
