/* From a context's folders to an archive. */
#include <fcntl.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include "base/jsonx.h"
#include "fs/pack/serve.h"

#define BLOCK_BYTES (1 << 20)

/* Packing must not take the last room from jobs: it leaves this much, or a twentieth of a small volume. */
#define RESERVE_BYTES ((uint64_t)256 << 20)
#define LOOK_EVERY_BYTES (4 << 20)

struct writer {
	struct digest digest;
	const struct pack_request *request;
	struct archive *archive;
	struct archive_entry_linkresolver *links;
	int64_t done, looked_at;
	char *block;
};

static int writer_fail(const struct writer *writer, struct fault *fault)
{
	int code = archive_errno(writer->archive);

	if (code == ENOSPC || code == EDQUOT)
		return fault_set(fault, -code, "write the archive");
	return fault_say(fault, -EIO, "write the archive: %s",
			 archive_error_string(writer->archive) ?: "failed");
}

/* A small archive is always tried, so that gc can make room on a volume that is full. */
static int writer_check_room(struct writer *writer, struct fault *fault)
{
	int64_t written = archive_filter_bytes(writer->archive, -1);
	struct statvfs room;

	if (writer->request->op != PACK_WRITE || written < writer->looked_at + LOOK_EVERY_BYTES)
		return 0;
	writer->looked_at = written;
	if (fstatvfs(writer->request->archive_fd, &room) < 0 || room.f_bavail >= room.f_blocks / 20 ||
	    room.f_bavail * room.f_frsize >= RESERVE_BYTES)
		return 0;
	return fault_say(fault, -ENOSPC, "the volume has too little room for its archive");
}

static int write_header(struct writer *writer, struct archive_entry *entry, struct fault *fault)
{
	digest_add_entry(&writer->digest, entry);
	if (archive_write_header(writer->archive, entry) != ARCHIVE_OK)
		return writer_fail(writer, fault);
	return writer_check_room(writer, fault);
}

static int write_text(struct writer *writer, const char *name, const char *text, struct fault *fault)
{
	AUTO(archive_entry_free) struct archive_entry *entry = archive_entry_new();

	if (!entry || !text)
		return fault_set(fault, -ENOMEM, "write the archive");
	archive_entry_copy_pathname(entry, name);
	archive_entry_set_mode(entry, S_IFREG | 0644);
	archive_entry_set_size(entry, (int64_t)strlen(text));
	if (write_header(writer, entry, fault) < 0)
		return fault->code;
	digest_add_block(&writer->digest, 0, text, strlen(text));
	return archive_write_data(writer->archive, text, strlen(text)) < 0 ? writer_fail(writer, fault) : 0;
}

/* Writes the bytes from *offset up to end. Without fd they are a hole, which libarchive counts and drops. */
static int write_range(struct writer *writer, int fd, int64_t *offset, int64_t end, struct fault *fault)
{
	while (*offset < end) {
		ssize_t size = end - *offset < BLOCK_BYTES ? end - *offset : BLOCK_BYTES;

		if (fd >= 0 && (size = pread(fd, writer->block, size, *offset)) <= 0)
			return size == 0 ? walk_explain_change(fault) : fault_set(fault, -errno, "read it");
		if (fd >= 0)
			digest_add_block(&writer->digest, *offset, writer->block, size);
		if (archive_write_data(writer->archive, writer->block, size) != size)
			return writer_fail(writer, fault);
		*offset += size;
		pack_report(writer->done += size, writer->request->total_bytes);
		if (walk_check_canceled(fault) < 0 || writer_check_room(writer, fault) < 0)
			return fault->code;
	}
	return 0;
}

static int write_contents(struct writer *writer, struct archive_entry *entry, int fd, struct fault *fault)
{
	int64_t offset = 0, start, size;

	if (archive_entry_sparse_reset(entry) == 0)
		return write_range(writer, fd, &offset, archive_entry_size(entry), fault);
	while (archive_entry_sparse_next(entry, &start, &size) == ARCHIVE_OK) {
		if (write_range(writer, -1, &offset, start, fault) < 0 ||
		    write_range(writer, fd, &offset, start + size, fault) < 0)
			return fault->code;
	}
	return write_range(writer, -1, &offset, archive_entry_size(entry), fault);
}

/* Takes every page of zeros for a hole. libarchive joins the ranges that touch. */
static int entry_find_holes(struct archive_entry *entry, int fd, char *block)
{
	int64_t size = archive_entry_size(entry);
	struct fault ignored;

	for (int64_t offset = 0; offset < size; offset += BLOCK_BYTES) {
		ssize_t count = pread(fd, block, BLOCK_BYTES, offset);

		if (count != (size - offset < BLOCK_BYTES ? size - offset : BLOCK_BYTES))
			return count < 0 ? errno_result(-1) : -EBUSY;
		if (walk_check_canceled(&ignored) < 0)
			return ignored.code;
		for (ssize_t at = 0; at < count; at += PACK_HOLE_BYTES) {
			ssize_t length = count - at < PACK_HOLE_BYTES ? count - at : PACK_HOLE_BYTES;

			if (!bytes_are_zero(block + at, length))
				archive_entry_sparse_add_entry(entry, offset + at, length);
		}
	}
	archive_entry_sparse_add_entry(entry, size, 0);
	return 0;
}

/* For a file that takes less room than its size. NFS before 4.2 and most FUSE servers can't say where. */
static int entry_add_holes(struct archive_entry *entry, int fd, char *block)
{
	int64_t size = archive_entry_size(entry);

	if (strlen(archive_entry_pathname(entry)) >= PACK_SPARSE_PATH_BYTES) {
		archive_entry_copy_fflags_text(entry, PACK_SPARSE_FLAG);
		return 0;
	}
	if (lseek(fd, 0, SEEK_HOLE) == size)
		return entry_find_holes(entry, fd, block);
	for (off_t start, end = 0; end < size;) {
		start = lseek(fd, end, SEEK_DATA);
		if (start < 0 && errno == ENXIO) {
			/* With no range at all, it would pass for a file without holes. */
			archive_entry_sparse_add_entry(entry, size, 0);
			break;
		}
		end = start < 0 ? start : lseek(fd, start, SEEK_HOLE);
		if (end <= start)
			return end < 0 ? errno_result(-1) : -EIO;
		archive_entry_sparse_add_entry(entry, start, (end < size ? end : size) - start);
	}
	return 0;
}

static int entry_add_xattrs(struct archive_entry *entry, int fd)
{
	static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
	ssize_t end = flistxattr(fd, names, sizeof(names));

	if (end < 0)
		return errno == EOPNOTSUPP ? 0 : errno_result(-1);
	for (const char *name = names; name < names + end; name += strlen(name) + 1) {
		ssize_t size = fgetxattr(fd, name, value, sizeof(value));

		if (size < 0)
			return errno_result(-1);
		archive_entry_xattr_add_entry(entry, name, value, size);
	}
	return 0;
}

static int entry_describe(struct archive_entry *entry, const struct walk_entry *found)
{
	const struct statx *status = &found->status;
	char target[PATH_MAX + 1] = "";
	AUTO(free) char *path = NULL;

	if (asprintf(&path, "%s%s", found->path, S_ISDIR(status->stx_mode) ? "/" : "") < 0)
		return -ENOMEM;
	archive_entry_copy_pathname(entry, path);
	archive_entry_set_mode(entry, status->stx_mode);
	archive_entry_set_uid(entry, status->stx_uid);
	archive_entry_set_gid(entry, status->stx_gid);
	archive_entry_set_atime(entry, status->stx_atime.tv_sec, status->stx_atime.tv_nsec);
	archive_entry_set_mtime(entry, status->stx_mtime.tv_sec, status->stx_mtime.tv_nsec);
	archive_entry_set_size(entry, S_ISREG(status->stx_mode) ? (int64_t)status->stx_size : 0);
	archive_entry_set_devmajor(entry, status->stx_dev_major);
	archive_entry_set_devminor(entry, status->stx_dev_minor);
	archive_entry_set_ino64(entry, (int64_t)(status->stx_ino & INT64_MAX));
	archive_entry_set_nlink(entry, pack_area_of(path) == AREA_JOB ? status->stx_nlink : 1);
	if (S_ISLNK(status->stx_mode)) {
		if (readlinkat(found->dir_fd, found->name, target, PATH_MAX) < 0)
			return errno_result(-1);
		archive_entry_copy_symlink(entry, target);
	}
	return found->fd < 0 ? 0 : entry_add_xattrs(entry, found->fd);
}

/* What a program wrote there later would be lost with the file. Only a local disk can tell. */
static bool is_being_written(const struct pack_request *request, int fd)
{
	if (request->op != PACK_WRITE || !request->is_local)
		return false;
	if (fcntl(fd, F_SETLEASE, F_RDLCK) < 0)
		return errno == EAGAIN;
	fcntl(fd, F_SETLEASE, F_UNLCK);
	return false;
}

int pack_describe(const struct walk_entry *found, struct archive_entry_linkresolver *links,
		  struct archive_entry **ret, struct fault *fault)
{
	AUTO(archive_entry_free) struct archive_entry *entry = archive_entry_new();
	mode_t mode = found->status.stx_mode;
	struct archive_entry *spare = NULL;
	int r;

	/* A socket's name is of no use without the process that bound it. */
	if (S_ISSOCK(mode))
		return 0;
	if (S_ISBLK(mode) || S_ISCHR(mode))
		return fault_say(fault, -EINVAL, "\"%.512s\" is a device", found->path);
	r = entry ? entry_describe(entry, found) : -ENOMEM;
	if (r < 0)
		return fault_set(fault, r, "read \"%.512s\"", found->path);
	archive_entry_linkify(links, &entry, &spare);
	*ret = TAKE(entry);
	return 0;
}

static int write_member(void *data, const struct walk_entry *found, struct fault *fault)
{
	AUTO(archive_entry_free) struct archive_entry *entry = NULL;
	const struct statx *status = &found->status;
	struct writer *writer = data;
	int r = pack_describe(found, writer->links, &entry, fault);

	if (!entry)
		return r;
	if (S_ISREG(status->stx_mode) && is_being_written(writer->request, found->fd))
		return fault_say(fault, -EBUSY, "a program has \"%.512s\" open for writing", found->path);
	if (archive_entry_size(entry) > (int64_t)status->stx_blocks * 512)
		r = entry_add_holes(entry, found->fd, writer->block);
	if (r < 0)
		return fault_set(fault, r, "read \"%.512s\"", found->path);
	if (write_header(writer, entry, fault) < 0 || write_contents(writer, entry, found->fd, fault) < 0)
		return fault_wrap(fault, "store \"%.512s\"", found->path);
	return 0;
}

/* Names are bytes, which no locale may convert. */
static int writer_open(struct writer *writer, struct fault *fault)
{
	struct archive *archive = writer->archive;

	if (!archive || !writer->links || !writer->block)
		return fault_set(fault, -ENOMEM, "write the archive");
	if (archive_write_set_format_pax(archive) != ARCHIVE_OK ||
	    archive_write_add_filter_zstd(archive) != ARCHIVE_OK ||
	    archive_write_set_options(archive, "pax:hdrcharset=BINARY,pax:xattrheader=LIBARCHIVE") !=
		    ARCHIVE_OK ||
	    archive_write_set_bytes_per_block(archive, 0) != ARCHIVE_OK ||
	    archive_write_open_fd(archive, writer->request->archive_fd) != ARCHIVE_OK)
		return writer_fail(writer, fault);
	archive_entry_linkresolver_set_strategy(writer->links, archive_format(archive));
	digest_start(&writer->digest);
	return 0;
}

/* An export gets no checksum unless it shows one moment. */
static int write_members(struct writer *writer, char stamp[PACK_DIGEST_SIZE], struct fault *fault)
{
	const struct pack_request *request = writer->request;
	AUTO(json_decref)
	json_t *manifest = json_pack("{s:i, s:s, s:I}", "format", PACK_FORMAT, "context_id",
				     request->context_id, "bytes", (json_int_t)request->total_bytes);
	AUTO(free) char *text = json_dumps(manifest, 0);
	char later[PACK_DIGEST_SIZE], checksum[PACK_DIGEST_SIZE];

	if (write_text(writer, PACK_MANIFEST, text, fault) < 0 ||
	    walk_context(request, write_member, writer, stamp, fault) < 0)
		return fault->code;
	if (request->op == PACK_EXPORT && walk_context(request, NULL, NULL, later, fault) < 0)
		return fault->code;
	if (request->op == PACK_EXPORT && strcmp(stamp, later) != 0)
		return walk_explain_change(fault);
	if (write_text(writer, PACK_CHECKSUM, digest_format(&writer->digest, checksum), fault) < 0)
		return fault->code;
	return archive_write_close(writer->archive) == ARCHIVE_OK ? 0 : writer_fail(writer, fault);
}

/* Reads it from the storage, not from the cache. */
static int archive_verify(int fd, struct fault *fault)
{
	const struct pack_request request = { .op = PACK_UNPACK, .archive_fd = fd, .files_fd = -1 };
	AUTO(json_decref) json_t *result = NULL;

	if (fsync(fd) < 0 || lseek(fd, 0, SEEK_SET) < 0)
		return fault_set(fault, -errno, "flush the archive");
	posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	return pack_read(&request, &result, fault) < 0 ? fault_wrap(fault, "verify the archive") : 0;
}

int pack_write(const struct pack_request *request, json_t **ret, struct fault *fault)
{
	struct writer writer = { .request = request,
				 .archive = archive_write_new(),
				 .links = archive_entry_linkresolver_new(),
				 .block = calloc(1, BLOCK_BYTES) };
	char stamp[PACK_DIGEST_SIZE];
	int r = writer_open(&writer, fault);

	if (r >= 0)
		r = write_members(&writer, stamp, fault);
	/* Otherwise the member that failed would be padded to its full size. */
	if (r < 0 && writer.archive)
		archive_write_fail(writer.archive);
	archive_write_free(writer.archive);
	archive_entry_linkresolver_free(writer.links);
	free(writer.block);
	if (r < 0 || (request->op == PACK_WRITE && archive_verify(request->archive_fd, fault) < 0))
		return fault->code;
	*ret = json_pack("{s:s}", "stamp", stamp);
	return 0;
}
