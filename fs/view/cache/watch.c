#include "fs/view/cache/watch.h"

#include <fcntl.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>
#include <sys/fanotify.h>
#include <sys/ioctl.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/dir.h"
#include "base/path.h"
#include "fs/view/inodes/resolve.h"

#define NAME_EVENTS (FAN_CREATE | FAN_DELETE | FAN_MOVED_FROM | FAN_MOVED_TO)
#define INODE_EVENTS (FAN_MODIFY | FAN_ATTRIB | FAN_CLOSE_WRITE | FAN_MOVE_SELF | FAN_DELETE_SELF)
/* More than a header, two file handles and a name. */
#define EVENT_SIZE_MAX 1024
#define TREE_ENTRIES_MAX 100000
#define TREE_DEPTH_MAX 24

static _Atomic pid_t self;

int watch_open(void)
{
	self = getpid();
	return errno_result(
		fanotify_init(FAN_CLOEXEC | FAN_NONBLOCK | FAN_REPORT_FID | FAN_REPORT_DFID_NAME, O_RDONLY));
}

size_t watch_budget(void)
{
	AUTO(close) int fd = open("/proc/sys/fs/fanotify/max_user_marks", O_RDONLY | O_CLOEXEC);
	const char *forced = getenv("WORKFS_VIEW_WATCHES");
	char text[32] = "";

	if (forced)
		return strtoul(forced, NULL, 10);
	return fd >= 0 && read(fd, text, sizeof(text) - 1) > 0 ? strtoul(text, NULL, 10) / 4 : 8192;
}

static uint64_t key_of(const struct file_handle *handle)
{
	return XXH64(handle->f_handle, handle->handle_bytes, handle->handle_type) ?: 1;
}

int watch_key(int fd, uint64_t *ret)
{
	union {
		struct file_handle handle;
		char room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
	} found = { .handle.handle_bytes = MAX_HANDLE_SZ };
	int mount_id;

	if (name_to_handle_at(fd, "", &found.handle, &mount_id, AT_EMPTY_PATH) < 0)
		return errno_result(-1);
	*ret = key_of(&found.handle);
	return 0;
}

int watch_add(int group, int fd, bool is_folder)
{
	uint64_t events = INODE_EVENTS | (is_folder ? NAME_EVENTS | FAN_ONDIR | FAN_EVENT_ON_CHILD : 0);

	return errno_result(fanotify_mark(group, FAN_MARK_ADD, events, AT_FDCWD, FD_PATH(fd)));
}

struct walk {
	int group;
	dev_t dev;
	size_t folders_left, entries_left;
};

// NOLINTNEXTLINE(misc-no-recursion): TREE_DEPTH_MAX bounds it
static int walk_folder(struct walk *walk, int parent, const char *name, unsigned depth)
{
	AUTO(closedir) DIR *stream = dir_open_beneath(parent, name);
	struct dirent *found;
	struct stat st;
	int r;

	if (!stream)
		return errno == ENOTDIR || errno == ELOOP ? 0 : errno_result(-1);
	if (fstat(dirfd(stream), &st) < 0 || (depth && st.st_dev != walk->dev))
		return -EXDEV;
	if (depth > TREE_DEPTH_MAX || !walk->folders_left)
		return -E2BIG;
	walk->dev = st.st_dev;
	walk->folders_left--;
	r = watch_add(walk->group, dirfd(stream), true);
	while (r == 0 && (r = dir_next(stream, &found)) > 0) {
		bool may_be_folder = found->d_type == DT_DIR || found->d_type == DT_UNKNOWN;

		if (!walk->entries_left--)
			return -E2BIG;
		r = may_be_folder ? walk_folder(walk, dirfd(stream), found->d_name, depth + 1) : 0;
	}
	return r;
}

int watch_add_tree(int group, int fd, size_t folders_max)
{
	struct walk walk = { .group = group, .folders_left = folders_max, .entries_left = TREE_ENTRIES_MAX };
	int r = walk_folder(&walk, fd, ".", 0);

	return r < 0 ? r : (int)(folders_max - walk.folders_left);
}

/* Events are aligned to 4 bytes only, so their headers are copied out. */
static struct notice notice_of(const struct fanotify_event_metadata *event, const char *start)
{
	struct notice notice = { .is_own = event->pid == self,
				 .is_certain = event->mask &
					       ~(uint64_t)(FAN_CLOSE_WRITE | FAN_DELETE_SELF | FAN_ONDIR),
				 .is_gone = event->mask & FAN_DELETE_SELF,
				 .is_move = event->mask & (FAN_MOVE | FAN_MOVE_SELF),
				 .is_of_name = event->mask & NAME_EVENTS,
				 .is_of_folder = event->mask & FAN_ONDIR };

	if (event->mask & FAN_Q_OVERFLOW)
		return (struct notice){ .is_loss = true };
	for (size_t at = event->metadata_len; at < event->event_len;) {
		const struct fanotify_event_info_fid *info = (const void *)(start + at);
		const struct file_handle *handle = (const void *)info->handle;

		if (info->hdr.info_type == FAN_EVENT_INFO_TYPE_DFID_NAME) {
			notice.dir = key_of(handle);
			notice.name = (const char *)handle->f_handle + handle->handle_bytes;
			if (strcmp(notice.name, ".") == 0)
				notice.inode = notice.dir;
		} else if (info->hdr.info_type == FAN_EVENT_INFO_TYPE_FID ||
			   info->hdr.info_type == FAN_EVENT_INFO_TYPE_DFID) {
			notice.inode = key_of(handle);
		}
		at += info->hdr.len;
	}
	/* The kernel leaves out a handle that it has no memory for. */
	return notice.dir || notice.inode ? notice : (struct notice){ .is_loss = true };
}

/* Returns how many it reported. *is_last: the queue has been emptied. */
static int batch_read(int group, watch_notice_fn *report, void *data, bool *is_last)
{
	struct fanotify_event_metadata event;
	_Alignas(8) char events[16384];
	int size = errno_result(TEMP_FAILURE_RETRY(read(group, events, sizeof(events)))), count = 0;

	*is_last = size <= (int)sizeof(events) - EVENT_SIZE_MAX;
	if (size <= 0 && size != -EAGAIN)
		report(data, &(struct notice){ .is_loss = true });
	for (int at = 0; at < size; at += (int)event.event_len, count++) {
		struct notice notice;

		memcpy(&event, events + at, sizeof(event));
		notice = notice_of(&event, events + at);
		report(data, &notice);
	}
	return count;
}

void watch_read(int group, watch_notice_fn *report, void *data)
{
	bool is_last;
	int waiting = 0;

	batch_read(group, report, data, &is_last);
	/* It counts at least a header for each event. Reading until none is left might never end. */
	if (!is_last && ioctl(group, FIONREAD, &waiting) < 0)
		report(data, &(struct notice){ .is_loss = true });
	while (waiting > 0 && !is_last)
		waiting -= batch_read(group, report, data, &is_last) * (int)FAN_EVENT_METADATA_LEN;
}

uint64_t watch_mounts_digest(int fd)
{
	AUTO(free) char *top = realpath(FD_PATH(fd), NULL);
	FILE *table = top ? setmntent("/proc/self/mounts", "re") : NULL;
	char line[3 * PATH_MAX];
	struct mntent mount;
	uint64_t digest = 0;

	while (table && getmntent_r(table, &mount, line, sizeof(line))) {
		struct statx x = { 0 };

		if (!path_beneath(mount.mnt_dir, top))
			continue;
		/* One mount may have taken another's place. This asks no server. */
		statx(AT_FDCWD, mount.mnt_dir, AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, 0, &x);
		digest = XXH64(mount.mnt_dir, strlen(mount.mnt_dir),
			       digest + x.stx_ino + ((uint64_t)x.stx_dev_minor << 32));
	}
	if (table)
		endmntent(table);
	return digest;
}
