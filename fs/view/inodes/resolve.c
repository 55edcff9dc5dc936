#include "fs/view/inodes/resolve.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/buffer.h"
#include "base/guard.h"
#include "base/path.h"
#include "fs/history/store.h"
#include "fs/view/inodes/handle.h"
#include "fs/volume/storage.h"

static struct timespec time_of(struct statx_timestamp time)
{
	return (struct timespec){ .tv_sec = time.tv_sec, .tv_nsec = time.tv_nsec };
}

/* The server gives a removed file's number to the next one, but never its handle. This asks it nothing. */
static int nfs_identify(int fd, const char *name, struct identity *identity)
{
	union {
		struct file_handle head;
		char room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
	} handle = { .head.handle_bytes = MAX_HANDLE_SZ };
	int mount_id;

	if (name_to_handle_at(fd, name, &handle.head, &mount_id, AT_EMPTY_PATH) < 0)
		return errno == ENOENT || errno == ESTALE ? errno_result(-1) : 0;
	identity->birth = XXH32(handle.head.f_handle, handle.head.handle_bytes, 0) | 1;
	return 0;
}

ino_t identity_number(const struct view *view, const struct identity *identity)
{
	/* The view is one device, so the numbers of a mount or subvolume inside it must not clash. */
	if (identity->dev == view->home_dev || identity->dev == 0)
		return identity->ino;
	return identity->ino ^ (identity->dev * 0x9e3779b97f4a7c15ULL >> 41 << 40);
}

static int examine(const struct view *view, int fd, const char *name, int sync, struct backing *ret)
{
	int flags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | sync;
	struct statx x;
	struct stat kept;
	nlink_t hidden;
	int r;

	if (statx(fd, name, flags, STATX_BASIC_STATS | STATX_BTIME, &x) < 0)
		return errno_result(-1);
	ret->st = (struct stat){
		.st_dev = makedev(x.stx_dev_major, x.stx_dev_minor),
		.st_ino = x.stx_ino,
		.st_mode = x.stx_mode,
		.st_nlink = x.stx_nlink,
		.st_size = x.stx_size,
		.st_blksize = x.stx_blksize,
		.st_blocks = x.stx_blocks,
		.st_atim = time_of(x.stx_atime),
		.st_mtim = time_of(x.stx_mtime),
		.st_ctim = time_of(x.stx_ctime),
	};
	ret->identity =
		(struct identity){ .dev = ret->st.st_dev, .ino = x.stx_ino, .type = x.stx_mode & S_IFMT };
	/* overlayfs gives a file a new creation time, under the same number, when it copies it up. */
	if ((x.stx_mask & STATX_BTIME) && !view->births_change)
		ret->identity.birth = (uint32_t)x.stx_btime.tv_sec * 1000000000U + x.stx_btime.tv_nsec;
	ret->number = identity_number(view, &ret->identity);
	ret->is_kept = x.stx_nlink > 1 && !S_ISDIR(x.stx_mode) && ret->number == x.stx_ino &&
		       kept_stat(view->context, ret->number, &kept) == 0;
	ret->st.st_nlink -= ret->is_kept;
	if (!view->is_nfs)
		return 0;
	r = nfs_identify(fd, name, &ret->identity);
	hidden = handles_count_silly_names(view->handles, &ret->identity);
	ret->st.st_nlink -= hidden < ret->st.st_nlink ? hidden : ret->st.st_nlink;
	return r;
}

int backing_stat(const struct view *view, int fd, const char *name, struct backing *ret)
{
	return examine(view, fd, name, view->volume->is_local ? 0 : AT_STATX_FORCE_SYNC, ret);
}

/* FUSE always answers a change with the attributes, but would ask again. Other clients know what they lack.
 */
int backing_stat_changed(const struct view *view, int fd, const char *name, struct backing *ret)
{
	return examine(view, fd, name, view->is_fuse ? AT_STATX_DONT_SYNC : AT_STATX_SYNC_AS_STAT, ret);
}

int backing_virtual(const struct view *view, const struct place *place, struct backing *ret)
{
	bool is_file = place->route && place->route->kind == ROUTE_CONTENT;
	bool is_link = place->route && place->route->kind == ROUTE_LINK;

	if (!place->route)
		return -ESTALE;
	ret->st = (struct stat){
		.st_ino = place->zone >> 2 | 1ULL << 62,
		.st_mode = is_file   ? S_IFREG | 0444
			   : is_link ? S_IFLNK | 0777
				     : S_IFDIR | 0755,
		.st_nlink = 1,
		.st_size = is_file || is_link ? strlen(place->route->text) : 0,
		.st_atim = view->started,
		.st_mtim = view->started,
		.st_ctim = view->started,
	};
	ret->is_kept = false;
	ret->identity = (struct identity){ .ino = ret->st.st_ino, .type = ret->st.st_mode & S_IFMT };
	return 0;
}

const char *fd_path(int fd, char buffer[32])
{
	snprintf(buffer, 32, "/proc/self/fd/%d", fd);
	return buffer;
}

int fd_reopen(int fd, int flags)
{
	return errno_result(TEMP_FAILURE_RETRY(open(FD_PATH(fd), flags | O_CLOEXEC | O_NOCTTY)));
}

/* NFS trusts what it knows of a name until it sees that the folder has changed, so each is asked in turn. */
static int source_open(const struct volume *volume, const char *path)
{
	AUTO(free) char *copy = strdup(path);
	AUTO(close) int fd = copy ? errno_result(fcntl(volume->fd, F_DUPFD_CLOEXEC, 0)) : -ENOMEM;

	for (char *rest = copy; fd >= 0 && rest;) {
		AUTO(close) int parent = fd;

		storage_refresh(volume, parent);
		fd = open_beneath(parent, strsep(&rest, "/"), O_PATH | O_DIRECTORY, 0);
	}
	return fd < 0 ? fd : fd_take(&fd);
}

static int anchor_open(const struct view *view, const struct route *route)
{
	if (route->kind == ROUTE_CONTEXT)
		return errno_result(fcntl(view->context->fd, F_DUPFD_CLOEXEC, 0));
	if (view->is_nfs)
		return source_open(view->volume, route->text);
	return open_beneath(view->volume->fd, route->text, O_PATH | O_DIRECTORY, 0);
}

/* Takes the result of an open, and pins it if it is the inode's file. */
static int pin_checked(struct view *view, int opened, const struct inode *inode, struct pin **ret,
		       struct backing *ret_backing)
{
	AUTO(close) int fd = opened;
	int r = fd;

	/* A lookup has just asked the server about such a folder. */
	if (fd >= 0 && S_ISDIR(inode->identity.type) && inode->is_checked && !view->is_mounted)
		r = backing_stat_changed(view, fd, "", ret_backing);
	else if (fd >= 0)
		r = backing_stat(view, fd, "", ret_backing);
	if (r < 0)
		return r == -ENOENT || r == -ENOTDIR || r == -ELOOP ? -ESTALE : r;
	if (!identity_equal(&ret_backing->identity, &inode->identity))
		return -ESTALE;
	*ret = pin_new(fd_take(&fd));
	return *ret ? 0 : -ENOMEM;
}

static int child_open(const struct pin *pin, const struct inode_name *name)
{
	return open_beneath(pin->fd, place_stored_name(&name->dir->place, name->text), O_PATH | O_NOFOLLOW,
			    0);
}

/* Replaces *pin, the descriptor of dir's parent, with that of dir. An anchor needs none. */
static int dir_descend(struct view *view, struct inode *dir, struct pin **pin)
{
	AUTO(pin_put) struct pin *parent = TAKE(*pin);
	struct backing backing;
	struct inode_name name;
	int r = -ESTALE;

	if (place_is_anchor(&dir->place)) {
		r = anchor_open(view, dir->place.route);
	} else if (parent && inodes_name(view->inodes, dir, 0, &name)) {
		r = child_open(parent, &name);
		inodes_put(view->inodes, name.dir);
	}
	r = pin_checked(view, r, dir, pin, &backing);
	if (r == 0)
		fd_cache_add(view->fds, dir, *pin);
	return r;
}

static struct pin *dir_pin(struct view *view, struct inode *dir)
{
	if (!dir->stage_pin)
		return fd_cache_get(view->fds, dir);
	dir->stage_pin->refs++;
	return dir->stage_pin;
}

/* Climbs to a folder that is cached (*ret) or an anchor, and lists references to those above dir. */
static int dir_climb(struct view *view, struct inode *dir, struct buffer *above, struct pin **ret)
{
	struct inode_name name;

	while (!place_is_anchor(&dir->place)) {
		if (dir->place.is_virtual || !inodes_name(view->inodes, dir, 0, &name))
			return -ESTALE;
		dir = name.dir;
		*ret = dir_pin(view, dir);
		if (*ret || buffer_append(above, &dir, sizeof(void *)) < 0) {
			inodes_put(view->inodes, dir);
			return *ret ? 0 : -ENOMEM;
		}
	}
	return 0;
}

int resolve_dir(struct view *view, struct inode *dir, struct pin **ret)
{
	AUTO(pin_put) struct pin *pin = dir_pin(view, dir);
	AUTO(buffer_clear) struct buffer above = { 0 };
	int r = 0;

	if (!pin) {
		r = dir_climb(view, dir, &above, &pin);
		for (size_t left = buffer_size(&above); left; left -= sizeof(void *)) {
			struct inode *step;

			memcpy(&step, buffer_front(&above) + left - sizeof(void *), sizeof(void *));
			if (r == 0)
				r = dir_descend(view, step, &pin);
			inodes_put(view->inodes, step);
		}
		if (r == 0)
			r = dir_descend(view, dir, &pin);
	}
	if (r == 0)
		*ret = TAKE(pin);
	return r;
}

int resolve_link(struct view *view, const struct inode_name *name, struct inode *inode, struct pin **ret,
		 struct backing *ret_backing)
{
	GUARD(name_lock(view, name->dir, name->text));
	AUTO(pin_put) struct pin *dir = NULL;
	int r;

	if (inodes_peek(view->inodes, name->dir, name->text) != inode)
		return -ENOENT;
	r = resolve_dir(view, name->dir, &dir);
	if (r < 0 || !dir)
		return r < 0 && r != -ENOENT ? r : -ESTALE;
	return pin_checked(view, child_open(dir, name), inode, ret, ret_backing);
}

/* Tries each of a file's names. -ENOENT: it has none. */
static int file_by_name(struct view *view, struct inode *inode, struct pin **ret, struct backing *ret_backing)
{
	struct inode_name name;
	int r = -ENOENT;

	/* When a name has just gone, the next one has taken its index. */
	for (size_t i = 0; r < 0 && inodes_name(view->inodes, inode, i, &name); i += r != -ENOENT) {
		r = resolve_link(view, &name, inode, ret, ret_backing);
		inodes_put(view->inodes, name.dir);
	}
	return r;
}

static int inode_reach(struct view *view, struct inode *inode, bool current, struct pin **ret,
		       struct backing *ret_backing)
{
	AUTO(pin_put) struct pin *pin = NULL;
	int r;

	if (S_ISDIR(inode->identity.type)) {
		r = resolve_dir(view, inode, &pin);
	} else {
		r = file_by_name(view, inode, ret, ret_backing);
		if (r == 0 || (current && r == -ESTALE))
			return r;
		pin = fd_cache_get(view->fds, inode);
		if (!pin)
			pin = handles_borrow(view->handles, inode);
	}
	if (!pin)
		return r == -ENOENT ? -ESTALE : r;
	r = backing_stat(view, pin->fd, "", ret_backing);
	if (r == 0)
		*ret = TAKE(pin);
	else
		fd_cache_drop(view->fds, inode);
	return r;
}

int resolve_inode(struct view *view, struct inode *inode, struct pin **ret, struct backing *ret_backing)
{
	return inode_reach(view, inode, false, ret, ret_backing);
}

int resolve_current(struct view *view, struct inode *inode, struct pin **ret, struct backing *ret_backing)
{
	return inode_reach(view, inode, true, ret, ret_backing);
}

int resolve_stat(struct view *view, struct inode *inode, struct backing *ret)
{
	AUTO(pin_put) struct pin *pin = NULL;
	struct inode_name name;
	bool found = false;

	/* Nothing is done to the file, so its name will do in place of a descriptor. */
	if (view->volume->is_local && !S_ISDIR(inode->identity.type) &&
	    inodes_name(view->inodes, inode, 0, &name)) {
		struct place place = place_child(&name.dir->place, name.text);

		found = resolve_name(view, name.dir, name.text, &place, ret) == 0 &&
			identity_equal(&ret->identity, &inode->identity);
		inodes_put(view->inodes, name.dir);
	}
	return found ? 0 : resolve_inode(view, inode, &pin, ret);
}

int resolve_to_read(struct view *view, struct inode *inode)
{
	AUTO(pin_put) struct pin *dir = NULL;
	AUTO(close) int fd = -1;
	struct backing backing;
	struct inode_name name;

	if (!inodes_name(view->inodes, inode, 0, &name))
		return -ESTALE;
	/* O_NONBLOCK means nothing to a regular file, and is for a FIFO that has just taken its place. */
	if (resolve_dir(view, name.dir, &dir) == 0 && dir)
		fd = open_beneath(dir->fd, place_stored_name(&name.dir->place, name.text),
				  O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0);
	inodes_put(view->inodes, name.dir);
	if (fd < 0 || backing_stat(view, fd, "", &backing) < 0 ||
	    !identity_equal(&backing.identity, &inode->identity))
		return -ESTALE;
	return fd_take(&fd);
}

int resolve_name(struct view *view, struct inode *dir, const char *name, const struct place *place,
		 struct backing *ret)
{
	const char *stored = place_stored_name(&dir->place, name);
	AUTO(pin_put) struct pin *pin = NULL;
	int r;

	if (place->hidden)
		return -ENOENT;
	if (place->is_virtual)
		return backing_virtual(view, place, ret);
	if (place_is_anchor(place)) {
		AUTO(close) int fd = anchor_open(view, place->route);

		return fd < 0 ? fd : backing_stat(view, fd, "", ret);
	}
	r = resolve_dir(view, dir, &pin);
	if (r < 0 || !pin)
		return r < 0 ? r : -ESTALE;
	/*
	 * NFS trusts what it knows of a name until it sees that the folder has changed. In a job, the
	 * kernel's permission check has already had us examine the folder.
	 */
	if (!view->volume->is_local && view->is_mounted)
		r = backing_stat(view, pin->fd, "", ret);
	if (r == 0)
		r = backing_stat(view, pin->fd, stored, ret);
	if (r == -ESTALE)
		fd_cache_drop(view->fds, dir);
	return r;
}

int resolve_open(struct view *view, struct inode *dir, const char *name, const struct place *place)
{
	AUTO(pin_put) struct pin *pin = NULL;
	int r;

	if (place_is_anchor(place))
		return anchor_open(view, place->route);
	r = resolve_dir(view, dir, &pin);
	if (r < 0 || !pin)
		return r < 0 ? r : -ESTALE;
	return open_beneath(pin->fd, place_stored_name(&dir->place, name), O_PATH | O_NOFOLLOW, 0);
}

bool resolve_matches(struct view *view, const struct inode_name *name, const struct inode *inode)
{
	struct place place = place_child(&name->dir->place, name->text);
	struct backing backing;

	return resolve_name(view, name->dir, name->text, &place, &backing) == 0 &&
	       identity_equal(&backing.identity, &inode->identity);
}
