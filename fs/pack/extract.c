#include "fs/pack/extract.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>

#include "base/io.h"
#include "base/path.h"
#include "fs/volume/storage.h"

#define IMPORT_XATTR_BYTES 4096 /* for one inode, as in a view */

/* A folder stays open to us until the end, since a later member may link to a file in it. */
struct folder {
	struct folder *earlier;
	struct archive_entry *entry;
};

struct extractor {
	const struct pack_request *request;
	struct archive_entry *entry;
	int fd;       /* its file, or -1 */
	char *parent; /* the folder that was last used */
	int parent_fd;
	struct folder *folders;
	size_t xattrs_dropped;
	struct amount job_used, other_used;
};

struct extractor *extractor_new(const struct pack_request *request)
{
	struct extractor *extractor = malloc(sizeof(*extractor));

	if (extractor)
		*extractor = (struct extractor){ .request = request, .fd = -1, .parent_fd = -1 };
	return extractor;
}

void extractor_free(struct extractor *extractor)
{
	if (!extractor)
		return;
	while (extractor->folders) {
		AUTO(free) struct folder *folder = extractor->folders;

		extractor->folders = folder->earlier;
		archive_entry_free(folder->entry);
	}
	fd_close(&extractor->fd);
	fd_close(&extractor->parent_fd);
	free(extractor->parent);
	free(extractor);
}

void extractor_join(struct extractor *extractor, struct extractor *other)
{
	extractor->xattrs_dropped += other->xattrs_dropped;
	extractor_free(other);
}

/* In an archive a further name of a file costs no quota, but can't be free. */
int extract_charge(struct extractor *extractor, struct archive_entry *entry, struct fault *fault)
{
	const struct pack_request *request = extractor->request;
	const char *path = archive_entry_pathname(entry), *target = archive_entry_symlink(entry);
	const char *holder = request->op == PACK_COPY ? "it" : "the archive";
	const char *whose = request->op == PACK_COPY ? "the new" : "the";
	bool counts = pack_area_of(path) == AREA_JOB && strcmp(path, PACK_FILES "/" CONTEXT_FILE) != 0 &&
		      (request->op == PACK_COPY || !archive_entry_hardlink(entry));
	struct amount *used = counts ? &extractor->job_used : &extractor->other_used;
	struct amount limit = counts ? request->job_limit : request->other_limit;
	bool lacks_bytes;

	*used = amount_add(*used, (struct amount){ archive_entry_size(entry), 1 });
	*used = amount_add(*used, (struct amount){ target ? (int64_t)strlen(target) : 0, 0 });
	if (request->op == PACK_UNPACK || amount_fits(*used, limit))
		return 0;
	lacks_bytes = used->bytes > limit.bytes;
	fault_say(fault, -EDQUOT, "%s holds more %s than %s context's quota allows", holder,
		  lacks_bytes ? "bytes" : "files", whose);
	return fault_remedy(fault, "give a larger one with %s", lacks_bytes ? "--quota" : "--inodes");
}

/* Opens the folder that the first size bytes of path name, in as many steps as that length takes. */
static int open_folder(int root_fd, const char *path, size_t size)
{
	AUTO(close) int fd = open_beneath(root_fd, ".", O_PATH | O_DIRECTORY, 0);

	while (fd >= 0 && size > 0) {
		AUTO(close) int outer_fd = fd_take(&fd);
		size_t step = size < PATH_MAX ? size
					      : (size_t)((char *)memrchr(path, '/', PATH_MAX - 1) - path) + 1;
		char part[PATH_MAX];

		snprintf(part, sizeof(part), "%.*s", (int)step, path);
		fd = open_beneath(outer_fd, part, O_PATH | O_DIRECTORY, 0);
		path += step;
		size -= step;
	}
	return fd_take(&fd);
}

/* Gives the last name, and returns the length of what comes before it. */
static size_t path_split(const char *path, char name[NAME_MAX + 1])
{
	size_t end = strlen(path), start;

	end -= path[end - 1] == '/';
	for (start = end; start > 0 && path[start - 1] != '/';)
		start--;
	snprintf(name, NAME_MAX + 1, "%.*s", (int)(end - start), path + start);
	return start;
}

/* Returns a borrowed descriptor of the folder that holds the member. */
static int extractor_enter(struct extractor *extractor, struct archive_entry *entry, char name[NAME_MAX + 1])
{
	const char *path = archive_entry_pathname(entry), *last = extractor->parent;
	size_t size = path_split(path, name);

	if (last && strlen(last) == size && memcmp(last, path, size) == 0)
		return extractor->parent_fd;
	free(extractor->parent);
	fd_close(&extractor->parent_fd);
	extractor->parent = strndup(path, size);
	return extractor->parent_fd = open_folder(extractor->request->files_fd, path, size);
}

static int set_xattrs(struct extractor *extractor, struct archive_entry *entry, int fd, bool of_users)
{
	bool is_import = extractor->request->op == PACK_IMPORT;
	size_t size, used = 0;
	const void *value;
	const char *name;

	archive_entry_xattr_reset(entry);
	while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK) {
		if ((strncmp(name, "user.", strlen("user.")) == 0) != of_users || (is_import && !of_users))
			continue;
		used += strlen(name) + size;
		if (is_import && used > IMPORT_XATTR_BYTES)
			errno = E2BIG;
		else if (fsetxattr(fd, name, value, size, 0) == 0)
			continue;
		if (errno == EIO || errno == ENOSPC || errno == EDQUOT)
			return errno_result(-1);
		extractor->xattrs_dropped++;
	}
	return 0;
}

/* Ordinary users and root squash can't give a file away. A set-id bit must not then pass to its new owner. */
static int set_attributes(struct extractor *extractor, struct archive_entry *entry, int dir_fd,
			  const char *name, int fd)
{
	const struct timespec times[] = { { archive_entry_atime(entry), archive_entry_atime_nsec(entry) },
					  { archive_entry_mtime(entry), archive_entry_mtime_nsec(entry) } };
	bool has_owner = extractor->request->op != PACK_IMPORT &&
			 fchownat(dir_fd, name, archive_entry_uid(entry), archive_entry_gid(entry),
				  AT_SYMLINK_NOFOLLOW) == 0;
	mode_t type = archive_entry_filetype(entry), mode = archive_entry_perm(entry) & ALLPERMS;
	int r = 0;

	if (!has_owner && type != AE_IFDIR)
		mode &= ~(S_ISUID | S_ISGID);
	/* An ACL may take away the right to set the others. */
	if (fd >= 0 && (r = set_xattrs(extractor, entry, fd, true)) >= 0)
		r = set_xattrs(extractor, entry, fd, false);
	if (r >= 0 && type != AE_IFLNK)
		r = errno_result(fchmodat(dir_fd, name, mode, 0));
	if (r >= 0)
		r = errno_result(utimensat(dir_fd, name, times, AT_SYMLINK_NOFOLLOW));
	/* syncfs doesn't reach the server of a FUSE filesystem. */
	if (r >= 0 && fd >= 0 && !extractor->request->is_local)
		r = type == AE_IFDIR ? dir_sync(fd) : errno_result(fsync(fd));
	return r;
}

static int make_hard_link(const struct extractor *extractor, int dir_fd, const char *name)
{
	const char *first = archive_entry_hardlink(extractor->entry);
	char first_name[NAME_MAX + 1];
	AUTO(close) int fd = open_folder(extractor->request->files_fd, first, path_split(first, first_name));

	return fd < 0 ? fd : errno_result(linkat(fd, first_name, dir_fd, name, 0));
}

static int make_folder(struct extractor *extractor, int dir_fd, const char *name)
{
	AUTO(free) struct folder *folder = malloc(sizeof(*folder));

	if (mkdirat(dir_fd, name, 0700) < 0)
		return errno_result(-1);
	if (!folder || !(folder->entry = archive_entry_clone(extractor->entry)))
		return -ENOMEM;
	folder->earlier = extractor->folders;
	extractor->folders = TAKE(folder);
	return 0;
}

static int extractor_fail(struct archive_entry *entry, int code, struct fault *fault)
{
	fault_set(fault, code, "extract \"%.512s\"", archive_entry_pathname(entry));
	/* These come from members that don't fit together, and say nothing of the context. */
	if (code == -ENOENT || code == -EEXIST || code == -ENOTDIR || code == -ELOOP)
		fault->code = -EINVAL;
	return fault->code;
}

int extract_begin(struct extractor *extractor, struct archive_entry *entry, struct fault *fault)
{
	mode_t type = archive_entry_filetype(entry);
	char name[NAME_MAX + 1];
	int r, dir_fd = extractor_enter(extractor, entry, name);

	extractor->entry = entry;
	if (dir_fd < 0)
		r = dir_fd;
	else if (archive_entry_hardlink(entry))
		r = make_hard_link(extractor, dir_fd, name);
	else if (type == AE_IFDIR)
		r = make_folder(extractor, dir_fd, name);
	else if (type == AE_IFLNK)
		r = errno_result(symlinkat(archive_entry_symlink(entry), dir_fd, name));
	else if (type == AE_IFIFO)
		r = errno_result(mkfifoat(dir_fd, name, 0600));
	else
		r = extractor->fd = open_beneath(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL, 0600);
	return r < 0 ? extractor_fail(entry, r, fault) : 0;
}

int extract_file(const struct extractor *extractor)
{
	return extractor->fd;
}

static int write_at(int fd, int64_t offset, const char *data, size_t size)
{
	return lseek(fd, offset, SEEK_SET) < 0 ? errno_result(-1) : io_write_all(fd, data, size);
}

static int write_with_holes(int fd, int64_t offset, const char *data, size_t size)
{
	int r = 0;

	for (size_t at = 0, length; r >= 0 && at < size; at += length) {
		length = PACK_HOLE_BYTES - (offset + at) % PACK_HOLE_BYTES;
		length = length < size - at ? length : size - at;
		if (!bytes_are_zero(data + at, length))
			r = write_at(fd, offset + (int64_t)at, data + at, length);
	}
	return r;
}

int extract_block(struct extractor *extractor, int64_t offset, const void *data, size_t size,
		  struct fault *fault)
{
	bool has_holes = strcmp(archive_entry_fflags_text(extractor->entry) ?: "", PACK_SPARSE_FLAG) == 0;
	int r = (has_holes ? write_with_holes : write_at)(extractor->fd, offset, data, size);

	return r < 0 ? extractor_fail(extractor->entry, r, fault) : 0;
}

int extract_end(struct extractor *extractor, struct fault *fault)
{
	struct archive_entry *entry = extractor->entry;
	AUTO(close) int fd = fd_take(&extractor->fd);
	char name[NAME_MAX + 1];
	int r = 0;

	if (archive_entry_hardlink(entry) || archive_entry_filetype(entry) == AE_IFDIR)
		return 0;
	if (fd >= 0 && lseek(fd, 0, SEEK_CUR) != archive_entry_size(entry))
		r = errno_result(ftruncate(fd, archive_entry_size(entry)));
	if (r >= 0)
		r = set_attributes(extractor, entry, extractor_enter(extractor, entry, name), name, fd);
	return r < 0 ? extractor_fail(entry, r, fault) : 0;
}

int extract_finish(struct extractor *extractor, json_t *result, struct fault *fault)
{
	json_t *warnings = json_array();

	json_object_set_new(result, "warnings", warnings);
	for (const struct folder *folder = extractor->folders; folder; folder = folder->earlier) {
		char name[NAME_MAX + 1];
		int dir_fd = extractor_enter(extractor, folder->entry, name);
		AUTO(close)
		int fd = dir_fd < 0 ? dir_fd : open_beneath(dir_fd, name, O_RDONLY | O_DIRECTORY, 0);
		int r = fd < 0 ? fd : set_attributes(extractor, folder->entry, dir_fd, name, fd);

		if (r < 0)
			return extractor_fail(folder->entry, r, fault);
	}
	if (extractor->request->is_local && syncfs(extractor->request->files_fd) < 0)
		return fault_set(fault, -errno, "flush the extracted files");
	if (extractor->xattrs_dropped > 0)
		json_array_append_new(warnings, json_sprintf("%zu extended attributes could not be set here",
							     extractor->xattrs_dropped));
	return 0;
}
