#include "worktree/checkout/private-copy.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/tree.h"
#include "worktree/checkout/index-file.h"
#include "worktree/common/safe-file.h"

/* In the records. libgit2 opens files by path, and so must never be pointed at the private copy. */
#define DRAFT "copy-draft"

static const char *const folders[] = { "objects/info", "objects/pack", "refs/heads",
				       "refs/tags",    "hooks",        "info" };

static void draft_clear(const struct worktree *worktree)
{
	unlinkat(worktree->records_fd, DRAFT, 0);
	unlinkat(worktree->records_fd, DRAFT ".lock", 0);
}

static int draft_copy_to(const struct worktree *worktree, int dir_fd, const char *path, struct fault *fault)
{
	AUTO(free) char *data = NULL;
	size_t size;
	int r = safe_read(worktree->records_fd, DRAFT, INDEX_SIZE_MAX, &data, &size);

	return r < 0 ? fault_set(fault, r, "prepare \"%s\"", path)
		     : safe_write(dir_fd, path, data, size, fault);
}

static int write_index(const struct worktree *worktree, struct checkout *checkout, bool trusted_too,
		       struct fault *fault)
{
	char path[PATH_MAX];
	int r;

	draft_clear(worktree);
	r = checkout_save_index(checkout, worktree_record_path(worktree, DRAFT, path), fault);
	if (r >= 0)
		r = draft_copy_to(worktree, worktree->private_fd, ADMIN_PATH(worktree, "index"), fault);
	if (r >= 0 && trusted_too)
		r = draft_copy_to(worktree, worktree->admin_fd, "index", fault);
	draft_clear(worktree);
	return r;
}

int private_write_index(const struct worktree *worktree, struct checkout *checkout, struct fault *fault)
{
	return write_index(worktree, checkout, false, fault);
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

int private_finish(struct worktree *worktree, struct checkout *checkout, struct fault *fault)
{
	if (write_index(worktree, checkout, true, fault) < 0)
		return fault->code;
	return safe_printf(worktree->private_fd, ADMIN_PATH(worktree, "HEAD"), fault, "ref: %s\n",
			   worktree->branch);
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
