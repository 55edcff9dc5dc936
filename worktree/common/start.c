#include "worktree/common/start.h"

#include <fcntl.h>
#include <stdio.h>

#include "worktree/common/refs.h"

int start_record(const struct worktree *worktree, const char *commit, struct fault *fault)
{
	int r = file_replace(worktree->records_fd, worktree->records_fd, START_RECORD, commit, NULL);

	return r < 0 ? fault_set(fault, r, "record where its branch begins") : 0;
}

/* Whether the file has, at that offset, the id of a commit that the base has. */
static bool read_commit(const struct base *base, int dir_fd, const char *path, off_t offset, git_oid *ret)
{
	AUTO(close) int fd = safe_open(dir_fd, path, NULL);
	AUTO(git_commit_free) git_commit *commit = NULL;
	char hex[GIT_OID_HEXSZ];

	return fd >= 0 && pread(fd, hex, sizeof(hex), offset) == sizeof(hex) &&
	       git_oid_fromstrn(ret, hex, sizeof(hex)) == 0 &&
	       git_commit_lookup(&commit, base->repository, ret) == 0;
}

static bool find_merge_base(const struct worktree *worktree, git_oid *ret)
{
	git_repository *repository = worktree->base->repository;
	git_oid tip, head;

	return git_reference_name_to_id(&tip, repository, worktree->branch) == 0 &&
	       git_reference_name_to_id(&head, repository, "HEAD") == 0 &&
	       git_merge_base(ret, repository, &tip, &head) == 0;
}

int start_find(const struct worktree *worktree, git_oid *ret, struct fault *fault)
{
	char log[PATH_MAX];

	snprintf(log, sizeof(log), "logs/%s", worktree->branch);
	if (read_commit(worktree->base, worktree->records_fd, START_RECORD, 0, ret) ||
	    find_merge_base(worktree, ret) ||
	    read_commit(worktree->base, worktree->private_fd, log, GIT_OID_HEXSZ + 1, ret))
		return 0;
	fault_say(fault, -ENODATA, "it is not known where branch \"workfs/%s\" began", worktree->context->id);
	return fault_remedy(fault, "use git diff in a job");
}
