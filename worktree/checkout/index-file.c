#include "worktree/checkout/index-file.h"

#include <fcntl.h>
#include <openssl/evp.h>

#include "fs/volume/storage.h"
#include "worktree/common/refs.h"
#include "worktree/objects/expansion.h"

#define COPY "index.copy"

/* An index that is as git wrote it may still be split, sparse or otherwise too new for libgit2. */
static bool index_may_be_newer(const char *data, size_t size)
{
	static const char no_checksum[GIT_OID_RAWSZ];
	unsigned char checksum[GIT_OID_RAWSZ];

	if (size <= sizeof(checksum) || memcmp(data, "DIRC", 4) != 0)
		return false;
	size -= sizeof(checksum);
	return !memcmp(data + size, no_checksum, sizeof(checksum)) ||
	       !EVP_Digest(data, size, checksum, NULL, EVP_sha1(), NULL) ||
	       !memcmp(data + size, checksum, sizeof(checksum));
}

int index_read_at(const struct worktree *worktree, enum side side, const char *path, git_index **ret,
		  struct fault *fault)
{
	AUTO(free) char *data = NULL;
	char copy[PATH_MAX];
	size_t size;
	int r = safe_read(side_fd(worktree, side), path, INDEX_SIZE_MAX, &data, &size);

	if (r == -ENOENT || r == -EINVAL || r == -ELOOP || r == -EFBIG)
		return fault_say(fault, -EBADMSG, "its index is missing or damaged");
	if (r < 0)
		return fault_set(fault, r, "read its index");
	if (safe_write(worktree->records_fd, COPY, data, size, fault) < 0)
		return fault->code;
	r = git_index_open(ret, worktree_record_path(worktree, COPY, copy));
	unlinkat(worktree->records_fd, COPY, 0);
	if (r >= 0)
		return 0;
	const git_error *error = git_error_last();

	if (error && (error->klass == GIT_ERROR_OS || error->klass == GIT_ERROR_NOMEMORY))
		return git_fault(fault, r, "read its index");
	if (data && index_may_be_newer(data, size))
		return fault_say(fault, -ENOTSUP,
				 "its index is split, sparse or has no checksum, and can't be read");
	git_fault(fault, r, "read its index");
	return fault->code = fault->code == -ENOMEM ? -ENOMEM : -EBADMSG;
}

int index_read(const struct worktree *worktree, enum side side, git_index **ret, struct fault *fault)
{
	return index_read_at(worktree, side, ADMIN_PATH(worktree, "index"), ret, fault);
}

int index_start(const struct worktree *worktree, git_index **ret)
{
	char path[PATH_MAX];

	unlinkat(worktree->records_fd, COPY, 0);
	return git_index_open(ret, worktree_record_path(worktree, COPY, path));
}

static int index_format(int records_fd, git_index *index, char **ret, size_t *ret_size, struct fault *fault)
{
	unlinkat(records_fd, COPY ".lock", 0);
	int result = git_index_write(index);

	if (result < 0)
		return git_fault(fault, result, "write the index");
	result = safe_read(records_fd, COPY, INDEX_SIZE_MAX, ret, ret_size);
	unlinkat(records_fd, COPY, 0);
	return result < 0 ? fault_set(fault, result, "write the index") : 0;
}

int index_put(const struct worktree *worktree, enum side side, git_index *index, struct fault *fault)
{
	AUTO(free) char *data = NULL;
	size_t size = 0;

	if (index_format(worktree->records_fd, index, &data, &size, fault) < 0)
		return fault->code;
	return safe_write(side_fd(worktree, side), ADMIN_PATH(worktree, "index"), data, size, fault);
}

int index_file_open_at(struct index_file *file, const struct worktree *worktree, enum side side,
		       const char *path, struct fault *fault)
{
	struct stat status;

	if (lockfile_take(&file->lock, worktree, side, path, fault) < 0)
		return fault->code;
	file->modified.tv_nsec = UTIME_NOW;
	int result = index_read_at(worktree, side, path, &file->index, fault);

	if (result == 0) {
		if (fstatat(file->lock.dir_fd, "index", &status, AT_SYMLINK_NOFOLLOW) == 0)
			file->modified = status.st_mtim;
		return 0;
	}
	if (result != -EBADMSG && result != -ENOTSUP)
		return result;
	result = index_start(worktree, &file->index);
	if (result < 0)
		return git_fault(fault, result, "start an index");
	return fault_say(fault, -EBADMSG, "the index is missing, damaged, split or sparse");
}

int index_file_open(struct index_file *file, const struct worktree *worktree, enum side side,
		    struct fault *fault)
{
	return index_file_open_at(file, worktree, side, ADMIN_PATH(worktree, "index"), fault);
}

int index_file_commit(struct index_file *file, struct fault *fault)
{
	AUTO(free) char *data = NULL;
	size_t size = 0;
	int result = index_format(file->lock.worktree->records_fd, file->index, &data, &size, fault);

	if (result < 0)
		return result;
	/* Git doubts the stat data of files as new as the index. The old time keeps that doubt alive. */
	if (!file->stays_locked)
		return lockfile_commit(&file->lock, data, size, &file->modified, fault);
	int fd = file->lock.dir_fd;

	result = file_put(fd, "index.workfs", fd, "index", &(struct file_content){ data, size, .mode = 0666 })
			 ?: errno_result(utimensat(fd, "index",
						   (struct timespec[]){ file->modified, file->modified }, 0));
	return result < 0 ? fault_set(fault, result, "replace the index") : 0;
}

void auto_index_file_close(struct index_file *file)
{
	git_index_free(TAKE(file->index));
	auto_lockfile_drop(&file->lock);
}

int index_read_commit(git_index *index, const struct base *base, const git_oid *id)
{
	AUTO(git_tree_free) git_tree *tree = NULL;

	if (expansion_measure(base, id, expansion_limit_bytes()) > expansion_limit_bytes()) {
		git_error_set_str(GIT_ERROR_INDEX, "it " EXPANSION_TOO_LARGE);
		return GIT_ERROR;
	}
	int r = commit_read_tree(base->repository, *id, &tree);

	return r < 0 ? r : git_index_read_tree(index, tree);
}
