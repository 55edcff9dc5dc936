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
	struct etc_rule rule;
	int root_fd;
	char path[PATH_MAX]; /* on the host, of what is being copied */
	bool has_changed;
};

/* The names that a folder of the copy is to keep. */
struct kept {
	struct table names;
	size_t count;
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

/* These four return 1 if the name is in the copy, 0 if it is left out, or a negative errno. */
static int copy_file(struct sync *sync, int from_fd, int to_fd, const char *name, enum etc_class class)
{
	AUTO(close) int fd = -1;
	AUTO(free) char *data = NULL;
	struct file_content content = { 0 };
	struct stat status;

	if (class == ETC_PACKAGED && !etc_rule_is_shipped(&sync->rule, sync_relative(sync)))
		return 0;
	fd = openat(from_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || !(status.st_mode & S_IROTH) ||
	    io_read_all(fd, FILE_SIZE_MAX, &data, &content.size) < 0 ||
	    !etc_rule_shows(&sync->rule, sync_relative(sync), class, data, content.size))
		return 0;
	content.data = data;
	content.mode = status.st_mode & S_IXOTH ? 0755 : 0644;
	return put_file(sync, to_fd, name, content) ?: 1;
}

static int copy_link(struct sync *sync, int from_fd, int to_fd, const char *name)
{
	char destination[PATH_MAX] = "";

	if (readlinkat(from_fd, name, destination, PATH_MAX - 1) <= 0)
		return 0;
	return put_link(sync, to_fd, name, destination) ?: 1;
}

static int copy_entries(struct sync *sync, DIR *from, int to_fd, enum etc_class class, int depth);

static int copy_folder(struct sync *sync, int from_fd, int to_fd, const char *name, enum etc_class class,
		       int depth)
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
	return copy_entries(sync, from, fd, class, depth) ?: 1;
}

static int copy_entry(struct sync *sync, int from_fd, int to_fd, const char *name, enum etc_class parent,
		      int depth)
{
	const int flags = AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC;
	enum etc_class class = etc_classify(sync_relative(sync), parent);
	struct statx status;

	if (class == ETC_LEFT_OUT || !strcmp(sync->path, sync->copy->volume_path) ||
	    path_beneath(sync->copy->path, sync->path) ||
	    statx(from_fd, name, flags, STATX_TYPE | STATX_MODE, &status) < 0)
		return 0;
	if (S_ISLNK(status.stx_mode))
		return copy_link(sync, from_fd, to_fd, name);
	if (class == ETC_GENERATED)
		stamps_add(&sync->copy->stamps, sync->path);
	if (S_ISREG(status.stx_mode))
		return copy_file(sync, from_fd, to_fd, name, class);
	/* What is mounted in /etc, such as a pod's secrets, is no package's. */
	if (!S_ISDIR(status.stx_mode) || (~status.stx_mode & (S_IROTH | S_IXOTH)) || depth == DEPTH_MAX ||
	    (class != ETC_GENERATED && (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) &&
	     strcmp(sync->path, ALTERNATIVES_PATH) != 0 && !etc_holds_generated(sync_relative(sync))))
		return 0;
	return copy_folder(sync, from_fd, to_fd, name, class, depth + 1);
}

static int kept_add(struct kept *kept, const char *name)
{
	kept->count++;
	return file_map_add(&kept->names, 0, text_hash(name)) ? 0 : -ENOMEM;
}

static void auto_kept_clear(struct kept *kept)
{
	file_map_clear(&kept->names);
}

static int remove_others(struct sync *sync, int dir_fd, struct kept *kept)
{
	AUTO(closedir) DIR *dir = dir_open(dir_fd);
	int r = dir ? 0 : -errno;

	for (struct dirent *entry; r == 0 && dir && dir_next(dir, &entry) > 0;)
		if (!file_map_find(&kept->names, 0, text_hash(entry->d_name)))
			r = sync_remove(sync, dir_fd, entry->d_name);
	return r;
}

static int put_own_files(struct sync *sync, int etc_fd, struct kept *kept)
{
	int r = put_link(sync, etc_fd, "mtab", "/proc/self/mounts") ?: kept_add(kept, "mtab");

	for (size_t i = 0; r == 0 && i < COUNT_OF(own_etc_files); i++) {
		const char *name = own_etc_files[i].name, *text = own_etc_files[i].text;
		const struct file_content content = { .data = text, .size = strlen(text), .mode = 0644 };

		r = put_file(sync, etc_fd, name, content) ?: kept_add(kept, name);
	}
	return r;
}

static int copy_entries(struct sync *sync, DIR *from, int to_fd, enum etc_class class, int depth)
{
	AUTO(kept_clear) struct kept kept = { 0 };
	size_t length = strlen(sync->path);
	int r = depth == 0 ? put_own_files(sync, to_fd, &kept) : 0;

	for (struct dirent *entry; r >= 0 && kept.count < FOLDER_ENTRIES_MAX && dir_next(from, &entry) > 0;) {
		if (file_map_find(&kept.names, 0, text_hash(entry->d_name)) ||
		    snprintf(sync->path + length, PATH_MAX - length, "/%s", entry->d_name) >=
			    (int)(PATH_MAX - length))
			continue;
		r = copy_entry(sync, dirfd(from), to_fd, entry->d_name, class, depth);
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
	return etc_rule_load(&sync->rule) ?: copy_entries(sync, etc, to_fd, ETC_PACKAGED, 0);
}

/* The folders of the copy that only name what was found. */
struct outline {
	struct sync *sync;
	int fds[COUNT_OF(outlined_folders)];
	struct kept kept[COUNT_OF(outlined_folders)];
};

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
	struct outline outline = { .sync = sync };
	int r = var_fd < 0 ? var_fd : 0;

	for (size_t i = 0; i < COUNT_OF(outlined_folders); i++) {
		outline.fds[i] = r < 0 ? r : put_folder(sync, sync->root_fd, outlined_folders[i] + 1);
		r = outline.fds[i] < 0 ? outline.fds[i] : 0;
	}
	r = r ?: var_rule_search(sync->copy->volume_path, outline_add, &outline);
	for (size_t i = 0; i < COUNT_OF(outlined_folders); i++) {
		r = r ?: remove_others(sync, outline.fds[i], &outline.kept[i]);
		auto_kept_clear(&outline.kept[i]);
		fd_close(&outline.fds[i]);
	}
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
	etc_rule_clear(&sync.rule);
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
