/*
 * The gate's part in the history: before a step first changes something that was there before it, the old
 * state goes to the volume. If that fails the step is lost, and the change goes ahead. Only an undo's is
 * refused.
 *
 * Thread-safe. The caller holds tree_lock, and whichever lock keeps others from making the same change.
 */
#pragma once

#include "fs/view/gate/gate.h"
#include "fs/view/gate/step.h"
#include "fs/view/inodes/handle.h"

/* recorder_after follows unless it fails, and returns by how much the history has grown. */
int recorder_before(struct view *view, struct change *change);
struct amount recorder_after(struct view *view, struct change *change, int result);

/* Makes a CHANGE_REMOVE of anything but a folder, by moving the file into the history if it is to be kept. */
int recorder_unlink(struct view *view, struct change *change);

/* Before a removal that was put off is made: has its records reach the volume. The caller holds no lock. */
void recorder_confirm(struct change *change);

enum staged_kind {
	STAGED_ROOT, /* whose making is on record */
	STAGED_NEW,
	STAGED_FURTHER_NAME,
};

/* What an actor had staged is on the volume like this. Folders come before what they hold. NULL: no path. */
void recorder_add_staged(struct view *view, struct actor *actor, enum staged_kind kind,
			 const struct backing *file, const char *path);

/* At each close of a file, and before its handle is released. The caller holds no lock. */
void recorder_close(const struct handle *handle);

/*
 * Before the gate, for a CHANGE_CREATE. If an undo has asked for a kept file instead (undo.h), this examines
 * that into *kept, and has the change bring it back. recorder_restore then makes it.
 */
int recorder_prepare_restore(struct view *view, struct change *change, struct backing *kept);
int recorder_restore(struct view *view, const struct change *change, int dir_fd, const char *stored);

/* The rest is for the recorder's own files, under the lock of steps. */

struct recording {
	struct view *view;
	struct change *change;
	struct step *step;
	bool survives;   /* the file that loses a name has another */
	bool must_write; /* a crash after the change must find the records */
};

/* recorder-data.c: changes in place. The first finds out whether there is anything to record, and its path.
 */
bool recorder_wants_data(struct recording *recording);
int recorder_before_data(struct recording *recording);
int recorder_after_data(struct recording *recording);
int recorder_save_xattrs(struct recording *recording, int fd, const struct backing *file, const char *path);

/* Keeps a file by a further name, or if it can't have one there, by a copy of all of it. */
int recorder_keep(struct recording *recording, int dir_fd, const char *stored, const struct backing *file);

/* recorder-names.c */
int recorder_before_names(struct recording *recording);
int recorder_after_names(struct recording *recording, int result);

/* A name that is about to go, and one that has come. */
int recorder_remove(struct recording *recording, int dir_fd, const char *stored, const struct backing *file,
		    const char *path);
int recorder_add(struct recording *recording, const struct backing *file, const char *path, bool is_new);

/* recorder-tree.c: the same for all of a tree that is moved to scratch or HOME, or from there. */
int recorder_remove_tree(struct recording *recording, struct inode *dir, const char *name, const char *path);
int recorder_add_tree(struct recording *recording, struct inode *dir, const char *name, const char *path);
