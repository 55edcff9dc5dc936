/*
 * Fetching ahead, on network storage. Programs ask for one name or file at a time, and each costs a wait.
 * When a job has used a few in a folder, threads fetch the rest of it, and if the job walks, its folders too.
 * A job also gets the names that the last one used. Each use earns credit for a few more fetches, so they
 * stop when the job loses interest.
 *
 * What was fetched is newer than the start of every running job, and at most a few seconds old. It is dropped
 * when a lock is taken, or an answer turns out stale. The gate reports the view's own changes. A view that is
 * mounted uses none of it. Thread-safe. Its lock comes last but for those of single tables.
 */
#pragma once

#include "fs/view/inodes/resolve.h"

/* All of a small file, for an open file that has not reached the volume. */
struct file_data {
	struct backing backing;
	uint64_t stamp; /* stamp.h's */
	unsigned epoch, change_count;
	size_t size;
	char bytes[];
};

/* has_data says whether the kernel has all of a file, as it is now. */
void ahead_start(struct view *view, bool (*has_data)(struct view *view, const struct backing *file));

/* Drops all that was fetched. The second is for any actor's start, and the third for the last one's end. */
void ahead_forget(void);
void ahead_begin(void);
void ahead_end(void);

/*
 * A job has begun, and the kernel has let go of what it must. Unless that was next to nothing, as while the
 * view is alone, its first lookup starts fetching the names that were used since the last job began.
 */
void ahead_recall(bool is_alone);

/* During an edit nothing is answered from what was fetched: it must see what others write meanwhile. */
void ahead_pause(bool pauses);

/* Frees what is too old to be used. */
void ahead_expire(void);

/* The rest is under tree_lock. */

/* resolve_name for a lookup. A name is answered once, as the kernel asks again only when it has doubts. */
int ahead_resolve(struct view *view, struct inode *dir, const char *name, const struct place *place,
		  struct backing *ret);

/* False if nothing was fetched for the inode. */
bool ahead_stat(struct view *view, const struct inode *inode, struct backing *ret);

/* The same, and counts as a use of its name. The kernel keeps names for longer than what was fetched lasts.
 */
bool ahead_use_stat(struct view *view, const struct inode *inode, struct backing *ret);

/* As view.h's list_ahead. */
int ahead_list(struct view *view, struct inode *dir, dir_add_fn *add, void *data);

/* True if the folder is known to have no names left. */
bool ahead_is_empty(struct view *view, const struct inode *dir);

/* A file is being opened for reading, and the kernel lacks its data. NULL: the caller must read the volume.
 */
struct file_data *ahead_read(struct view *view, struct inode *inode);
void ahead_data_free(struct file_data *data);

/* False once the file may have changed since. It needs no lock. */
bool ahead_data_is_current(const struct file_data *data, const struct inode *inode);

/* The view has changed a file or folder, or made or removed a name. */
void ahead_note_change(const struct identity *file);
void ahead_note_name(const struct inode *dir, const char *name, bool is_gone);
