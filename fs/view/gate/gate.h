/*
 * The one gate that every change to the volume passes:
 *
 *     r = gate_enter(view, &change);
 *     if (r == 0)
 *             r = gate_leave(view, &change, errno_result(the system call));
 *
 * gate_enter decides whether the change may happen (routes, file rules, the quota, the actor's cap) and
 * gives the old state to the history. gate_leave records what did, for the actor that asked. The caller holds
 * tree_lock throughout, so inodes_path gives true paths in both. Thread-safe.
 */
#pragma once

#include <sys/stat.h>

#include "fs/context/usage-scan.h"
#include "fs/view/common/actor.h"
#include "fs/view/inodes/inode.h"

enum change_kind {
	CHANGE_CREATE,   /* dir, name, mode, and the length of a symbolic link's target */
	CHANGE_LINK,     /* dir, name, inode, fd */
	CHANGE_REMOVE,   /* dir, name, mode, file, lost */
	CHANGE_RENAME,   /* dir, name, mode, file, to_dir, to_name; other and lost if something is replaced */
	CHANGE_EXCHANGE, /* dir, name, mode, file, to_dir, to_name, to_mode, other */
	CHANGE_WRITE,    /* inode, fd, pin, offset, length, overwritten, appends: data, or space for it */
	CHANGE_RESIZE,   /* inode, fd, length */
	CHANGE_MODE,     /* inode, fd, mode */
	CHANGE_ATTRIBUTES, /* inode, fd, sets_xattr: times, the owner or extended attributes */
};

/* The quota's notes, from gate_enter to gate_leave. */
struct charge {
	struct amount need;
	int64_t growth; /* bytes added less those freed, once it is done */
	int64_t size;   /* of inode or of lost, before the change */
	nlink_t links;
	pthread_mutex_t *lock;
};

/* The recorder's, likewise. */
struct note {
	struct step *step; /* NULL: the change is not recorded */
	char *path, *to;
	int error;         /* why it could not be */
	off_t journal_end; /* of a change that is put off: so much of the journal must be on the volume first
			    */
	off_t records[3];
	unsigned record_count;
	struct amount size_before;
	int64_t new_names;
	uint64_t linked_ino;
	bool changes_old, is_refresh, follows_others;
	bool keeps, has_moved; /* the file that loses a name is to go to the history, and has */
	bool is_provisional;   /* its record is void until it has been made */
	bool has_left;         /* something is moved to scratch or HOME */
};

struct change {
	enum change_kind kind;
	struct inode *inode;
	int fd; /* inode's backing file, perhaps O_PATH */
	struct inode *dir, *to_dir;
	const char *name, *to_name;
	mode_t mode, to_mode;
	const struct stat *lost; /* the file that loses a name, as it was before */
	int lost_dir_fd;         /* where that name is on the volume */
	const char *lost_name;
	const struct backing *file, *other; /* what is at name and at to_name, or what an undo restores */
	uint64_t restores;                  /* recorder.h */
	struct pin *pin;
	off_t offset, length;
	off_t overwritten; /* how much from offset on may get other bytes */
	bool sets_xattr;
	bool is_inclusive; /* a creation that would have opened the file, had it been there */
	bool appends;      /* the data goes to the end of the file, wherever that is by then */
	bool is_of_page;   /* the kernel writes back a mapping, through any file that is open for writing */
	bool is_put_off;   /* a removal that is made later, between recorder_confirm and recorder_after */
	struct charge charge;
	struct note note;
};

/* What is staged has no history until it is settled, and takes no room on the volume yet. */
static inline bool change_is_staged(const struct change *change)
{
	return (change->dir ?: change->inode)->is_staged;
}

/* Changes nothing: whether inode's data may be written at all, for open. */
int gate_may_write(const struct view *view, const struct inode *inode);

int gate_enter(struct view *view, struct change *change);

/* Follows each gate_enter that succeeded. result is a negative errno or a byte count, and is returned. */
int gate_leave(struct view *view, struct change *change, int result);

/* Between the two, makes the change. While the volume is full and history can make way, it tries again. */
#define GATE_CALL(view, change, call)                                                                        \
	({                                                                                                   \
		int result_;                                                                                 \
		do                                                                                           \
			result_ = (call);                                                                    \
		while (result_ < 0 && gate_make_way((view), (change), result_));                             \
		result_;                                                                                     \
	})
bool gate_make_way(struct view *view, const struct change *change, int code);

/* Starts an actor's log of changes, or gives one that has a log these watches (path-watch.h). */
int gate_begin_log(struct view *view, struct actor *actor, const json_t *watches, struct fault *fault);

/* Ends it, if there is one, and fills in the reply to control.h's "end". */
int gate_end_log(struct view *view, struct actor *actor, json_t *reply, struct fault *fault);
