#include "worktree/checkout/private-copy.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/tree.h"
#include "worktree/checkout/index-file.h"
#include "worktree/checkout/split.h"
#include "worktree/common/safe-file.h"

static const char *const folders[] = { "objects/info", "objects/pack", "refs/heads",
				       "refs/tags",    "hooks",        "info" };

int private_write_index(const struct worktree *worktree, const git_oid *commit, struct fault *fault)
{
	AUTO(git_index_free) git_index *index = NULL;
	int r = index_start(worktree, &index) ?: index_read_commit(index, worktree->base, commit);

	if (r < 0)
		return git_fault(fault, r, "read the files of commit %s", git_oid_tostr_s(commit));
	return index_put(worktree, SIDE_PRIVATE, index, fault);
}

int private_make_folders(const struct worktree *worktree, struct fault *fault)
{
	for (size_t i = 0; i < COUNT_OF(folders); i++) {
		AUTO(close) int fd = safe_make_dir(worktree->private_fd, folders[i], fault);

		if (fd < 0 && fd != -ENOTDIR)
			return fd;
	}
	return 0;
}

/* A view shows other owners than the volume has. Returns whether git had left the entry without stat data. */
static bool entry_stamp(int files_fd, git_index_entry *entry)
{
	bool is_bare = entry->mtime.seconds == 0;
	char stored[PATH_MAX];
	struct stat st;

	if (entry->flags_extended & GIT_INDEX_ENTRY_SKIP_WORKTREE ||
	    split_stored_path(files_fd, entry->path, stored) < 0 ||
	    fstatat(files_fd, stored, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return false;
	/* One that --carry has changed keeps stat data that don't match. */
	if (!is_bare &&
	    ((uint32_t)st.st_size != entry->file_size || (int32_t)st.st_mtime != entry->mtime.seconds ||
	     st.st_mtim.tv_nsec != entry->mtime.nanoseconds))
		return false;
	entry->ctime = (git_index_time){ st.st_ctim.tv_sec, st.st_ctim.tv_nsec };
	entry->mtime = (git_index_time){ st.st_mtim.tv_sec, st.st_mtim.tv_nsec };
	entry->file_size = st.st_size;
	entry->dev = st.st_dev;
	entry->ino = st.st_ino;
	entry->uid = st.st_uid;
	entry->gid = st.st_gid;
	return is_bare;
}

/* Trusted git would take a file that the view has stored under another name for deleted. */
static void entry_excuse(int files_fd, git_index_entry *entry)
{
	char stored[PATH_MAX];

	if (split_stored_path(files_fd, entry->path, stored) == 0 && strcmp(stored, entry->path) != 0)
		entry->flags |= GIT_INDEX_ENTRY_VALID;
}

/*
 * Git compares the content of a file that is as new as the index, by whole seconds. Without git-lfs, it would
 * find an LFS file changed.
 */
static void await_next_second(void)
{
	const long tick_ns = 20000000; /* files are dated by a clock that lags */
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	usleep((1000000000 - now.tv_nsec + tick_ns) / 1000);
}

int private_share_index(const struct worktree *worktree, int files_fd, struct fault *fault)
{
	AUTO(git_index_free) git_index *index = NULL;
	bool was_bare = false;

	if (index_read(worktree, SIDE_PRIVATE, &index, fault) < 0)
		return fault->code;
	/* Changed in place, because git_index_add would drop the cache of trees. */
	for (size_t i = 0; i < git_index_entrycount(index); i++)
		was_bare |= entry_stamp(files_fd, (git_index_entry *)git_index_get_byindex(index, i));
	if (safe_has_entries(worktree->base->git_fd, "lfs/objects", NULL))
		await_next_second();
	if (was_bare && index_put(worktree, SIDE_PRIVATE, index, fault) < 0)
		return fault->code;
	for (size_t i = 0; i < git_index_entrycount(index); i++)
		entry_excuse(files_fd, (git_index_entry *)git_index_get_byindex(index, i));
	return index_put(worktree, SIDE_BASE, index, fault);
}

void private_share_sparseness(const struct worktree *worktree, git_index *trusted)
{
	AUTO(git_index_free) git_index *index = NULL;
	AUTO(close) int files_fd = -1;

	if (!safe_type(worktree->private_fd, ADMIN_PATH(worktree, SPARSE_FILE)) ||
	    (files_fd = worktree_open_files(worktree)) < 0 ||
	    index_read(worktree, SIDE_PRIVATE, &index, &(struct fault){ 0 }) < 0)
		return;
	for (size_t i = 0; i < git_index_entrycount(trusted); i++) {
		git_index_entry *entry = (git_index_entry *)git_index_get_byindex(trusted, i);
		const git_index_entry *jobs = git_index_get_bypath(index, entry->path, 0);

		/* The job's word alone could hide a change from trusted git. */
		if (jobs && jobs->flags_extended & GIT_INDEX_ENTRY_SKIP_WORKTREE &&
		    !safe_type(files_fd, entry->path))
			entry->flags_extended |= GIT_INDEX_ENTRY_SKIP_WORKTREE;
	}
}

static int grant_visit(struct tree_walk *walk, const char *name, bool is_dir)
{
	struct stat status;

	if (dir_grant_access(walk->fd, name) == 0)
		return 1;
	if (!is_dir && fstatat(walk->fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
	    !(status.st_mode & S_IRUSR))
		fchmodat(walk->fd, name, (status.st_mode & ACCESSPERMS) | S_IRUSR, AT_SYMLINK_NOFOLLOW);
	return 0;
}

/* Whoever needs that folder will say what is wrong with it. */
static void grant_skip(struct tree_walk *walk, int code)
{
	(void)walk;
	(void)code;
}

void private_grant_access(const struct worktree *worktree)
{
	tree_walk(&(struct tree_walk){ .visit = grant_visit, .skip = grant_skip }, worktree->private_fd, ".");
}
