#include "worktree/objects/intake.h"

#include <aio.h>
#include <endian.h>
#include <fcntl.h>
#include <git2/sys/repository.h>
#include <stdio.h>
#include <sys/param.h>
#include <zlib.h>

#include "base/buffer.h"
#include "base/io.h"
#include "base/path.h"
#include "base/tree.h"
#include "worktree/common/refs.h"
#include "worktree/objects/charges.h"

#define HELD_MAX 100 /* where git fetch, too, starts to keep a pack */
#define HELD_BYTES_MAX ((size_t)32 << 20)
#define STAGE "incoming"

struct held {
	git_oid id;
	struct buffer file; /* its bytes as a loose object */
	struct charge charge;
	char temporary[48]; /* its name in the base's objects folder, while it has one */
	int fd;
};

struct intake {
	const struct worktree *worktree;
	struct held held[HELD_MAX]; /* the complete ones first, in the order in which they became so */
	size_t held_count, complete_count;
	int64_t bytes; /* of all that is held or staged */
	int stage_fd;
	struct buffer staged; /* of struct charge */
};

static void remove_stage(const struct worktree *worktree)
{
	struct fault ignored; /* Making the next one fails, and says why. */

	tree_remove(worktree->records_fd, STAGE, &ignored);
}

static int make_stage(const struct worktree *worktree, struct fault *fault)
{
	remove_stage(worktree);
	int fd = errno_result(mkdirat(worktree->records_fd, STAGE, 0700));

	if (fd >= 0)
		fd = open_beneath(worktree->records_fd, STAGE, O_RDONLY | O_DIRECTORY, 0);
	return fd < 0 ? fault_set(fault, fd, "make a folder for new objects") : fd;
}

int intake_new(const struct worktree *worktree, struct intake **ret, struct fault *fault)
{
	struct intake *intake = calloc(1, sizeof(*intake));

	if (!intake)
		return fault_set(fault, -ENOMEM, "collect objects");
	intake->worktree = worktree;
	intake->stage_fd = -1;
	*ret = intake;
	return 0;
}

static void count_bytes(struct intake *intake, int64_t bytes)
{
	intake->bytes += bytes;
	if (intake->worktree->charges)
		intake->worktree->charges->pending_bytes += bytes;
}

void intake_free(struct intake *intake)
{
	count_bytes(intake, -intake->bytes);
	for (struct held *held = intake->held; held < intake->held + intake->held_count; held++) {
		buffer_clear(&held->file);
		fd_close(&held->fd);
		if (*held->temporary)
			unlinkat(intake->worktree->base->git_fd, held->temporary, 0);
	}
	fd_close(&intake->stage_fd);
	remove_stage(intake->worktree);
	buffer_clear(&intake->staged);
	free(intake);
}

/* Where a loose object is written: a file, or with an fd of -1, memory. */
struct sink {
	int fd;
	struct buffer *memory;
	int64_t bytes, limit_bytes;
};

static int deflate_to(struct sink *sink, z_stream *stream, void *data, size_t size, int flush)
{
	unsigned char output[65536];
	int result;

	stream->next_in = data;
	stream->avail_in = size;
	do {
		stream->next_out = output;
		stream->avail_out = sizeof(output);
		deflate(stream, flush);
		size_t count = sizeof(output) - stream->avail_out;

		sink->bytes += (int64_t)count;
		if (sink->bytes > sink->limit_bytes)
			return -EDQUOT;
		result = sink->fd < 0 ? buffer_append(sink->memory, output, count)
				      : io_write_all(sink->fd, output, count);
	} while (result >= 0 && stream->avail_out == 0);
	return result;
}

static int write_loose(struct sink *sink, const struct object *object)
{
	z_stream stream = { 0 };
	char header[32];
	int length = snprintf(header, sizeof(header), "%s %zu", git_object_type2string(object->type),
			      object->size);

	if (deflateInit(&stream, Z_BEST_SPEED) != Z_OK)
		return -ENOMEM;
	int result = deflate_to(sink, &stream, header, length + 1, Z_NO_FLUSH);

	if (result >= 0)
		result = deflate_to(sink, &stream, object->data, object->size, Z_FINISH);
	deflateEnd(&stream);
	return result;
}

static const char *staged_path(const void *raw_id, char path[48])
{
	git_oid id;

	git_oid_fromraw(&id, raw_id);
	const char *hex = OID_TEXT(&id);

	snprintf(path, 48, "%.2s/%s", hex, hex + 2);
	return path;
}

static int create_staged(const struct intake *intake, const git_oid *id)
{
	char path[48];

	snprintf(path, sizeof(path), "%02x", id->id[0]);
	mkdirat(intake->stage_fd, path, 0700);
	unlinkat(intake->stage_fd, staged_path(id->id, path), 0);
	return open_beneath(intake->stage_fd, path, O_WRONLY | O_CREAT | O_EXCL, 0444);
}

static int stage_held(struct intake *intake, struct fault *fault)
{
	if ((intake->stage_fd = make_stage(intake->worktree, fault)) < 0)
		return fault->code;
	for (struct held *held = intake->held; held < intake->held + intake->held_count; held++) {
		AUTO(close) int fd = create_staged(intake, &held->id);
		int result =
			fd < 0 ? fd : io_write_all(fd, buffer_front(&held->file), buffer_size(&held->file));

		if (result < 0 ||
		    (result = buffer_append(&intake->staged, &held->charge, sizeof(held->charge))) < 0)
			return fault_set(fault, result, "set object %s aside", OID_TEXT(&held->id));
		buffer_clear(&held->file);
	}
	intake->held_count = 0;
	return 0;
}

static struct charge charge_of(const struct intake *intake, const git_oid *id, int64_t bytes)
{
	const struct charges *charges = intake->worktree->charges;
	bool is_in_store = charges && charges->worktree != intake->worktree;

	return charge_make(charges, is_in_store ? CHARGE_SUBMODULE_OBJECT : CHARGE_OBJECT, id->id,
			   GIT_OID_RAWSZ, bytes);
}

static int hold(struct intake *intake, const git_oid *id, const struct object *object, struct sink *sink)
{
	AUTO(buffer_clear) struct buffer file = { 0 };

	sink->memory = &file;
	int result = write_loose(sink, object);

	sink->memory = NULL;
	if (result < 0)
		return result;
	intake->held[intake->held_count++] = (struct held){
		.id = *id, .file = file, .charge = charge_of(intake, id, sink->bytes), .fd = -1
	};
	file = (struct buffer){ 0 };
	return 0;
}

static int stage(struct intake *intake, const git_oid *id, const struct object *object, struct sink *sink)
{
	AUTO(close) int fd = sink->fd = create_staged(intake, id);
	int result = fd < 0 ? fd : write_loose(sink, object);
	struct charge charge = charge_of(intake, id, sink->bytes);
	char path[48];

	if (result < 0 || (result = buffer_append(&intake->staged, &charge, sizeof(charge))) < 0)
		unlinkat(intake->stage_fd, staged_path(id->id, path), 0);
	return result;
}

int intake_add(struct intake *intake, const git_oid *id, const struct object *object, struct fault *fault)
{
	struct charges *charges = intake->worktree->charges;
	struct sink sink = { .fd = -1, .limit_bytes = charges_object_room(charges) };
	size_t held_max = MIN(HELD_BYTES_MAX, (size_t)git_memory_bytes() / 16);

	if (intake->stage_fd < 0 &&
	    (intake->held_count == HELD_MAX || intake->bytes + object->size > held_max) &&
	    stage_held(intake, fault) < 0)
		return fault->code;
	int result = (intake->stage_fd < 0 ? hold : stage)(intake, id, object, &sink);

	if (sink.bytes > sink.limit_bytes)
		return charges_refuse(charges, "its new objects", fault);
	if (result < 0)
		return fault_set(fault, result, "set object %s aside", OID_TEXT(id));
	count_bytes(intake, sink.bytes);
	return 0;
}

static struct charge *staged_list(const struct intake *intake)
{
	return (struct charge *)(void *)intake->staged.data;
}

size_t intake_count(const struct intake *intake)
{
	return intake->stage_fd < 0 ? intake->held_count
				    : buffer_size(&intake->staged) / sizeof(struct charge);
}

void intake_truncate(struct intake *intake, size_t count)
{
	while (intake->held_count > count) {
		struct held *held = &intake->held[--intake->held_count];

		count_bytes(intake, -charge_bytes(&held->charge));
		buffer_clear(&held->file);
	}
	if (intake->complete_count > count)
		intake->complete_count = count;
	while (buffer_size(&intake->staged) > count * sizeof(struct charge)) {
		const struct charge *last = &staged_list(intake)[intake_count(intake) - 1];
		char path[48];

		count_bytes(intake, -charge_bytes(last));
		unlinkat(intake->stage_fd, staged_path(last->id, path), 0);
		intake->staged.end -= sizeof(*last);
	}
}

void intake_complete(struct intake *intake, const git_oid *id)
{
	for (size_t i = intake->complete_count; i < intake->held_count; i++) {
		struct held held = intake->held[i];

		if (git_oid_equal(&held.id, id)) {
			intake->held[i] = intake->held[intake->complete_count];
			intake->held[intake->complete_count++] = held;
			return;
		}
	}
}

static int place_loose(int git_fd, struct held *held, bool *made_folder)
{
	const char *hex = OID_TEXT(&held->id);
	char path[64];
	int result = -ENOENT;

	/* git gc removes the folders that it has emptied. */
	for (int attempt = 0; result == -ENOENT && attempt < 5; attempt++) {
		snprintf(path, sizeof(path), "objects/%.2s", hex);
		*made_folder |= mkdirat(git_fd, path, 0777) == 0;
		fd_close(&held->fd);
		held->fd = open_beneath(git_fd, path, O_RDONLY | O_DIRECTORY, 0);
		result = held->fd < 0 ? held->fd
				      : errno_result(renameat(git_fd, held->temporary, held->fd, hex + 2));
	}
	if (result >= 0)
		*held->temporary = 0;
	return result;
}

/* All at once, so that the disk can serve them with one flush of its own. */
static int flush_held(const struct intake *intake)
{
	struct aiocb requests[HELD_MAX] = { 0 };
	size_t started = 0;
	int result = 0;

	for (; started < intake->held_count; started++) {
		requests[started].aio_fildes = intake->held[started].fd;
		requests[started].aio_sigevent.sigev_notify = SIGEV_NONE;
		if (aio_fsync(O_SYNC, &requests[started]) < 0)
			break;
	}
	for (size_t i = 0; i < intake->held_count; i++) {
		while (i < started && aio_error(&requests[i]) == EINPROGRESS)
			aio_suspend(&(const struct aiocb *){ &requests[i] }, 1, NULL);
		int flushed =
			i < started ? -aio_error(&requests[i]) : errno_result(fsync(intake->held[i].fd));

		if (flushed < 0)
			result = flushed;
	}
	return result;
}

/* Each step is taken for all objects before the next, so that the flushes share their work. */
static int commit_loose(struct intake *intake)
{
	struct held *end = intake->held + intake->held_count;
	int git_fd = intake->worktree->base->git_fd, result;
	bool made_folder = false;

	for (struct held *held = intake->held; held < end; held++) {
		char random[17];

		if ((result = io_random_hex(random, sizeof(random))) < 0)
			return result;
		/* git prune clears away files of such a name that a crash has left. */
		snprintf(held->temporary, sizeof(held->temporary), "objects/tmp_obj_%s", random);
		held->fd = open_beneath(git_fd, held->temporary, O_WRONLY | O_CREAT | O_EXCL, 0444);
		if (held->fd < 0)
			return held->fd;
		if ((result = io_write_all(held->fd, buffer_front(&held->file), buffer_size(&held->file))) <
		    0)
			return result;
	}
	result = flush_held(intake);
	for (struct held *held = intake->held; result >= 0 && held < end; held++)
		result = place_loose(git_fd, held, &made_folder);
	if (result >= 0)
		result = flush_held(intake);
	if (result < 0 || !made_folder)
		return result;
	AUTO(close) int objects_fd = open_beneath(git_fd, "objects", O_RDONLY | O_DIRECTORY, 0);

	return objects_fd < 0 ? objects_fd : errno_result(fsync(objects_fd));
}

/* Git takes no notice of a pack until its index is there. */
int intake_move_packs(int stage_fd, int git_fd)
{
	static const char *const endings[] = { ".keep", ".pack", ".idx" };
	AUTO(close) int pack_fd = safe_make_parent(git_fd, "objects/pack/");
	int r = pack_fd;

	for (size_t i = 0; r >= 0 && i < COUNT_OF(endings); i++) {
		AUTO(closedir) DIR *dir = dir_open(stage_fd);
		struct dirent *entry;

		if (!dir)
			return errno_result(-1);
		while ((r = dir_next(dir, &entry)) > 0) {
			if (!strstr(entry->d_name, endings[i]))
				continue;
			AUTO(close) int fd = safe_open(stage_fd, entry->d_name, NULL);

			if (fd < 0)
				return fd;
			if (fsync(fd) < 0 || renameat(stage_fd, entry->d_name, pack_fd, entry->d_name) < 0 ||
			    fsync(pack_fd) < 0)
				return errno_result(-1);
		}
	}
	return r;
}

/* Builds a pack in the stage, and returns its size. */
static int64_t build_pack(git_repository *source, const struct charge *list, size_t count, int stage_fd,
			  bool keep, struct fault *fault)
{
	AUTO(git_packbuilder_free) git_packbuilder *builder = NULL;
	int result = git_packbuilder_new(&builder, source);
	struct stat status;
	char path[80];
	git_oid id;

	for (size_t i = 0; result >= 0 && i < count; i++)
		result = git_oid_fromraw(&id, list[i].id) ?: git_packbuilder_insert(builder, &id, NULL);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", stage_fd);
	if (result < 0 || (result = git_packbuilder_write(builder, path, 0, NULL, NULL)) < 0)
		return git_fault(fault, result, "pack objects");
	snprintf(path, sizeof(path), "pack-%s.keep", git_packbuilder_name(builder));
	result = keep ? file_create(stage_fd, path, &(struct file_content){ .mode = 0444 }) : 0;
	snprintf(path, sizeof(path), "pack-%s.pack", git_packbuilder_name(builder));
	if (result < 0 || (result = errno_result(fstatat(stage_fd, path, &status, 0))) < 0)
		return fault_set(fault, result, "pack objects");
	return status.st_size;
}

static int deliver_pack(int stage_fd, int git_fd, struct fault *fault)
{
	int result = intake_move_packs(stage_fd, git_fd);

	return result < 0 ? fault_set(fault, result, "add a pack to \"objects/pack\"") : 0;
}

/* Left alone, the search for deltas holds ten objects of up to 512 MiB each. */
static int open_stage(const struct intake *intake, git_repository **ret, struct fault *fault)
{
	long long share = MIN(git_memory_bytes() / 16, 256 << 20);
	AUTO(git_config_free) git_config *config = NULL;
	AUTO(git_odb_free) git_odb *odb = NULL;
	char path[48];
	int result;

	if (safe_printf(intake->stage_fd, "config", fault,
			"[pack]\nwindowMemory = %lld\ndeltaCacheSize = %lld\nbigFileThreshold = %lld\n",
			share, share, share) < 0)
		return fault->code;
	snprintf(path, sizeof(path), "/proc/self/fd/%d/config", intake->stage_fd);
	result = git_config_open_ondisk(&config, path);
	*strrchr(path, '/') = 0;
	if (result < 0 || (result = git_odb_open(&odb, path)) < 0 ||
	    (result = git_repository_wrap_odb(ret, odb)) < 0 ||
	    (result = git_repository_set_config(*ret, config)) < 0)
		return git_fault(fault, result, "open the new objects");
	return 0;
}

/* Each object is charged its share of the pack, in which deltas have made many smaller. */
static int commit_pack(struct intake *intake, struct fault *fault)
{
	AUTO(git_repository_free) git_repository *source = NULL;
	struct charge *list = staged_list(intake);
	size_t count = intake_count(intake);

	if (open_stage(intake, &source, fault) < 0)
		return fault->code;
	int64_t bytes = build_pack(source, list, count, intake->stage_fd, false, fault);

	if (bytes < 0)
		return fault->code;
	for (size_t i = 0; i < count; i++) {
		list[i].bytes_le =
			htole64((double)charge_bytes(&list[i]) * (double)bytes / (double)intake->bytes);
		list[i].has_inode = false;
	}
	if (charges_append(intake->worktree->charges, list, count, fault) < 0)
		return fault->code;
	return deliver_pack(intake->stage_fd, intake->worktree->base->git_fd, fault);
}

static int commit_held(struct intake *intake, struct fault *fault)
{
	struct charge list[HELD_MAX];

	for (size_t i = 0; i < intake->held_count; i++)
		list[i] = intake->held[i].charge;
	if (charges_append(intake->worktree->charges, list, intake->held_count, fault) < 0)
		return fault->code;
	int result = commit_loose(intake);

	return result < 0 ? fault_set(fault, result, "add objects to the base") : 0;
}

int intake_commit(struct intake *intake, struct fault *fault)
{
	int result = intake->stage_fd < 0 ? commit_held(intake, fault) : commit_pack(intake, fault);

	count_bytes(intake, -intake->bytes);
	return result;
}

int intake_keep_privately(const struct worktree *worktree, json_t *ids, struct fault *fault)
{
	AUTO(buffer_clear) struct buffer list = { 0 };
	const char *hex;
	json_t *unused;

	json_object_foreach (ids, hex, unused) {
		git_oid id = ref_oid(hex);
		struct charge entry = charge_make(NULL, CHARGE_OBJECT, id.id, GIT_OID_RAWSZ, 0);

		if (buffer_append(&list, &entry, sizeof(entry)) < 0)
			return fault_set(fault, -ENOMEM, "collect objects");
	}
	if (buffer_size(&list) == 0)
		return 0;
	AUTO(close) int stage_fd = make_stage(worktree, fault);
	bool has_failed = stage_fd < 0 ||
			  build_pack(worktree->base->repository, (const void *)buffer_front(&list),
				     json_object_size(ids), stage_fd, true, fault) < 0 ||
			  deliver_pack(stage_fd, worktree->private_fd, fault) < 0;

	remove_stage(worktree);
	return has_failed ? fault->code : 0;
}
