#include "fs/context/pack.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/jsonx.h"
#include "base/path.h"
#include "base/tree.h"
#include "fs/context/metadata.h"
#include "fs/context/pack-tree.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

#define PACK_LOCK "pack.lock"
#define TREE "tree"

void auto_pack_close(struct pack *pack)
{
	struct fault left_to_the_sweep;

	fd_close(&pack->archive_fd);
	fd_close(&pack->tree_fd);
	if (pack->lock_fd >= 0)
		tree_remove(pack->state_fd, DRAFTS, &left_to_the_sweep);
	auto_storage_unlock(&pack->lock_fd);
	auto_storage_unlock(&pack->lease_fd);
	auto_storage_unlock(&pack->use_fd);
	fd_close(&pack->state_fd);
}

/* Takes the lock, and the in-use lock unless the state is open already. */
static int pack_enter(struct pack *pack, struct volume *volume, const char *id, struct fault *fault)
{
	pack->volume = volume;
	pack->id = id;
	if (pack->state_fd < 0)
		pack->state_fd = state_enter(volume, id, LOCK_SH | LOCK_NB, &pack->use_fd);
	pack->lock_fd = pack->state_fd < 0
				? pack->state_fd
				: storage_lock(volume, pack->state_fd, PACK_LOCK, LOCK_EX | LOCK_NB);
	if (pack->lock_fd < 0)
		return fault_set(fault, pack->lock_fd, "lock \"" PACK_LOCK "\"");
	return tree_remove(pack->state_fd, DRAFTS, fault);
}

/* Makes and opens a draft: the archive, or the tree. */
static int draft_make(const struct pack *pack, const char *name, struct fault *fault)
{
	AUTO(close) int dir_fd = storage_open_dir(pack->volume, pack->state_fd, DRAFTS);
	int fd = dir_fd;

	if (fd >= 0 && strcmp(name, TREE) == 0)
		fd = storage_open_dir(pack->volume, dir_fd, TREE);
	else if (fd >= 0)
		fd = open_beneath(dir_fd, name, O_RDWR | O_CREAT | O_EXCL, 0600);
	return fd < 0 ? fault_set(fault, fd, "make \"" DRAFTS "/%s\"", name) : fd;
}

int pack_begin(struct pack *pack, struct volume *volume, const char *id, struct fault *fault)
{
	if (pack_enter(pack, volume, id, fault) == -EWOULDBLOCK)
		return fault_say(fault, -EBUSY, "another node is packing it");
	if (pack->lock_fd < 0 || state_check_settled(volume, id, pack->state_fd, fault) < 0 ||
	    (pack->archive_fd = draft_make(pack, PACK_ARCHIVE, fault)) < 0)
		return fault->code;
	auto_storage_unlock(&pack->use_fd);
	return 0;
}

/* Moves the tree into place, and takes the mark away. */
static int pack_restore(const struct pack *pack, struct fault *fault)
{
	AUTO(close) int fd = open_beneath(pack->state_fd, STATE_PACKED "/" TREE, O_RDONLY | O_DIRECTORY, 0);
	int r = fd == -ENOENT ? 0 : fd;

	if (fd >= 0)
		r = pack_tree_restore(pack->volume, pack->id, pack->state_fd, fd);
	if (r < 0)
		return fault_set(fault, r, "move its files into place");
	if (pack_tree_has_stub(pack->state_fd)) {
		fault_say(fault, -EUCLEAN,
			  "\"%s/" STATE_DIR "/" STATE_CONTEXTS "/%s/" PACK_ARCHIVE "\" is missing",
			  pack->volume->path, pack->id);
		return fault_remedy(fault,
				    "put it back, or give the context up with: workfs context delete %s",
				    pack->id);
	}
	if (tree_remove(pack->state_fd, STATE_PACKED, fault) < 0)
		return fault->code;
	r = dir_sync(pack->state_fd);
	return r < 0 ? fault_set(fault, r, "flush its state") : 0;
}

/* Keeps a copy of .context.json in the mark, for listings. Returns the empty tree. */
static int mark_make(const struct pack *pack, struct fault *fault)
{
	AUTO(close) int files_fd = state_open_workspace(pack->volume, pack->id, O_PATH, fault);
	AUTO(jsonfile_free) struct jsonfile *file = NULL;
	AUTO(close) int fd = -1;
	int r;

	if (files_fd < 0 || metadata_read(pack->volume, pack->id, files_fd, &file, NULL, fault) < 0 || !file)
		return fault->code;
	r = fd = storage_open_dir(pack->volume, pack->state_fd, STATE_PACKED);
	if (r >= 0)
		r = file_replace(fd, fd, CONTEXT_FILE, file->text, NULL);
	if (r >= 0)
		r = dir_sync(pack->state_fd);
	if (r >= 0)
		r = storage_open_dir(pack->volume, fd, TREE);
	if (r >= 0)
		dir_sync(fd);
	return r < 0 ? fault_set(fault, r, "mark it as packed") : r;
}

/* The files are checked once they are out of direct writers' sight. */
static int pack_gather(struct pack *pack, pack_checker *check, void *data, struct fault *fault)
{
	AUTO(close) int files_fd = -1;
	int r;

	pack->tree_fd = mark_make(pack, fault);
	if (pack->tree_fd < 0 ||
	    state_move_workspace(pack->volume, pack->id, pack->tree_fd, PACK_FILES, fault) < 0)
		return fault->code;
	files_fd = open_beneath(pack->tree_fd, PACK_FILES, O_RDONLY | O_DIRECTORY, 0);
	if (files_fd < 0)
		return fault_set(fault, files_fd, "open its files");
	if (check(data, files_fd, pack->state_fd, fault) < 0)
		return fault->code;
	r = pack_tree_take_state(pack->volume, pack->state_fd, pack->tree_fd);
	if (r >= 0)
		r = errno_result(
			renameat(pack->state_fd, DRAFTS "/" PACK_ARCHIVE, pack->state_fd, PACK_ARCHIVE));
	return r < 0 ? fault_set(fault, r, "put its archive in place") : 0;
}

/* Only beside an archive, whose name must be on disk first. Removing takes long, so the trash has it. */
static int pack_discard_tree(const struct pack *pack, struct fault *fault)
{
	int r = dir_sync(pack->state_fd);

	if (r >= 0 && storage_has(pack->volume, pack->state_fd, STATE_HISTORY) > 0)
		r = state_move_to_trash(pack->volume, pack->id, pack->state_fd, STATE_HISTORY);
	if (r >= 0)
		r = state_move_to_trash(pack->volume, pack->id, pack->state_fd, STATE_PACKED "/" TREE);
	return r < 0 && r != -ENOENT ? fault_set(fault, r, "move its files to the trash") : 0;
}

int pack_commit(struct pack *pack, struct expiry *expiry, pack_checker *check, void *data,
		struct fault *fault)
{
	const struct volume *volume = pack->volume;
	AUTO(close) int state_fd = -1;
	struct fault failure;

	/* Entering would make the state of a context that was deleted meanwhile again. */
	if (storage_is_at(volume, volume->contexts_fd, pack->id, pack->state_fd) <= 0)
		return fault_say(fault, -ENOENT, "someone else has removed it");
	state_fd = state_seize(volume, pack->id, &pack->use_fd, &pack->lease_fd, fault);
	if (state_fd < 0)
		return state_fd;
	if (storage_is_at(volume, volume->contexts_fd, pack->id, pack->state_fd) <= 0 ||
	    expiry_judge(volume, pack->id, expiry) != VERDICT_DUE)
		return 0;
	if (pack_gather(pack, check, data, fault) < 0) {
		if (storage_has(volume, pack->state_fd, PACK_ARCHIVE) == 0 &&
		    pack_restore(pack, &failure) < 0)
			*fault = failure;
		return fault->code;
	}
	expiry->is_done = true;
	if (pack_discard_tree(pack, fault) < 0)
		return fault->code;
	auto_pack_close(pack);
	if (state_empty_trash(volume, pack->id, fault) < 0)
		return fault_wrap(fault, "it is packed, but some of its files remain");
	return 0;
}

/* Applies the rule to a context that has the mark. 1: it has an archive. */
static int pack_settle(const struct pack *pack, struct fault *fault)
{
	int r = storage_has(pack->volume, pack->state_fd, STATE_PACKED);

	if (r <= 0)
		return r < 0 ? fault_set(fault, r, "look for \"" STATE_PACKED "\"") : 0;
	r = storage_has(pack->volume, pack->state_fd, PACK_ARCHIVE);
	if (r <= 0)
		return r < 0 ? fault_set(fault, r, "look for \"" PACK_ARCHIVE "\"")
			     : pack_restore(pack, fault);
	return pack_discard_tree(pack, fault) < 0 ? fault->code : 1;
}

int unpack_begin(struct pack *pack, struct volume *volume, const char *id, struct fault *fault)
{
	AUTO(close) int fd = -1;
	int r = pack_find(volume, id, &(struct stat){ 0 });

	if (r <= 0)
		return r < 0 ? fault_set(fault, r, "look for its archive") : 0;
	fd = state_open_workspace(volume, id, O_PATH, fault);
	if ((fd < 0 && fd != -ENOENT) || pack_enter(pack, volume, id, fault) < 0)
		return fault->code;
	r = pack_settle(pack, fault);
	if (r <= 0)
		return r;
	pack->archive_fd = open_beneath(pack->state_fd, PACK_ARCHIVE, O_RDONLY, 0);
	if (pack->archive_fd < 0)
		return fault_set(fault, pack->archive_fd, "open \"" PACK_ARCHIVE "\"");
	pack->tree_fd = draft_make(pack, TREE, fault);
	return pack->tree_fd < 0 ? pack->tree_fd : 1;
}

/* State that holds nothing but locks is what a failed import or a mere look leaves. */
int import_check_free(const struct volume *volume, const char *id, struct fault *fault)
{
	AUTO(close) int fd = open_beneath(volume->contexts_fd, id, O_PATH | O_DIRECTORY, 0);
	AUTO(closedir) DIR *dir = fd < 0 || storage_has(volume, fd, STATE_DELETED) ? NULL : dir_open(fd);
	int r = storage_has(volume, volume->fd, id);

	for (struct dirent *entry; r == 0 && dir && dir_next(dir, &entry) > 0;)
		r = pack_takes_state(entry->d_name) || strcmp(entry->d_name, STATE_PACKED) == 0;
	if (r <= 0)
		return r < 0 ? fault_set(fault, r, "look for \"%s/%s\"", volume->path, id) : 0;
	fault_say(fault, -EEXIST, "it exists already");
	return fault_remedy(fault, "choose another id, or first: workfs context delete %s", id);
}

int import_begin(struct pack *pack, struct volume *volume, const char *id, struct fault *fault)
{
	if (state_check_root(volume, fault) < 0 || import_check_free(volume, id, fault) < 0)
		return fault->code;
	pack->state_fd = state_seize(volume, id, &pack->use_fd, &pack->lease_fd, fault);
	if (pack->state_fd < 0 || import_check_free(volume, id, fault) < 0 ||
	    pack_enter(pack, volume, id, fault) < 0)
		return fault->code;
	pack->tree_fd = draft_make(pack, TREE, fault);
	return pack->tree_fd < 0 ? pack->tree_fd : 0;
}

int import_open_draft(const struct pack *pack, struct context **ret, struct fault *fault)
{
	AUTO(context_close) struct context *draft = calloc(1, sizeof(*draft));

	if (!draft)
		return fault_set(fault, -ENOMEM, "open its files");
	dir_grant_access(pack->tree_fd, PACK_FILES);
	dir_grant_access(pack->tree_fd, PACK_STATE);
	draft->volume = pack->volume;
	snprintf(draft->id, sizeof(draft->id), "%s", pack->id);
	draft->fd = open_beneath(pack->tree_fd, PACK_FILES, O_RDONLY | O_DIRECTORY, 0);
	draft->state_fd = open_beneath(pack->tree_fd, PACK_STATE, O_RDONLY | O_DIRECTORY, 0);
	draft->use_fd = -1;
	if (asprintf(&draft->state_path, "%s/" PACK_DRAFT_STATE_FORMAT, pack->volume->path, pack->id) < 0)
		return fault_set(fault, -ENOMEM, "open its files");
	if (draft->fd < 0 || draft->state_fd < 0)
		return fault_say(fault, -EINVAL,
				 "the archive lacks the folder " PACK_FILES " or " PACK_STATE);
	*ret = TAKE(draft);
	return 0;
}

int import_seed_draft(struct context *draft, const char *source_id, const struct context_defaults *defaults,
		      struct fault *fault)
{
	AUTO(json_decref)
	json_t *keys =
		json_pack("{s:s, s:I}", "forked_from", source_id, "ttl_days", (json_int_t)defaults->ttl_days);

	if (mkdirat(draft->fd, CONTEXT_SCRATCH, 0700) < 0)
		return fault_set(fault, -errno, "make \"" CONTEXT_SCRATCH "\"");
	return metadata_seed(draft, draft->fd, defaults, fault) < 0 ? fault->code
								    : context_update(draft, keys, fault);
}

void import_abandon(struct pack *pack)
{
	struct fault fault;

	if (pack->lock_fd < 0 || import_check_free(pack->volume, pack->id, &fault) < 0)
		return;
	state_retire(pack->volume, pack->id, pack->state_fd);
	auto_pack_close(pack);
	state_empty_trash(pack->volume, pack->id, &fault);
}

int unpack_commit(struct pack *pack, struct fault *fault)
{
	AUTO(close) int fd = storage_open_dir(pack->volume, pack->state_fd, STATE_PACKED);
	int r = fd < 0 ? fd : dir_sync(pack->tree_fd);

	/* NFS would keep an open file under another name. */
	fd_close(&pack->archive_fd);
	if (r >= 0)
		r = errno_result(renameat(pack->state_fd, DRAFTS "/" TREE, fd, TREE));
	if (r >= 0)
		r = dir_sync(fd);
	if (r >= 0 && unlinkat(pack->state_fd, PACK_ARCHIVE, 0) < 0 && errno != ENOENT)
		r = errno_result(-1);
	if (r >= 0)
		r = dir_sync(pack->state_fd);
	return r < 0 ? fault_set(fault, r, "exchange its archive for its files") : pack_restore(pack, fault);
}

int pack_sweep(struct volume *volume, const char *id, int state_fd, struct fault *fault)
{
	AUTO(pack_close) struct pack pack = PACK_CLOSED;
	bool is_torn = storage_has(volume, state_fd, STATE_PACKED) > 0 &&
		       (storage_has(volume, state_fd, PACK_ARCHIVE) == 0 ||
			faccessat(state_fd, STATE_PACKED "/" TREE, F_OK, 0) == 0);

	if (!is_torn && storage_has(volume, state_fd, DRAFTS) <= 0)
		return 0;
	if (pack_enter(&pack, volume, id, fault) < 0 || pack_settle(&pack, fault) < 0)
		return fault->code == -EWOULDBLOCK ? 0 : fault_wrap(fault, "sweep context \"%s\"", id);
	return 0;
}
