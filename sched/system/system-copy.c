#include "sched/system/system-copy.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/path.h"
#include "base/tree.h"
#include "sched/init/host-paths.h"
#include "sched/system/etc-rule.h"
#include "sched/system/etc-shapes.h"
#include "sched/system/stamps.h"
#include "sched/system/var-rule.h"

#define COPY_NAME "workfs-system"
#define DRAFT_NAME "draft"

/* Past these, a part of /etc is left out. */
#define DEPTH_MAX 16
#define FOLDER_ENTRIES_MAX 4096
#define FILE_SIZE_MAX (16 << 20)

/* Packages' files have no stamps, and neither have the copy's, which a cleaner may remove. */
#define TRUSTED_US 60000000

struct system_copy {
	char *path, *volume_path;

	pthread_mutex_t lock; /* for the rest, and the folder */
	struct stamps stamps;
	int64_t trusted_until_us;
	uint64_t version;
};

/* One pass over the host. */
struct sync {
	struct system_copy *copy;
	struct shipped shipped;
	int root_fd;
	char path[PATH_MAX]; /* on the host, of what is being copied */
	bool has_changed;
};

int system_copy_new(const char *parent, const char *volume_path, struct system_copy **ret,
		    struct fault *fault)
{
	AUTO(system_copy_free) struct system_copy *copy = calloc(1, sizeof(*copy));

	if (copy) {
		pthread_mutex_init(&copy->lock, NULL);
		copy->path = path_join(parent, COPY_NAME);
		copy->volume_path = strdup(volume_path);
	}
	if (!copy || !copy->path || !copy->volume_path)
		return fault_set(fault, -ENOMEM, "name the copy of /etc");
	*ret = TAKE(copy);
	return 0;
}

void system_copy_free(struct system_copy *copy)
{
	if (!copy)
		return;
	stamps_clear(&copy->stamps);
	pthread_mutex_destroy(&copy->lock);
	free(copy->path);
	free(copy->volume_path);
	free(copy);
}

const char *system_copy_path(const struct system_copy *copy)
{
	return copy->path;
}

static int sync_remove(struct sync *sync, int dir_fd, const char *name)
{
	sync->has_changed = true;
	return tree_remove(dir_fd, name, &(struct fault){ 0 });
}

/* Opens the folder, which it makes if need be. */
static int put_folder(struct sync *sync, int dir_fd, const char *name)
{
	int fd = open_beneath(dir_fd, name, O_RDONLY | O_DIRECTORY, 0), r;

	if (fd != -ENOENT && fd != -ENOTDIR && fd != -ELOOP)
		return fd;
	sync->has_changed = true;
	r = fd == -ENOENT ? 0 : sync_remove(sync, dir_fd, name);
	r = r ?: errno_result(mkdirat(dir_fd, name, 0755)) ?: errno_result(fchmodat(dir_fd, name, 0755, 0));
	return r < 0 ? r : open_beneath(dir_fd, name, O_RDONLY | O_DIRECTORY, 0);
}

static int put_link(struct sync *sync, int dir_fd, const char *name, const char *destination)
{
	char old[PATH_MAX] = "";
	bool is_missing = readlinkat(dir_fd, name, old, PATH_MAX - 1) < 0 && errno == ENOENT;

	if (!strcmp(old, destination))
		return 0;
	sync->has_changed = true;
	return (is_missing ? 0 : sync_remove(sync, dir_fd, name))
		       ?: errno_result(symlinkat(destination, dir_fd, name));
}

static int write_over(int dir_fd, const char *name, const struct file_content *content)
{
	AUTO(close) int fd = open_beneath(dir_fd, name, O_WRONLY | O_NONBLOCK, 0);

	if (fd < 0)
		return fd;
	return io_write_all(fd, content->data, content->size) ?: errno_result(ftruncate(fd, (off_t)content->size))
	       ?: errno_result(fchmod(fd, content->mode));
}

/* Replacing a file would take running jobs' masks off it. Only the loader's cache, which they map, must be.
 */
static int put_file(struct sync *sync, int dir_fd, const char *name, struct file_content content)
{
	/* Whatever the umask is. */
	const struct stat like = { .st_mode = content.mode, .st_uid = geteuid(), .st_gid = getegid() };
	AUTO(close) int fd = open_beneath(dir_fd, name, O_RDONLY | O_NONBLOCK, 0);
	AUTO(free) char *old = NULL;
	size_t size = 0;
	int r = fd < 0 ? fd : io_read_all(fd, content.size, &old, &size);

	if (r >= 0 && size == content.size && memcmp(old, content.data, size) == 0)
		return 0;
	sync->has_changed = true;
	if ((r >= 0 || r == -EFBIG) && strcmp(name, "ld.so.cache") != 0)
		return write_over(dir_fd, name, &content);
	if (r == -EISDIR && (r = sync_remove(sync, dir_fd, name)) < 0)
		return r;
	content.like = &like;
	return file_put(sync->root_fd, DRAFT_NAME, dir_fd, name, &content);
}

static const char *sync_relative(const struct sync *sync)
{
	return sync->path + strlen("/etc/");
}

/* False if jobs must not have any of it. *ret_data is the caller's to free in either case. */
static bool read_public(int dir_fd, const char *name, char **ret_data, struct file_content *ret)
{
	AUTO(close) int fd = openat(dir_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || !(status.st_mode & S_IROTH) ||
	    io_read_all(fd, FILE_SIZE_MAX, ret_data, &ret->size) < 0)
		return false;
	ret->data = *ret_data;
	ret->mode = status.st_mode & S_IXOTH ? 0755 : 0644;
	return !data_holds_private_key(ret->data, ret->size);
}

/* These five return 1 if the name is in the copy, 0 if it is left out, or a negative errno. */
static int copy_shipped(struct sync *sync, int from_fd, int to_fd, const char *name)
{
	AUTO(free) char *data = NULL;
	struct file_content content = { 0 };

	if (!shipped_has(&sync->shipped, sync_relative(sync)) ||
	    !read_public(from_fd, name, &data, &content) ||
	    !shipped_is_unchanged(&sync->shipped, sync_relative(sync), data, content.size))
		return 0;
	return put_file(sync, to_fd, name, content) ?: 1;
}

static int copy_extract(struct sync *sync, int from_fd, int to_fd, const char *name)
{
	const struct etc_shape *shape = etc_shape_find(sync_relative(sync));
	AUTO(buffer_clear) struct buffer parts = { 0 };
	AUTO(free) char *data = NULL;
	struct file_content content = { 0 };
	int r;

	if (!shape)
		return 0;
	stamps_add(&sync->copy->stamps, sync->path);
	if (!read_public(from_fd, name, &data, &content))
		return 0;
	r = etc_shape_extract(shape, data, content.size, &parts);
	if (r < 0 || buffer_size(&parts) == 0)
		return r;
	content.data = buffer_front(&parts);
	content.size = buffer_size(&parts);
	return put_file(sync, to_fd, name, content) ?: 1;
}

static int copy_link(struct sync *sync, int from_fd, int to_fd, const char *name)
{
	char destination[PATH_MAX] = "";

	if (readlinkat(from_fd, name, destination, PATH_MAX - 1) <= 0)
		return 0;
	return put_link(sync, to_fd, name, destination) ?: 1;
}

static int copy_entries(struct sync *sync, DIR *from, int to_fd, int depth);

static int copy_folder(struct sync *sync, int from_fd, int to_fd, const char *name, int depth)
{
	AUTO(closedir) DIR *from = dir_adopt(open_beneath(from_fd, name, O_RDONLY | O_DIRECTORY, 0));
	AUTO(close) int fd = from ? put_folder(sync, to_fd, name) : -1;

	if (!from)
		return 0;
	if (fd < 0)
		return fd;
	/* Process 1 mounts the host's own, which has only links, and many. */
	if (!strcmp(sync->path, ALTERNATIVES_PATH))
		return 1;
	return copy_entries(sync, from, fd, depth) ?: 1;
}

static int copy_entry(struct sync *sync, int from_fd, int to_fd, const char *name, int depth)
{
	const int flags = AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC;
	struct statx status;

	if (etc_is_left_out(sync_relative(sync)) || !strcmp(sync->path, sync->copy->volume_path) ||
	    path_beneath(sync->copy->path, sync->path) ||
	    statx(from_fd, name, flags, STATX_TYPE | STATX_MODE, &status) < 0)
		return 0;
	if (S_ISLNK(status.stx_mode))
		return copy_link(sync, from_fd, to_fd, name);
	if (S_ISREG(status.stx_mode))
		return copy_shipped(sync, from_fd, to_fd, name) ?: copy_extract(sync, from_fd, to_fd, name);
	if (!S_ISDIR(status.stx_mode))
		return 0;
	/* What is mounted elsewhere in /etc, such as a pod's secrets, is no package's. */
	if (etc_shapes_reach(sync_relative(sync)))
		stamps_add(&sync->copy->stamps, sync->path);
	else if ((status.stx_attributes & STATX_ATTR_MOUNT_ROOT) &&
		 strcmp(sync->path, ALTERNATIVES_PATH) != 0)
		return 0;
	if ((~status.stx_mode & (S_IROTH | S_IXOTH)) || depth == DEPTH_MAX)
		return 0;
	return copy_folder(sync, from_fd, to_fd, name, depth + 1);
}

/* kept has the names that a folder of the copy is to keep. */
static int kept_add(struct table *kept, const char *name)
{
	return file_map_add(kept, 0, text_hash(name)) ? 0 : -ENOMEM;
}

static void auto_kept_clear(struct table *kept)
{
	file_map_clear(kept);
}

static int remove_others(struct sync *sync, int dir_fd, struct table *kept)
{
	AUTO(closedir) DIR *dir = dir_open(dir_fd);
	int r = dir ? 0 : -errno;

	for (struct dirent *entry; r == 0 && dir && dir_next(dir, &entry) > 0;)
		if (!file_map_find(kept, 0, text_hash(entry->d_name)))
			r = sync_remove(sync, dir_fd, entry->d_name);
	return r;
}

static int put_own_files(struct sync *sync, int etc_fd, struct table *kept)
{
	int r = put_link(sync, etc_fd, "mtab", "/proc/self/mounts") ?: kept_add(kept, "mtab");

	for (size_t i = 0; r == 0 && i < COUNT_OF(own_etc_files); i++) {
		const char *name = own_etc_files[i].name, *text = own_etc_files[i].text;
		const struct file_content content = { .data = text, .size = strlen(text), .mode = 0644 };

		r = put_file(sync, etc_fd, name, content) ?: kept_add(kept, name);
	}
	return r;
}

static int copy_entries(struct sync *sync, DIR *from, int to_fd, int depth)
{
	AUTO(kept_clear) struct table kept = { 0 };
	size_t length = strlen(sync->path);
	int r = depth == 0 ? put_own_files(sync, to_fd, &kept) : 0;

	for (struct dirent *entry; r >= 0 && kept.count < FOLDER_ENTRIES_MAX && dir_next(from, &entry) > 0;) {
		if (file_map_find(&kept, 0, text_hash(entry->d_name)) ||
		    snprintf(sync->path + length, PATH_MAX - length, "/%s", entry->d_name) >=
			    (int)(PATH_MAX - length))
			continue;
		r = copy_entry(sync, dirfd(from), to_fd, entry->d_name, depth);
		if (r > 0)
			r = kept_add(&kept, entry->d_name);
	}
	if (r < 0)
		return r;
	sync->path[length] = 0;
	return remove_others(sync, to_fd, &kept);
}

static int copy_etc(struct sync *sync)
{
	AUTO(close) int to_fd = put_folder(sync, sync->root_fd, "etc");
	AUTO(closedir) DIR *etc = to_fd < 0 ? NULL : opendir("/etc");

	if (!etc)
		return to_fd < 0 ? to_fd : -errno;
	return etc_rule_load(&sync->shipped) ?: copy_entries(sync, etc, to_fd, 0);
}

/* The folders of the copy that only name what was found. */
struct outline {
	struct sync *sync;
	int fds[COUNT_OF(outlined_folders)], strays_fd;
	struct table kept[COUNT_OF(outlined_folders)], kept_strays;
};

/* A mask goes with the file that it covered, so one that is replaced must change the copy. */
static int outline_add_stray(void *data, const char *path, ino_t inode)
{
	struct outline *outline = data;
	char name[48];

	snprintf(name, sizeof(name), "%jx-%jx", (uintmax_t)text_hash(path), (uintmax_t)inode);
	return put_link(outline->sync, outline->strays_fd, name, path)
		       ?: kept_add(&outline->kept_strays, name);
}

static int outline_add(void *data, const char *path)
{
	struct outline *outline = data;

	for (size_t i = 0; i < COUNT_OF(outlined_folders); i++) {
		const char *name = path_beneath(path, outlined_folders[i]);
		AUTO(close) int fd = name ? put_folder(outline->sync, outline->fds[i], name) : -1;

		if (name)
			return fd < 0 ? fd : kept_add(&outline->kept[i], name);
	}
	return 0;
}

static int outline_var(struct sync *sync)
{
	AUTO(close) int var_fd = put_folder(sync, sync->root_fd, "var");
	AUTO(close) int strays_fd = var_fd < 0 ? var_fd : put_folder(sync, sync->root_fd, STRAYS_NAME);
	struct outline outline = { .sync = sync, .strays_fd = strays_fd };
	const struct var_search search = { sync->copy->volume_path, &sync->copy->stamps, outline_add,
					   outline_add_stray, &outline };
	int r = strays_fd < 0 ? strays_fd : 0;

	for (size_t i = 0; i < COUNT_OF(outlined_folders); i++) {
		outline.fds[i] = r < 0 ? r : put_folder(sync, sync->root_fd, outlined_folders[i] + 1);
		r = outline.fds[i] < 0 ? outline.fds[i] : 0;
	}
	r = r ?: var_rule_search(&search);
	for (size_t i = 0; i < COUNT_OF(outlined_folders); i++) {
		r = r ?: remove_others(sync, outline.fds[i], &outline.kept[i]);
		auto_kept_clear(&outline.kept[i]);
		fd_close(&outline.fds[i]);
	}
	r = r ?: remove_others(sync, strays_fd, &outline.kept_strays);
	auto_kept_clear(&outline.kept_strays);
	return r;
}

/* Each stamp is taken before what it vouches for is read. */
static int copy_sync(struct system_copy *copy, struct fault *fault)
{
	struct sync sync = { .copy = copy, .path = "/etc" };
	int r;

	copy->trusted_until_us = 0;
	stamps_clear(&copy->stamps);
	stamps_add(&copy->stamps, "/etc");
	for (size_t i = 0; i < ETC_RECORD_COUNT; i++)
		stamps_add(&copy->stamps, etc_records[i]);
	mkdir(copy->path, 0700);
	sync.root_fd = errno_result(open(copy->path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
	r = sync.root_fd < 0 ? sync.root_fd : copy_etc(&sync) ?: outline_var(&sync);
	stamps_add_passage(&copy->stamps, copy->path);
	shipped_clear(&sync.shipped);
	fd_close(&sync.root_fd);
	copy->version += sync.has_changed;
	if (r < 0) {
		fault_set(fault, r, "copy \"%s\" into \"%s\"", sync.path, copy->path);
		return fault_remedy(fault, "the runtime folder must be there, with a few MB free");
	}
	if (copy->stamps.error == 0)
		copy->trusted_until_us = clock_steady_us() + TRUSTED_US;
	return 0;
}

int system_copy_refresh(struct system_copy *copy, uint64_t *ret_version, struct fault *fault)
{
	int r = 0;

	pthread_mutex_lock(&copy->lock);
	if (clock_steady_us() >= copy->trusted_until_us || !stamps_are_current(&copy->stamps))
		r = copy_sync(copy, fault);
	if (r == 0 && ret_version)
		*ret_version = copy->version;
	pthread_mutex_unlock(&copy->lock);
	return r;
}
