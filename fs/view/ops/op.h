/* What the handlers of the kernel's requests share. Each file of this folder fills in its part of the table.
 */
#pragma once

#include "base/guard.h"
#include "fs/view/cache/ahead.h"
#include "fs/view/cache/cache-policy.h"
#include "fs/view/gate/access.h"
#include "fs/view/gate/gate.h"
#include "fs/view/gate/git-dir.h"
#include "fs/view/gate/recorder.h"
#include "fs/view/inodes/request.h"
#include "fs/view/inodes/resolve.h"
#include "fs/view/stage/stage.h"

/* What may reach the volume of a mode: no set-id bits. */
#define MODE_ALLOWED (S_IRWXU | S_IRWXG | S_IRWXO | S_ISVTX)

void op_lookup_register(struct fuse_lowlevel_ops *ops);
void op_name_register(struct fuse_lowlevel_ops *ops);
void op_attr_register(struct fuse_lowlevel_ops *ops);
void op_open_register(struct fuse_lowlevel_ops *ops);
void op_io_register(struct fuse_lowlevel_ops *ops);
void op_dir_register(struct fuse_lowlevel_ops *ops);
void op_xattr_register(struct fuse_lowlevel_ops *ops);

/* The kernel releases no file of a connection that was aborted. This does, once the workers have ended. */
void op_close_all(struct view *view);

/* The attributes as the view shows them. */
struct stat attr_shown(const struct view *view, const struct backing *backing);

/* A descriptor for changing attributes, when the request names no open file. Only the type may be known. */
int attr_reach_to_change(struct view *view, struct inode *inode, struct pin **ret,
			 struct backing *ret_backing);

/* Sets a file's size through the gate. is_writable: fd is open for writing, so the mode doesn't matter. */
int attr_resize(struct view *view, struct inode *inode, int fd, bool is_writable, off_t size);

/* Clears set-id bits that someone else gave a file, before it is written. A root server would keep them. */
int attr_drop_set_id(int fd, const struct backing *backing);

/*
 * Both count one lookup, which entry_undo takes back if the kernel never hears of it. The caller holds
 * tree_lock; for entry_record it also holds the name's lock.
 */
int entry_lookup(struct view *view, struct inode *dir, const char *name, struct fuse_entry_param *ret);
int entry_record(struct view *view, struct inode *dir, const char *name, const struct backing *backing,
		 struct fuse_entry_param *ret);
void entry_undo(struct view *view, const struct fuse_entry_param *entry);

/* entry_record for a name that the change has just made in this folder. */
int entry_record_made(struct view *view, const struct change *change, int dir_fd, struct backing *made,
		      struct fuse_entry_param *ret);

/* Answers with the entry, or with result if that is an error. */
void entry_reply(fuse_req_t req, int result, const struct fuse_entry_param *entry);

/* A change's result, or -ESTALE if it failed because another client has removed or replaced the folder. */
int entry_result(struct view *view, struct inode *dir, int result);

/* The folder in which a name is to be made or removed. */
int entry_parent(struct view *view, struct inode *dir, const char *name, struct pin **ret);
