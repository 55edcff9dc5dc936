/* The files that are open through any of the views, each with a descriptor on the volume. Thread-safe. */
#pragma once

#include "fs/view/common/actor.h"
#include "fs/view/inodes/fd-cache.h"
#include "fs/view/inodes/writer-mark.h"

struct handles;

struct handle {
	struct view *view;
	struct actor *actor; /* who opened it, or NULL; a reference */
	struct pin *pin;     /* the open file; NULL until handles_attach */
	struct inode *inode; /* the caller keeps it alive */
	struct writer_mark mark;
	bool writable;
	bool is_new;                /* this open made the file */
	_Atomic int64_t append_end; /* on NFS, the file's size after the last append */
	atomic_bool is_deferred;    /* it has no pin yet: see deferred.h */
	struct list of_deferred;
	int64_t open_by_us;     /* steady; like of_deferred, under the lock of deferred opens */
	struct file_data *data; /* what was fetched ahead for it, or NULL */
	uint64_t silly_name;    /* silly_rename_of_fd's answer; the table's lock, like the next */
	struct table_item by_silly_name;
	atomic_bool dirty;            /* written since it was last flushed */
	struct list of_inode, of_all; /* the table's lock */
	atomic_bool has_failed;       /* the volume refused data that a write had accepted */
	bool is_counted;              /* it is in of_file, which only the reservation's lock may look at */
	struct list of_file;          /* the quota's lock */
	struct open_file *spare;      /* for the quota, so that attaching can't fail */
};

struct handles *handles_new(size_t limit, const struct view *view);

/* Reserves room for one open file, before anything is created. -EMFILE at the limit. */
int handles_reserve(struct view *view, struct actor *actor, struct handle **ret);

/* Takes a reference to pin. */
void handles_attach(struct handles *handles, struct handle *handle, struct inode *inode, struct pin *pin,
		    bool writable);

/* Closes the file, if one was attached, and frees the handle. True: has_failed was set. */
bool handles_release(struct handles *handles, struct handle *handle);

/* A reference to any descriptor open on the inode, or NULL. */
struct pin *handles_borrow(struct handles *handles, struct inode *inode);

/* The inode has lost a name on NFS. Notes which of its open files that has left as silly names. */
void handles_find_silly_names(struct handles *handles, struct inode *inode);

/* How many of an inode's links on the volume are such silly names. */
nlink_t handles_count_silly_names(struct handles *handles, const struct identity *identity);

/* Has the volume do what it does at close, and returns the error that close would give. */
int handle_flush(struct handle *handle);

/* Waits until the actor has no file open, or the time has passed. */
void handles_await_actor(struct handles *handles, const struct actor *actor, int timeout_ms);

/* Likewise until nobody has this file open for writing. False if someone still has. */
bool handles_await_writers(struct handles *handles, const struct identity *file, int timeout_ms);

/* Whether anyone has the file with this number in the view, or with 0 any file, open for writing. */
bool handles_have_writer(struct handles *handles, uint64_t number);

/* The same for one inode. */
bool handles_have_writer_of(struct handles *handles, struct inode *inode);

/* inodes_reidentify, for an inode that may be open. */
void handles_reidentify(struct handles *handles, struct inodes *inodes, struct inode *inode,
			const struct identity *identity);

/* Flushes an actor's files that are open for writing, or with NULL everyone's. Errors go to their actors. */
void handles_flush(struct handles *handles, struct actor *actor);

/* One of the files that a mount's users have open through the view, or NULL. It may be closed at any time. */
struct handle *handles_of_view(struct handles *handles, const struct view *view);
