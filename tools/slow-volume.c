/*
 * A folder that answers as slowly as a network volume does, for benchmarks and tests.
 *
 *     slow-volume SOURCE MOUNTPOINT [READ_US WRITE_US]
 *
 * It is a model of an NFS 4.1 client without delegations, as on EFS. A request that only reads waits
 * READ_US (600), and one that changes something WRITE_US (2700). Requests overlap freely, except that
 * the kernel makes changes to one folder take turns. Open and close each cost a request, data is sent
 * at close or fsync, and names and attributes are cached for 30 s. Bandwidth is not limited.
 * As with Linux's client and server, an exclusive creation is two changes, and a link follows a read.
 * With WIDE_COOKIES set, half of the directory cookies have their top bit set, as EFS's can. With
 * IGNORE_CASE, names are stored and looked up in lower case.
 *
 * For tests, SLOW_CONTROL names a folder. Each request is then appended to the file "log" there as it
 * arrives, with a tab before each path, and obeys two files that may be replaced at any time:
 *
 *     rules   Lines "ERRNO OPERATIONS PATHS", of which the last two are extended fnmatch patterns:
 *             "5 @(write|rename) /demo/a*". The first line that matches decides, and the request then
 *             has no effect. With ERRNO 0 it hangs, until the line is gone or its caller is killed.
 *     free    The number of free bytes that statfs reports.
 */
#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <fuse.h>
#include <fuse_lowlevel.h>
#include <limits.h>
#include <signal.h>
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
#define HANG_POLL_US 5000

/* Returns from the calling operation, if a rule makes it fail. */
#define OBEY(operation, path, second)                                                                        \
	do {                                                                                                 \
		int error = fault(operation, path, second);                                                  \
		if (error)                                                                                   \
			return -error;                                                                       \
	} while (0)

struct open_file {
	int fd;
	atomic_bool dirty;
};

static int source_fd, control_fd = -1, log_fd = -1;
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

static FILE *control_open(const char *name)
{
	int fd = control_fd < 0 ? -1 : openat(control_fd, name, O_RDONLY);

	return fd < 0 ? NULL : fdopen(fd, "r");
}

static bool matches(const char *pattern, const char *text)
{
	return text && fnmatch(pattern, text, FNM_EXTMATCH) == 0;
}

/* Returns the errno of the first rule that matches, or -1. */
static int rule_find(const char *operation, const char *path, const char *second)
{
	char number[8], operations[256], paths[4096];
	FILE *rules = control_open("rules");
	int error = -1;

	if (!rules)
		return -1;
	while (error < 0 && fscanf(rules, "%7s %255s %4095[^\n]", number, operations, paths) == 3)
		if (matches(operations, operation) && (matches(paths, path) || matches(paths, second)))
			error = (int)strtol(number, NULL, 10);
	fclose(rules);
	return error;
}

/* As on NFS, only a fatal signal ends a wait. */
static bool caller_is_killed(void)
{
	char path[64], line[256], pending[32] = "0";
	FILE *status;

	snprintf(path, sizeof(path), "/proc/%d/status", fuse_get_context()->pid);
	if (!fuse_interrupted() || !(status = fopen(path, "r")))
		return false;
	while (fgets(line, sizeof(line), status))
		sscanf(line, "SigPnd: %31s", pending);
	fclose(status);
	return strtoull(pending, NULL, 16) >> (SIGKILL - 1) & 1;
}

/* Logs a request, and returns the errno that it must fail with, or 0. An unlinked file has no path. */
static int fault(const char *operation, const char *path, const char *second)
{
	char line[2 * PATH_MAX + 32];
	int error, length;

	if (control_fd < 0)
		return 0;
	path = path ? path : "";
	length = snprintf(line, sizeof(line), "%s\t%.4095s%s%.4095s\n", operation, path, second ? "\t" : "",
			  second ? second : "");
	if (write(log_fd, line, length) != length)
		return EIO;
	while ((error = rule_find(operation, path, second)) == 0) {
		if (caller_is_killed() || fuse_session_exited(fuse_get_session(fuse_get_context()->fuse)))
			return EINTR;
		usleep(HANG_POLL_US);
	}
	return error < 0 ? 0 : error;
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
	bool is_free = has_attributes || info;
	unsigned delay_us = is_free ? 0 : read_us;

	has_attributes = false;
	if (!is_free)
		OBEY("getattr", path, NULL);
	if (info)
		return after(delay_us, fstat(file_of(info)->fd, status));
	return after(delay_us, fstatat(source_fd, inside(path), status, AT_SYMLINK_NOFOLLOW));
}

static int slow_readlink(const char *path, char *target, size_t size)
{
	int r;

	OBEY("readlink", path, NULL);
	r = after(read_us, readlinkat(source_fd, inside(path), target, size - 1));
	if (r >= 0)
		target[r] = '\0';
	return r < 0 ? r : 0;
}

static int slow_mknod(const char *path, mode_t mode, dev_t device)
{
	OBEY("mknod", path, NULL);
	return changed(mknodat(source_fd, inside(path), mode, device), true);
}

static int slow_mkdir(const char *path, mode_t mode)
{
	OBEY("mkdir", path, NULL);
	return changed(mkdirat(source_fd, inside(path), mode), true);
}

static int slow_unlink(const char *path)
{
	OBEY("unlink", path, NULL);
	return changed(unlinkat(source_fd, inside(path), 0), false);
}

static int slow_rmdir(const char *path)
{
	OBEY("rmdir", path, NULL);
	return changed(unlinkat(source_fd, inside(path), AT_REMOVEDIR), false);
}

static int slow_symlink(const char *target, const char *path)
{
	OBEY("symlink", path, NULL);
	return changed(symlinkat(target, source_fd, inside(path)), true);
}

static int slow_rename(const char *from, const char *to, unsigned flags)
{
	OBEY("rename", from, to);
	return flags ? -EINVAL : changed(renameat(source_fd, inside(from), source_fd, inside(to)), false);
}

static int slow_link(const char *from, const char *to)
{
	OBEY("link", from, to);
	after(read_us, 0); /* ACCESS, for fs.protected_hardlinks */
	return changed(linkat(source_fd, inside(from), source_fd, inside(to), 0), true);
}

static int slow_chmod(const char *path, mode_t mode, struct fuse_file_info *info)
{
	OBEY("chmod", path, NULL);
	return changed(info ? fchmod(file_of(info)->fd, mode) : fchmodat(source_fd, inside(path), mode, 0),
		       true);
}

static int slow_chown(const char *path, uid_t user, gid_t group, struct fuse_file_info *info)
{
	(void)info;
	OBEY("chown", path, NULL);
	return changed(fchownat(source_fd, inside(path), user, group, AT_SYMLINK_NOFOLLOW), true);
}

static int slow_utimens(const char *path, const struct timespec times[2], struct fuse_file_info *info)
{
	(void)info;
	OBEY("utimens", path, NULL);
	return changed(utimensat(source_fd, inside(path), times, AT_SYMLINK_NOFOLLOW), true);
}

static int slow_truncate(const char *path, off_t size, struct fuse_file_info *info)
{
	int fd, r;

	OBEY("truncate", path, NULL);
	fd = info ? dup(file_of(info)->fd) : openat(source_fd, inside(path), O_WRONLY);
	r = changed(fd < 0 ? fd : ftruncate(fd, size), true);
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
	int fd;

	OBEY("open", path, NULL);
	fd = openat(source_fd, inside(path), info->flags & ~O_DIRECT);
	return file_attach(after(info->flags & O_TRUNC ? write_us : read_us, fd), info);
}

static int slow_create(const char *path, mode_t mode, struct fuse_file_info *info)
{
	OBEY("create", path, NULL);
	after(info->flags & O_EXCL ? write_us : 0,
	      0); /* SETATTR, since the server keeps a token in the times */
	return file_attach(changed(openat(source_fd, inside(path), info->flags & ~O_DIRECT, mode), true),
			   info);
}

static int slow_read(const char *path, char *data, size_t size, off_t offset, struct fuse_file_info *info)
{
	OBEY("read", path, NULL);
	return after(read_us, pread(file_of(info)->fd, data, size, offset));
}

static int slow_write(const char *path, const char *data, size_t size, off_t offset,
		      struct fuse_file_info *info)
{
	OBEY("write", path, NULL);
	file_of(info)->dirty = true;
	return after(0, pwrite(file_of(info)->fd, data, size, offset));
}

static int send_data(struct fuse_file_info *info)
{
	return after(atomic_exchange(&file_of(info)->dirty, false) ? write_us : 0, 0);
}

static int slow_fsync(const char *path, int data_only, struct fuse_file_info *info)
{
	(void)data_only;
	OBEY("fsync", path, NULL);
	return send_data(info);
}

static int slow_flush(const char *path, struct fuse_file_info *info)
{
	OBEY("flush", path, NULL);
	return after(read_us, send_data(info));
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
	struct dirent *entry;
	struct stat status;
	unsigned count = 0;
	DIR *dir;
	int fd;

	(void)info;
	(void)flags;
	OBEY("readdir", path, NULL);
	fd = openat(source_fd, inside(path), O_RDONLY | O_DIRECTORY);
	dir = fd < 0 ? NULL : fdopendir(fd);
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
	char bytes[32];
	FILE *file;
	int r;

	OBEY("statfs", path, NULL);
	r = after(read_us, fstatvfs(source_fd, status));
	if (r < 0 || !(file = control_open("free")))
		return r;
	if (fgets(bytes, sizeof(bytes), file))
		status->f_bfree = status->f_bavail = strtoull(bytes, NULL, 10) / status->f_frsize;
	fclose(file);
	return 0;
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
	const char *control = getenv("SLOW_CONTROL");
	struct rlimit files;

	if ((argc != 3 && argc != 5) || (source_fd = open(argv[1], O_PATH | O_DIRECTORY)) < 0) {
		fprintf(stderr, "usage: slow-volume SOURCE MOUNTPOINT [READ_US WRITE_US]\n");
		return 2;
	}
	if (argc == 5) {
		read_us = strtoul(argv[3], NULL, 10);
		write_us = strtoul(argv[4], NULL, 10);
	}
	if (control && ((control_fd = open(control, O_PATH | O_DIRECTORY)) < 0 ||
			(log_fd = openat(control_fd, "log", O_WRONLY | O_CREAT | O_APPEND, 0644)) < 0)) {
		perror("slow-volume: open the log in SLOW_CONTROL");
		return 2;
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
