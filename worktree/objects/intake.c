#include "worktree/objects/intake.h"

#include <aio.h>
#include <fcntl.h>
#include <git2/sys/repository.h>
#include <stdio.h>
#include <zlib.h>

#include "base/buffer.h"
#include "base/io.h"
#include "base/path.h"
#include "base/tree.h"
#include "worktree/common/refs.h"

#define HELD_MAX 100 /* where git fetch, too, starts to keep a pack */
#define HELD_BYTES_MAX ((size_t)32 << 20)
#define STAGE "incoming"

struct held {
	git_oid id;
	struct object object;
	char temporary[48]; /* its name in the base's objects folder, while it has one */
	int fd;
};

struct intake {
	const struct worktree *worktree;
	struct held held[HELD_MAX]; /* the complete ones first, in the order in which they became so */
	size_t held_count, complete_count, held_bytes;
	int stage_fd;
	struct buffer staged; /* of git_oid */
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

void intake_free(struct intake *intake)
{
	for (struct held *held = intake->held; held < intake->held + intake->held_count; held++) {
		auto_object_clear(&held->object);
		fd_close(&held->fd);
		if (*held->temporary)
			unlinkat(intake->worktree->base->git_fd, held->temporary, 0);
	}
	fd_close(&intake->stage_fd);
	remove_stage(intake->worktree);
	buffer_clear(&intake->staged);
	free(intake);
}

static int deflate_to(int fd, z_stream *stream, void *data, size_t size, int flush)
{
	unsigned char output[65536];
	int result;

	stream->next_in = data;
	stream->avail_in = size;
	do {
		stream->next_out = output;
		stream->avail_out = sizeof(output);
		deflate(stream, flush);
		result = io_write_all(fd, output, sizeof(output) - stream->avail_out);
	} while (result >= 0 && stream->avail_out == 0);
	return result;
}

/* Returns the new file, open. */
static int write_loose(int dir_fd, const char *path, const struct object *object, int level)
{
	AUTO(close) int fd = open_beneath(dir_fd, path, O_WRONLY | O_CREAT | O_EXCL, 0444);
	z_stream stream = { 0 };
	char header[32];
	int length = snprintf(header, sizeof(header), "%s %zu", git_object_type2string(object->type),
			      object->size);

	if (fd < 0 || deflateInit(&stream, level) != Z_OK)
		return fd < 0 ? fd : -ENOMEM;
	int result = deflate_to(fd, &stream, header, length + 1, Z_NO_FLUSH);

	if (result >= 0)
		result = deflate_to(fd, &stream, object->data, object->size, Z_FINISH);
	deflateEnd(&stream);
	return result < 0 ? result : fd_take(&fd);
}

static int stage(struct intake *intake, const git_oid *id, struct object *object, struct fault *fault)
{
	const char *hex = OID_TEXT(id);
	char path[48];

	snprintf(path, sizeof(path), "%.2s", hex);
	mkdirat(intake->stage_fd, path, 0700);
	snprintf(path, sizeof(path), "%.2s/%s", hex, hex + 2);
	AUTO(close) int fd = write_loose(intake->stage_fd, path, object, Z_BEST_SPEED);
	int result = fd < 0 ? fd : buffer_append(&intake->staged, id, sizeof(*id));

	auto_object_clear(object);
	return result < 0 && result != -EEXIST ? fault_set(fault, result, "set object %s aside", hex) : 0;
}

int intake_add(struct intake *intake, const git_oid *id, struct object *object, struct fault *fault)
{
	if (intake->stage_fd < 0 && intake->held_count < HELD_MAX &&
	    intake->held_bytes + object->size <= HELD_BYTES_MAX) {
		intake->held[intake->held_count++] = (struct held){ .id = *id, .object = *object, .fd = -1 };
		intake->held_bytes += object->size;
		object->data = NULL;
		return 0;
	}
	if (intake->stage_fd < 0 && (intake->stage_fd = make_stage(intake->worktree, fault)) < 0)
		return fault->code;
	for (struct held *held = intake->held; held < intake->held + intake->held_count; held++)
		if (stage(intake, &held->id, &held->object, fault) < 0)
			return fault->code;
	intake->held_count = 0;
	return stage(intake, id, object, fault);
}

size_t intake_count(const struct intake *intake)
{
	return intake->stage_fd < 0 ? intake->held_count : buffer_size(&intake->staged) / sizeof(git_oid);
}

void intake_truncate(struct intake *intake, size_t count)
{
	while (intake->held_count > count) {
		struct object *object = &intake->held[--intake->held_count].object;

		intake->held_bytes -= object->size;
		auto_object_clear(object);
	}
	if (intake->complete_count > count)
		intake->complete_count = count;
	while (buffer_size(&intake->staged) > count * sizeof(git_oid)) {
		intake->staged.end -= sizeof(git_oid);
		const char *hex = OID_TEXT((const git_oid *)(intake->staged.data + intake->staged.end));
		char path[48];

		snprintf(path, sizeof(path), "%.2s/%s", hex, hex + 2);
		unlinkat(intake->stage_fd, path, 0);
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
		held->fd = write_loose(git_fd, held->temporary, &held->object, Z_BEST_SPEED);
		if (held->fd < 0)
			return held->fd;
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

/* Builds a pack in the stage, and moves it to git_fd.  */
static int deliver_pack(git_repository *source, const struct buffer *ids, int stage_fd, int git_fd, bool keep,
			struct fault *fault)
{
	AUTO(git_packbuilder_free) git_packbuilder *builder = NULL;
	int result = git_packbuilder_new(&builder, source);
	char path[80];

	for (size_t at = 0; result >= 0 && at < buffer_size(ids); at += sizeof(git_oid))
		result = git_packbuilder_insert(builder, (const git_oid *)(buffer_front(ids) + at), NULL);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", stage_fd);
	if (result < 0 || (result = git_packbuilder_write(builder, path, 0, NULL, NULL)) < 0)
		return git_fault(fault, result, "pack objects");
	snprintf(path, sizeof(path), "pack-%s.keep", git_packbuilder_name(builder));
	result = keep ? file_create(stage_fd, path, &(struct file_content){ .mode = 0444 }) : 0;
	if (result >= 0)
		result = intake_move_packs(stage_fd, git_fd);
	return result < 0 ? fault_set(fault, result, "add a pack to \"objects/pack\"") : 0;
}

int intake_commit(struct intake *intake, struct fault *fault)
{
	AUTO(git_odb_free) git_odb *odb = NULL;
	AUTO(git_repository_free) git_repository *source = NULL;
	char path[32];
	int result;

	if (intake->stage_fd < 0) {
		result = commit_loose(intake);
		return result < 0 ? fault_set(fault, result, "add objects to the base") : 0;
	}
	snprintf(path, sizeof(path), "/proc/self/fd/%d", intake->stage_fd);
	if ((result = git_odb_open(&odb, path)) < 0 || (result = git_repository_wrap_odb(&source, odb)) < 0)
		return git_fault(fault, result, "open the new objects");
	return deliver_pack(source, &intake->staged, intake->stage_fd, intake->worktree->base->git_fd, false,
			    fault);
}

int intake_keep_privately(const struct worktree *worktree, json_t *ids, struct fault *fault)
{
	AUTO(buffer_clear) struct buffer list = { 0 };
	const char *hex;
	json_t *unused;

	json_object_foreach (ids, hex, unused) {
		git_oid id = ref_oid(hex);

		if (buffer_append(&list, &id, sizeof(id)) < 0)
			return fault_set(fault, -ENOMEM, "collect objects");
	}
	if (buffer_size(&list) == 0)
		return 0;
	AUTO(close) int stage_fd = make_stage(worktree, fault);
	int result = stage_fd < 0 ? stage_fd
				  : deliver_pack(worktree->base->repository, &list, stage_fd,
						 worktree->private_fd, true, fault);

	remove_stage(worktree);
	return result;
}
