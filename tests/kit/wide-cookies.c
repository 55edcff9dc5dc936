/*
 * wide-cookies SOURCE MOUNTPOINT: serves a folder as EFS does in one respect: the directory cookies use all
 * 64 bits, so half of them are negative as offsets. It has only the calls that listing and removing need.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <stdint.h>
#include <unistd.h>

static int source_fd;

static const char *inside(const char *path)
{
	return path[1] ? path + 1 : ".";
}

static int answer(int result)
{
	return result < 0 ? -errno : 0;
}

static void *wide_init(struct fuse_conn_info *connection, struct fuse_config *config)
{
	(void)connection;
	config->use_ino = config->hard_remove = 1;
	return NULL;
}

static int wide_getattr(const char *path, struct stat *status, struct fuse_file_info *info)
{
	(void)info;
	return answer(fstatat(source_fd, inside(path), status, AT_SYMLINK_NOFOLLOW));
}

static int wide_unlink(const char *path)
{
	return answer(unlinkat(source_fd, inside(path), 0));
}

static int wide_rmdir(const char *path)
{
	return answer(unlinkat(source_fd, inside(path), AT_REMOVEDIR));
}

static int wide_readdir(const char *path, void *listing, fuse_fill_dir_t fill, off_t offset,
			struct fuse_file_info *info, enum fuse_readdir_flags flags)
{
	int fd = openat(source_fd, inside(path), O_RDONLY | O_DIRECTORY);
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);
	const struct dirent *entry;

	(void)info;
	(void)flags;
	if (!dir)
		return -errno;
	seekdir(dir, offset & INT64_MAX);
	while ((entry = readdir(dir))) {
		struct stat status = { .st_ino = entry->d_ino, .st_mode = DTTOIF(entry->d_type) };
		off_t top_bit = __builtin_parityll(entry->d_off) ? INT64_MIN : 0;

		if (fill(listing, entry->d_name, &status, entry->d_off | top_bit, 0))
			break;
	}
	closedir(dir);
	return 0;
}

int main(int argc, char **argv)
{
	static const struct fuse_operations operations = { .init = wide_init,
							   .getattr = wide_getattr,
							   .unlink = wide_unlink,
							   .rmdir = wide_rmdir,
							   .readdir = wide_readdir };

	if (argc != 3)
		return 2;
	source_fd = open(argv[1], O_PATH | O_DIRECTORY);
	if (source_fd < 0)
		return 1;
	return fuse_main(4, ((char *[]){ argv[0], "-f", "-s", argv[2], NULL }), &operations, NULL);
}
