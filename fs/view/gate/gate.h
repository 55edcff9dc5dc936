/*
 * The one gate that every change to the volume passes:
 *
 *     r = gate_enter(view, &change);
 *     if (r == 0)
 *             r = gate_leave(view, &change, errno_result(the system call));
 *
 * gate_enter decides whether the change may happen (routes, file rules, the quota, the actor's cap), and
 * gate_leave records what did, for the actor that asked. The caller holds tree_lock throughout, so
 * inodes_path gives true paths in both. Thread-safe.
 */
#pragma once

#include <sys/stat.h>

#include "fs/context/usage-scan.h"
#include "fs/view/common/actor.h"
#include "fs/view/inodes/inode.h"

enum change_kind {
	CHANGE_CREATE,     /* dir, name, mode, and the length of a symbolic link's target */
	CHANGE_LINK,       /* dir, name, inode, fd */
	CHANGE_REMOVE,     /* dir, name, mode, lost */
	CHANGE_RENAME,     /* dir, name, mode, to_dir, to_name, lost if something is replaced */
	CHANGE_EXCHANGE,   /* dir, name, mode, to_dir, to_name, to_mode */
	CHANGE_WRITE,      /* inode, fd, offset, length, appends: data is written or space allocated */
	CHANGE_RESIZE,     /* inode, fd, length */
	CHANGE_MODE,       /* inode, fd, mode */
	CHANGE_ATTRIBUTES, /* inode, fd: times, the owner or extended attributes */
};

/* The quota's notes, from gate_enter to gate_leave. */
struct charge {
	struct amount need;
	int64_t growth; /* bytes added less those freed, once it is done */
	int64_t size;   /* of inode or of lost, before the change */
	nlink_t links;
	pthread_mutex_t *lock;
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
	off_t offset, length;
	bool appends;    /* the data goes to the end of the file, wherever that is by then */
	bool is_of_page; /* the kernel writes back a mapping, through any file that is open for writing */
	struct charge charge;
};

/* Changes nothing: whether inode's data may be written at all, for open. */
int gate_may_write(const struct view *view, const struct inode *inode);

int gate_enter(struct view *view, struct change *change);

/* Follows each gate_enter that succeeded. result is a negative errno or a byte count, and is returned. */
int gate_leave(struct view *view, struct change *change, int result);

/* Starts an actor's log of changes, or gives one that has a log these watches (path-watch.h). */
int gate_begin_log(struct view *view, struct actor *actor, const json_t *watches, struct fault *fault);

/* Ends it, if there is one, and fills in the reply to control.h's "end". */
int gate_end_log(struct view *view, struct actor *actor, json_t *reply, struct fault *fault);
