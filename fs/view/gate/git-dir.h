/*
 * Keeps what is written through a view from being run by git on the volume, or on a read-only mount.
 *
 * However git comes to a repository, it takes settings and hooks only from a folder that has "objects" and
 * "refs", or "commondir". Here that is a git directory, whatever its name. Before a view makes one, or
 * changes one of git-names.h in one, the folder is split. Its files of those names move to their stored
 * names, where writable views find them from then on. Being the same inodes, they take along whatever is
 * open on them or linked to them. Under the real names trusted git gets other files, which no view can
 * reach to write: copies, if the repository was there before, and otherwise only git-config.h's result.
 *
 * All of that is inside the folder, so it holds wherever the folder is moved or unpacked.
 *
 * The same calls keep git-index.h's times, and git-split.h's placeholders: one beside a nested repository's
 * ".git", and one inside it, for when trusted git tracks files in that folder and so enters it. The other way
 * round, a trusted user's ".git" is shown as a stand-in: an empty, read-only repository that is not listed.
 *
 * Callers hold tree_lock. A lock file in the context's state makes the views of all nodes take turns. It
 * comes after a name's lock, and before the quota's.
 */
#pragma once

#include "fs/view/inodes/resolve.h"

/* resolve_name for a lookup. It also learns whether dir is split, on which place_stored_name relies. */
int git_dir_resolve(struct view *view, struct inode *dir, const char *name, struct backing *ret);

/* The kernel is about to learn of inode under this name. */
void git_dir_note(const struct inode *dir, const char *name, struct inode *inode);

/* False for an entry on the volume that is not this view's to show. */
bool git_dir_shows(struct view *view, struct inode *dir, const char *stored);

/* Before a file or folder is changed, linked or opened for writing. Free but for git's names, once each. */
int git_dir_before_change(struct view *view, struct inode *inode);

/* Before a name is removed, or renamed to another. */
int git_dir_before_loss(struct view *view, struct inode *dir, const char *name, bool is_renamed);

/*
 * Before a name is made or replaced, or two are exchanged; other_dir is NULL unless they are. *lock_fd starts
 * as -1 under AUTO(storage_unlock), and must last until the change is made.
 */
int git_dir_before_name(struct view *view, struct inode *dir, const char *name, struct inode *other_dir,
			const char *other_name, int *lock_fd);

/* True if this name would make a plain folder one that these calls change. No staged folder is such a one. */
bool git_dir_is_concerned(struct view *view, struct inode *dir, const char *name);

/* -EEXIST if a direct writer has made it one on the volume, and this path leads through one of git's names.
 */
int git_dir_check_staged(const struct view *view, int root_fd, const char *path);

/* After that change, with the lock. If this fails, trusted git's config merely stays as it was. */
void git_dir_after_name(struct view *view, struct inode *dir, const char *name, int *lock_fd);

/* In its place, for a file that was made by opening it. */
void git_dir_after_create(struct inode *inode, const char *name);

/* After a name was removed, or renamed to another. */
void git_dir_after_loss(struct view *view, struct inode *dir, const char *name, int *lock_fd);
void git_dir_after_move(struct view *view, struct inode *dir, const char *name, struct inode *to_dir,
			const char *to_name, int *lock_fd);

/* After a close of an inode that has is_git_config set. */
void git_dir_after_write(struct view *view, struct inode *inode);

/* After the gate allowed removing or replacing a folder, and that gave -ENOTEMPTY. True: try again. */
bool git_dir_clear(struct view *view, struct inode *dir, const char *name);
