#include "worktree/checkout/index-file.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/io.h"
#include "base/path.h"
#include "worktree/common/refs.h"

#define INDEX_SIZE_MAX ((size_t)1 << 30)
#define COPY "index.copy"

static int copy_in(struct index_file *file, int records_fd)
{
	AUTO(free) char *data = NULL;
	struct stat status;
	size_t size;
	int result = untrusted_read(file->lock.dir_fd, "index", INDEX_SIZE_MAX, &data, &size, &status);

	if (result < 0)
		return result;
	file->modified = status.st_mtim;
	AUTO(close) int fd = open_beneath(records_fd, COPY, O_WRONLY | O_CREAT | O_EXCL, 0600);

	return fd < 0 ? fd : io_write_all(fd, data, size);
}

int index_file_open(struct index_file *file, const struct worktree *worktree, enum side side,
		    struct fault *fault)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "worktrees/%s/index", worktree->admin);
	if (lockfile_take(&file->lock, worktree, side, path, fault) < 0)
		return fault->code;
	unlinkat(worktree->records_fd, COPY, 0);
	unlinkat(worktree->records_fd, COPY ".lock", 0);
	snprintf(path, sizeof(path), "/proc/self/fd/%d/" COPY, worktree->records_fd);
	bool is_read = copy_in(file, worktree->records_fd) >= 0 && git_index_open(&file->index, path) == 0;

	unlinkat(worktree->records_fd, COPY, 0);
	if (is_read)
		return 0;
	file->modified.tv_nsec = UTIME_NOW;
	int result = git_index_open(&file->index, path);

	if (result < 0)
		return git_fault(fault, result, "start an index");
	return fault_say(fault, -EBADMSG, "the index is missing, damaged, split or sparse");
}

int index_file_commit(struct index_file *file, struct fault *fault)
{
	int records_fd = file->lock.worktree->records_fd, result = git_index_write(file->index);
	AUTO(free) char *data = NULL;
	size_t size;

	if (result < 0)
		return git_fault(fault, result, "write the index");
	result = untrusted_read(records_fd, COPY, INDEX_SIZE_MAX, &data, &size, NULL);
	unlinkat(records_fd, COPY, 0);
	if (result < 0)
		return fault_set(fault, result, "write the index");
	/* Git doubts the stat data of files as new as the index. The old time keeps that doubt alive. */
	return lockfile_commit(&file->lock, data, size, &file->modified, fault);
}

void auto_index_file_close(struct index_file *file)
{
	git_index_free(TAKE(file->index));
	auto_lockfile_drop(&file->lock);
}

int index_read_commit(git_index *index, const struct base *base, const git_oid *id)
{
	AUTO(git_commit_free) git_commit *commit = NULL;
	AUTO(git_tree_free) git_tree *tree = NULL;
	int r = git_commit_lookup(&commit, base->repository, id);

	if (r >= 0)
		r = git_commit_tree(&tree, commit);
	return r < 0 ? r : git_index_read_tree(index, tree);
}
