/*
 * A folder that answers as slowly as a network volume does, for benchmarks and tests.
 *
 *     slow-volume SOURCE MOUNTPOINT [READ_US WRITE_US]
 *
 * It is a model of an NFS 4.1 client without delegations, as on EFS. A request that only reads waits
 * READ_US (600), and one that changes something WRITE_US (2700). Requests overlap freely, except that
 * the kernel makes changes to one folder take turns. Open and close each cost a request, data is sent
 * at close or fsync, and names and attributes are cached for 30 s. Bandwidth is not limited.
 * With WIDE_COOKIES set, half of the directory cookies have their top bit set, as EFS's can. With
 * IGNORE_CASE, names are stored and looked up in lower case.
 */
#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define ENTRIES_PER_REQUEST 100

struct open_file {
	int fd;
	atomic_bool dirty;
};

static int source_fd;
static unsigned read_us = 600, write_us = 2700;
static bool wide_cookies, ignores_case;

static const char *inside(const char *path)
{
	static _Thread_local char lowered[2][PATH_MAX]; /* a rename has two */
	static _Thread_local unsigned turn;
	char *copy = lowered[turn++ % 2];

	if (!ignores_case || !path[1])
		return path[1] ? path + 1 : ".";
	snprintf(copy, PATH_MAX, "%s", path + 1);
	for (char *at = copy; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	return copy;
}

static struct open_file *file_of(struct fuse_file_info *info)
{
	return (struct open_file *)info->fh; // NOLINT(performance-no-int-to-ptr)
}

static int after(unsigned delay_us, long result)
{
	int r = result < 0 ? -errno : (int)result;

	if (delay_us)
		usleep(delay_us);
	return r;
}

/* A real reply carries the attributes that libfuse and the kernel ask for next, so those are free. */
static _Thread_local bool has_attributes;

static int changed(long result, bool returns_attributes)
{
	has_attributes = returns_attributes && result >= 0;
	return after(write_us, result);
}

static void *slow_init(struct fuse_conn_info *connection, struct fuse_config *config)
{
	connection->want &= ~(FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_READDIRPLUS_AUTO);
	config->use_ino = config->hard_remove = config->kernel_cache = 1;
	config->entry_timeout = config->attr_timeout = config->negative_timeout = 30;
	return NULL;
}

static int slow_getattr(const char *path, struct stat *status, struct fuse_file_info *info)
{
	unsigned delay_us = has_attributes || info ? 0 : read_us;

	has_attributes = false;
	if (info)
		return after(delay_us, fstat(file_of(info)->fd, status));
	return after(delay_us, fstatat(source_fd, inside(path), status, AT_SYMLINK_NOFOLLOW));
}

static int slow_readlink(const char *path, char *target, size_t size)
{
	int r = after(read_us, readlinkat(source_fd, inside(path), target, size - 1));

	if (r >= 0)
		target[r] = '\0';
	return r < 0 ? r : 0;
}

static int slow_mknod(const char *path, mode_t mode, dev_t device)
{
	return changed(mknodat(source_fd, inside(path), mode, device), true);
}

static int slow_mkdir(const char *path, mode_t mode)
{
	return changed(mkdirat(source_fd, inside(path), mode), true);
}

static int slow_unlink(const char *path)
{
	return changed(unlinkat(source_fd, inside(path), 0), false);
}

static int slow_rmdir(const char *path)
{
	return changed(unlinkat(source_fd, inside(path), AT_REMOVEDIR), false);
}

static int slow_symlink(const char *target, const char *path)
{
	return changed(symlinkat(target, source_fd, inside(path)), true);
}

static int slow_rename(const char *from, const char *to, unsigned flags)
{
	return flags ? -EINVAL : changed(renameat(source_fd, inside(from), source_fd, inside(to)), false);
}

static int slow_link(const char *from, const char *to)
{
	return changed(linkat(source_fd, inside(from), source_fd, inside(to), 0), true);
}

static int slow_chmod(const char *path, mode_t mode, struct fuse_file_info *info)
{
	return changed(info ? fchmod(file_of(info)->fd, mode) : fchmodat(source_fd, inside(path), mode, 0),
		       true);
}

static int slow_chown(const char *path, uid_t user, gid_t group, struct fuse_file_info *info)
{
	(void)info;
	return changed(fchownat(source_fd, inside(path), user, group, AT_SYMLINK_NOFOLLOW), true);
}

static int slow_utimens(const char *path, const struct timespec times[2], struct fuse_file_info *info)
{
	(void)info;
	return changed(utimensat(source_fd, inside(path), times, AT_SYMLINK_NOFOLLOW), true);
}

static int slow_truncate(const char *path, off_t size, struct fuse_file_info *info)
{
	int fd = info ? dup(file_of(info)->fd) : openat(source_fd, inside(path), O_WRONLY);
	int r = changed(fd < 0 ? fd : ftruncate(fd, size), true);

	if (fd >= 0)
		close(fd);
	return r;
}

static int file_attach(int fd, struct fuse_file_info *info)
{
	struct open_file *file = fd < 0 ? NULL : calloc(1, sizeof(*file));

	if (!file)
		return fd < 0 ? fd : (close(fd), -ENOMEM);
	file->fd = fd;
	info->fh = (uintptr_t)file;
	return 0;
}

static int slow_open(const char *path, struct fuse_file_info *info)
{
	int fd = openat(source_fd, inside(path), info->flags & ~O_DIRECT);

	return file_attach(after(info->flags & O_TRUNC ? write_us : read_us, fd), info);
}

static int slow_create(const char *path, mode_t mode, struct fuse_file_info *info)
{
	return file_attach(changed(openat(source_fd, inside(path), info->flags & ~O_DIRECT, mode), true),
			   info);
}

static int slow_read(const char *path, char *data, size_t size, off_t offset, struct fuse_file_info *info)
{
	(void)path;
	return after(read_us, pread(file_of(info)->fd, data, size, offset));
}

static int slow_write(const char *path, const char *data, size_t size, off_t offset,
		      struct fuse_file_info *info)
{
	(void)path;
	file_of(info)->dirty = true;
	return after(0, pwrite(file_of(info)->fd, data, size, offset));
}

static int slow_fsync(const char *path, int data_only, struct fuse_file_info *info)
{
	(void)path;
	(void)data_only;
	return after(atomic_exchange(&file_of(info)->dirty, false) ? write_us : 0, 0);
}

static int slow_flush(const char *path, struct fuse_file_info *info)
{
	return after(read_us, slow_fsync(path, 0, info));
}

static int slow_release(const char *path, struct fuse_file_info *info)
{
	(void)path;
	close(file_of(info)->fd);
	free(file_of(info));
	return 0;
}

static int slow_readdir(const char *path, void *listing, fuse_fill_dir_t fill, off_t offset,
			struct fuse_file_info *info, enum fuse_readdir_flags flags)
{
	int fd = openat(source_fd, inside(path), O_RDONLY | O_DIRECTORY);
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);
	struct dirent *entry;
	struct stat status;
	unsigned count = 0;

	(void)info;
	(void)flags;
	if (!dir)
		return after(read_us, -1);
	seekdir(dir, offset & INT64_MAX);
	while ((entry = readdir(dir))) {
		off_t cookie = entry->d_off | (wide_cookies && (entry->d_off & 16) ? INT64_MIN : 0);

		if (fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
			continue;
		if (fill(listing, entry->d_name, &status, cookie, FUSE_FILL_DIR_PLUS))
			break;
		if (count++ % ENTRIES_PER_REQUEST == 0)
			usleep(read_us);
	}
	closedir(dir);
	return 0;
}

static int slow_statfs(const char *path, struct statvfs *status)
{
	(void)path;
	return after(read_us, fstatvfs(source_fd, status));
}

static const struct fuse_operations operations = {
	.init = slow_init,
	.getattr = slow_getattr,
	.readlink = slow_readlink,
	.mknod = slow_mknod,
	.mkdir = slow_mkdir,
	.unlink = slow_unlink,
	.rmdir = slow_rmdir,
	.symlink = slow_symlink,
	.rename = slow_rename,
	.link = slow_link,
	.chmod = slow_chmod,
	.chown = slow_chown,
	.utimens = slow_utimens,
	.truncate = slow_truncate,
	.open = slow_open,
	.create = slow_create,
	.read = slow_read,
	.write = slow_write,
	.fsync = slow_fsync,
	.flush = slow_flush,
	.release = slow_release,
	.readdir = slow_readdir,
	.statfs = slow_statfs,
};

int main(int argc, char **argv)
{
	struct rlimit files;

	if ((argc != 3 && argc != 5) || (source_fd = open(argv[1], O_PATH | O_DIRECTORY)) < 0) {
		fprintf(stderr, "usage: slow-volume SOURCE MOUNTPOINT [READ_US WRITE_US]\n");
		return 2;
	}
	if (argc == 5) {
		read_us = strtoul(argv[3], NULL, 10);
		write_us = strtoul(argv[4], NULL, 10);
	}
	wide_cookies = getenv("WIDE_COOKIES");
	ignores_case = getenv("IGNORE_CASE");
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	prctl(PR_SET_TIMERSLACK, 1000);
	umask(0);
	return fuse_main(4, ((char *[]){ argv[0], argv[2], "-o", "allow_other,max_threads=256", NULL }),
			 &operations, NULL);
}
