/* Work on a generated source tree: two levels of folders, and files from 256 bytes to 64 KiB. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <tar.h>

#include "base/dir.h"
#include "base/io.h"
#include "tools/bench/halt.h"
#include "tools/bench/steps.h"

#define PER_LEAF 16
#define PER_BRANCH 256
#define DEPTH 3
#define EDIT_EVERY 10
#define BLOCK_SIZE 4096
#define NAME_SIZE 96
#define TAR_BLOCK 512
#define TAR_TIME 1700000000

static int64_t size_of(int64_t index)
{
	uint64_t noise = noise_at(index), least = UINT64_C(256) << (noise % 8);

	return (int64_t)(least + (noise >> 8) % least);
}

/* Level 1 is the file's branch, 2 its leaf folder, and DEPTH the file. */
static const char *path_of(int64_t index, int level, char path[NAME_SIZE])
{
	int size = sprintf(path, TREE_TOP "/part%" PRId64, index / PER_BRANCH);

	if (level > 1)
		size += sprintf(path + size, "/module%" PRId64, index / PER_LEAF);
	if (level > 2)
		sprintf(path + size, "/file%" PRId64 ".c", index);
	return path;
}

struct footprint tree_footprint(int64_t files)
{
	int64_t folders = 3 + files / PER_BRANCH + files / PER_LEAF;
	struct footprint footprint = { folders * BLOCK_SIZE, folders + files };

	for (int64_t i = 0; i < files; i++)
		footprint.bytes += (size_of(i) / BLOCK_SIZE + 1) * BLOCK_SIZE;
	return footprint;
}

static const char *data_of(int64_t index)
{
	return noise_block() + index % (NOISE_SIZE / 2);
}

static int file_make(int dir_fd, const char *path, int64_t index)
{
	int fd = errno_result(openat(dir_fd, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));

	if (fd < 0)
		return fd;
	return file_finish(&fd, io_write_all(fd, data_of(index), size_of(index)));
}

int tree_unpack(struct turn *turn)
{
	int r = errno_result(mkdirat(turn->dir_fd, TREE_TOP, 0755));
	char path[NAME_SIZE];

	for (int64_t i = 0; r >= 0 && i < turn->options->files; i++) {
		if (i % PER_BRANCH == 0)
			r = errno_result(mkdirat(turn->dir_fd, path_of(i, 1, path), 0755));
		if (r >= 0 && i % PER_LEAF == 0)
			r = errno_result(mkdirat(turn->dir_fd, path_of(i, 2, path), 0755));
		if (r >= 0)
			r = halt_signal() ? -EINTR : file_make(turn->dir_fd, path_of(i, DEPTH, path), i);
	}
	return r;
}

/* A ustar header, with the fields at the offsets that tar.h lists, and then the data. */
static void tar_put(FILE *out, const char *path, const char *data, int64_t size)
{
	static const char padding[TAR_BLOCK];
	char header[TAR_BLOCK] = { 0 };
	unsigned sum = 0;

	snprintf(header, 100, "%s", path);
	snprintf(header + 100, 57, "%07o%c%07o%c%07o%c%011o%c%011o%c%8s", data ? 0644 : 0755, 0, 0, 0, 0, 0,
		 (unsigned)size, 0, TAR_TIME, 0, "");
	header[156] = data ? REGTYPE : DIRTYPE;
	memcpy(header + 257, TMAGIC "\0" TVERSION, TMAGLEN + TVERSLEN);
	for (size_t i = 0; i < sizeof(header); i++)
		sum += (unsigned char)header[i];
	snprintf(header + 148, 8, "%06o", sum);
	fwrite(header, 1, sizeof(header), out);
	if (data)
		fwrite(data, 1, size, out);
	fwrite(padding, 1, -size & (TAR_BLOCK - 1), out);
}

int tree_archive(struct turn *turn, const char *name)
{
	static const char end[2 * TAR_BLOCK];
	int fd = errno_result(openat(turn->dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644)), r;
	FILE *out = fd < 0 ? NULL : fdopen(fd, "w");
	char path[NAME_SIZE];

	if (!out)
		return fd < 0 ? fd : file_finish(&fd, -ENOMEM);
	tar_put(out, TREE_TOP, NULL, 0);
	for (int64_t i = 0; !ferror(out) && !halt_signal() && i < turn->options->files; i++) {
		if (i % PER_BRANCH == 0)
			tar_put(out, path_of(i, 1, path), NULL, 0);
		if (i % PER_LEAF == 0)
			tar_put(out, path_of(i, 2, path), NULL, 0);
		tar_put(out, path_of(i, DEPTH, path), data_of(i), size_of(i));
	}
	fwrite(end, 1, sizeof(end), out);
	r = ferror(out) ? errno_result(-1) : 0;
	return fclose(out) == 0 ? r : errno_result(-1);
}

struct walk {
	int64_t (*visit)(int dir_fd, const char *name); /* gives the file's size */
	bool removes_folders;
	int64_t files, bytes;
};

static int walk_folder(struct walk *walk, int parent_fd, const char *name, int level)
{
	int fd = errno_result(openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);
	struct dirent *entry;
	int64_t r;

	if (!dir)
		return fd < 0 ? fd : file_finish(&fd, -ENOMEM);
	while ((r = halt_signal() ? -EINTR : dir_next(dir, &entry)) > 0) {
		r = level < DEPTH ? walk_folder(walk, fd, entry->d_name, level + 1)
				  : walk->visit(fd, entry->d_name);
		if (r < 0)
			break;
		walk->files += level == DEPTH;
		walk->bytes += r;
	}
	closedir(dir);
	if (r < 0 || !walk->removes_folders)
		return (int)r;
	return errno_result(unlinkat(parent_fd, name, AT_REMOVEDIR));
}

/* A side that skipped work must not pass for a fast one. */
static int tree_walk(struct turn *turn, struct walk *walk)
{
	int r = walk_folder(walk, turn->dir_fd, TREE_TOP, 1);
	int64_t bytes = 0;

	turn->end_ns = step_clock_ns();
	for (int64_t i = 0; i < turn->options->files; i++)
		bytes += size_of(i);
	if (r < 0 || (walk->files == turn->options->files && (walk->removes_folders || walk->bytes == bytes)))
		return r;
	return fault_say(turn->fault, -EIO,
			 "found %" PRId64 " files of %" PRId64 " bytes, but wrote %" PRId64 " of %" PRId64,
			 walk->files, walk->bytes, turn->options->files, bytes);
}

static int64_t visit_stat(int dir_fd, const char *name)
{
	struct stat status;

	return fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ? errno_result(-1) : status.st_size;
}

static int64_t visit_unlink(int dir_fd, const char *name)
{
	return errno_result(unlinkat(dir_fd, name, 0));
}

/* Pages that are not yet written would stay. */
static int64_t visit_evict(int dir_fd, const char *name)
{
	AUTO(close) int fd = errno_result(openat(dir_fd, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC));
	int r = fd < 0 ? fd : errno_result(fdatasync(fd));

	if (r >= 0)
		r = -posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	return r < 0 ? r : visit_stat(dir_fd, name);
}

int tree_evict(struct turn *turn)
{
	return tree_walk(turn, &(struct walk){ .visit = visit_evict });
}

int tree_stat(struct turn *turn)
{
	return tree_walk(turn, &(struct walk){ .visit = visit_stat });
}

int tree_read(struct turn *turn)
{
	return tree_walk(turn, &(struct walk){ .visit = file_read_through });
}

int tree_delete(struct turn *turn)
{
	return tree_walk(turn, &(struct walk){ .visit = visit_unlink, .removes_folders = true });
}

/* As sed -i and most editors do it. */
int tree_edit(struct turn *turn)
{
	char path[NAME_SIZE], temporary[NAME_SIZE + sizeof(".new")];
	int64_t r = 0;

	for (int64_t i = 0; r >= 0 && i < turn->options->files; i += EDIT_EVERY) {
		snprintf(temporary, sizeof(temporary), "%s.new", path_of(i, DEPTH, path));
		r = file_read_through(turn->dir_fd, path);
		if (r >= 0)
			r = file_make(turn->dir_fd, temporary, i);
		if (r >= 0)
			r = errno_result(renameat(turn->dir_fd, temporary, turn->dir_fd, path));
	}
	return (int)r;
}
