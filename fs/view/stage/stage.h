/*
 * Writing behind, on network storage. A folder that a job makes is the root of a staged tree: it is on the
 * volume at once, but all beneath it lives in a local folder, which the view serves as it would the volume.
 * Threads send it meanwhile. Settling a tree waits for them, records it in the history, and turns its inodes
 * and open files into those on the volume. docs/internals/stage.md gives the reasons.
 *
 * A tree is changed only by the job that made it, and only in ways that can be sent. Anything else settles it
 * first, and goes on as if it had never been staged. An inode is staged from its start, or never. So that
 * choice can be made before any lock is taken, and holds. Thread-safe.
 */
#pragma once

#include "fs/view/gate/gate.h"
#include "fs/view/inodes/resolve.h"

/* settings is control.h's "stage". Before the server confines itself, to which it adds *ret_dir_fd. */
int stage_open(const struct view *view, const json_t *settings, int *ret_dir_fd, struct fault *fault);

/* Until stage_allow, nothing is staged or put off. It takes no lock of the caller's, like all in this part.
 */
void stage_forbid(struct view *view);
void stage_allow(void);

/* Before an actor catches up with the volume. An undo needs the files' real numbers. */
void stage_begin_job(struct view *view, bool is_undo);

/* Now and then, in the actor's own thread: settles what it has left alone for long. */
#define STAGE_TICK_US 2000000
void stage_tick(struct view *view, struct actor *actor);

/* Returns when all of the actor's is on the volume, or has failed, and fills in the reply to "end". */
void stage_end_job(struct view *view, struct actor *actor, json_t *reply);

/* Waits until what was written before is on the volume. Trees stay staged. The second never waits. */
void stage_flush(void);
bool stage_has_backlog(void);
bool stage_is_on(void);

/* Before a request is served. The caller holds no lock, and fails the request with any error. */

/* For what only the volume can do to an inode: locks, extended attributes and the like. */
void stage_settle(struct view *view, struct inode *inode);

/* Both settle the tree if a direct writer has made the name, or changed the file. stage_before_open calls the
 * second. */
void stage_before_lookup(struct view *view, struct inode *dir, const char *name);
void stage_before_reading(struct view *view, struct inode *inode);

/* Its times, or so many bytes of its data. */
int stage_before_change(struct view *view, struct inode *inode, int64_t bytes);
int stage_before_resize(struct view *view, struct inode *inode);
int stage_before_mode(struct view *view, struct inode *inode, mode_t mode);
int stage_before_open(struct view *view, struct inode *inode, int flags);

/* For CHANGE_CREATE and CHANGE_LINK. flags are those of an open, or 0. */
void stage_before_make(struct view *view, const struct change *change, int flags);
int stage_before_remove(struct view *view, struct inode *dir, const char *name);

/* If it sets *ret_forbids, even when it fails, stage_allow must follow the rename. */
int stage_before_rename(struct view *view, const struct change *change, bool *ret_forbids);

/* While it is served, under tree_lock. */

/* The view has made this folder on the volume, and asked for that at began_us by the node's clock. */
void stage_plant(struct view *view, const struct change *change, struct inode *inode,
		 const struct backing *made, int64_t began_us);

/* A name was made in a folder that may be staged, whose descriptor this is. If it fails, the name is gone. */
int stage_note_made(struct view *view, const struct change *change, int dir_fd, struct backing *made);

/*
 * After a change of a folder's names. True if that has found the stage's disk full. The tree is then settled,
 * tree_lock has been released, and the request must start over.
 */
bool stage_gives_way(struct view *view, struct inode *dir, int result);

/* After the gate, for any change of data or attributes. Returns result. */
int stage_note_change(const struct change *change, int result);

/* The device of the files in a staged folder. */
dev_t stage_device(void);

/* The present for an inode's times, as futimens takes it. */
struct timespec stage_now(const struct inode *inode);

/* In place of unlinkat and renameat, in a staged folder. After -ESTALE the kernel's retry settles the tree.
 */
int stage_unlink(const struct change *change, int dir_fd, int flags);
int stage_rename(const struct change *change, int from_fd, int to_fd);

/* In place of fsync. */
int stage_sync(struct inode *inode);

/* After any rename. An index of git's may have got the numbers that staged files show. */
void stage_note_rename(struct view *view, const struct change *change);
