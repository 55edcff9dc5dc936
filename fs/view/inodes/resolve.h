/*
 * From inodes to descriptors: the only way to the volume.
 *
 * Each step opens one name in its parent's descriptor, follows no link and checks the result against the
 * inode's identity. Operations then act on that descriptor, so no race can turn them on another file.
 * -ESTALE means that the name leads elsewhere now; the kernel then looks the path up afresh and retries.
 *
 * Callers hold tree_lock.
 */
#pragma once

#include <sys/stat.h>

#include "fs/view/common/view.h"
#include "fs/view/inodes/fd-cache.h"

/* What is known of a backing file. */
struct backing {
	struct stat st;
	struct identity identity;
	ino_t number; /* identity_number; unset for what is virtual */
	bool is_kept; /* it has one link more than st says, in the history */
};

static inline pthread_mutex_t *name_lock(struct view *view, const struct inode *dir, const char *name)
{
	return &view->name_locks[name_hash(dir, name) % VIEW_NAME_LOCKS];
}

/* The inode number that the view shows. */
ino_t identity_number(const struct view *view, const struct identity *identity);

/* Examines name in the folder fd, or fd itself for "". Asks the server where the volume has one. */
int backing_stat(const struct view *view, int fd, const char *name, struct backing *ret);

/* The same right after making the file, or setting its mode or times: the server's answer to that will do. */
int backing_stat_changed(const struct view *view, int fd, const char *name, struct backing *ret);

/* The same for what a virtual place stands for. */
int backing_virtual(const struct view *view, const struct place *place, struct backing *ret);

/* A path that leads to fd's own inode, even a symbolic link's, for the calls that refuse O_PATH. */
#define FD_PATH(fd) fd_path((fd), (char[32]){ 0 })
const char *fd_path(int fd, char buffer[32]);

/* A new descriptor for fd's inode, which the caller knows to be a folder or a regular file. */
int fd_reopen(int fd, int flags);

/* A descriptor for a folder that is not virtual. */
int resolve_dir(struct view *view, struct inode *dir, struct pin **ret);

/*
 * An O_PATH descriptor for a file, by one of its names. -ENOENT: the view itself has just removed that name.
 * It takes the name's lock, as the next two do, so the caller holds none.
 */
int resolve_link(struct view *view, const struct inode_name *name, struct inode *inode, struct pin **ret,
		 struct backing *ret_backing);

/* A descriptor, perhaps O_PATH, for any inode that is not virtual, even one that is open but has no name. */
int resolve_inode(struct view *view, struct inode *inode, struct pin **ret, struct backing *ret_backing);

/* The same for opening: -ESTALE rather than an open file that has been replaced under its name. */
int resolve_current(struct view *view, struct inode *inode, struct pin **ret, struct backing *ret_backing);

/* As resolve_inode, for the attributes alone. */
int resolve_stat(struct view *view, struct inode *inode, struct backing *ret);

/*
 * Opens a regular file for reading by its newest name, and checks it only afterwards: so a watch must just
 * have shown it unchanged. After -ESTALE, resolve_current finds the cause or another way.
 */
int resolve_to_read(struct view *view, struct inode *inode);

/* Examines whatever name leads to now, given its place. */
int resolve_name(struct view *view, struct inode *dir, const char *name, const struct place *place,
		 struct backing *ret);

/* An O_PATH descriptor for whatever name leads to now, given its place, which is not virtual. */
int resolve_open(struct view *view, struct inode *dir, const char *name, const struct place *place);

/* True if the name still leads to the inode. */
bool resolve_matches(struct view *view, const struct inode_name *name, const struct inode *inode);
