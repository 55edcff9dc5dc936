#include "worktree/common/git.h"

#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/frame.h"
#include "base/jsonx.h"
#include "worktree/common/scrub.h"
#include "worktree/protocol.h"

#define PROGRESS_INTERVAL_US 100000
#define CACHE_BYTES_MAX (256 << 20) /* libgit2's default */

static int progress_fd = -1;
static int64_t memory_bytes = INT64_MAX;

int git_setup(struct fault *fault)
{
	/* libgit2 1.5 knows none of these. base_check_format lets only harmless values through. */
	static const char *extensions[] = { "objectformat", "partialclone", "preciousobjects", "refstorage",
					    "worktreeconfig" };
	static const int levels[] = { GIT_CONFIG_LEVEL_SYSTEM, GIT_CONFIG_LEVEL_XDG,
				      GIT_CONFIG_LEVEL_GLOBAL };
	int r = git_libgit2_init();

	for (size_t i = 0; i < COUNT_OF(levels) && r >= 0; i++)
		r = git_libgit2_opts(GIT_OPT_SET_SEARCH_PATH, levels[i], "");
	/* With root squash, or on EFS, our own files have another owner. */
	if (r >= 0)
		r = git_libgit2_opts(GIT_OPT_SET_OWNER_VALIDATION, 0);
	if (r >= 0)
		r = git_libgit2_opts(GIT_OPT_ENABLE_FSYNC_GITDIR, 1);
	if (r >= 0)
		r = git_libgit2_opts(GIT_OPT_SET_EXTENSIONS, extensions, COUNT_OF(extensions));
	return r < 0 ? git_fault(fault, r, "start libgit2") : 0;
}

void git_limit_memory(int64_t bytes)
{
	memory_bytes = bytes > 0 ? bytes : INT64_MAX;
	/* libgit2 counts an object's size as stored. A parsed tree takes several times that. */
	git_libgit2_opts(GIT_OPT_SET_CACHE_MAX_SIZE, (ssize_t)MIN(memory_bytes / 16, CACHE_BYTES_MAX));
}

int64_t git_memory_bytes(void)
{
	return memory_bytes;
}

void git_progress_to(int fd)
{
	progress_fd = fd;
}

void git_progress(const char *step, int64_t done, int64_t total)
{
	static int64_t next_us;
	AUTO(json_decref) json_t *progress = NULL;
	int64_t now_us = clock_steady_us();

	if (progress_fd < 0 || now_us < next_us)
		return;
	next_us = now_us + PROGRESS_INTERVAL_US;
	progress = json_pack("{s:o, s:I, s:o}", "step", jsonx_string(step), "done", (json_int_t)done, "total",
			     total < 0 ? json_null() : json_integer(total));
	/* If the caller is gone, the server ends this process. */
	if (progress)
		frame_send_json(progress_fd, CALL_PROGRESS, progress);
}

static int errno_of(int git_result, const git_error *error, int system_errno)
{
	bool is_storage = system_errno == ENOSPC || system_errno == EDQUOT || system_errno == EROFS;

	if (error && error->klass == GIT_ERROR_NOMEMORY)
		return -ENOMEM;
	if (error && error->klass == GIT_ERROR_OS && is_storage)
		return -system_errno;
	switch (git_result) {
	case GIT_ENOTFOUND:
	case GIT_EUNBORNBRANCH:
		return -ENOENT;
	case GIT_EEXISTS:
		return -EEXIST;
	case GIT_ELOCKED:
	case GIT_EMODIFIED:
		return -EBUSY;
	case GIT_EAMBIGUOUS:
	case GIT_EINVALIDSPEC:
	case GIT_EPEEL:
		return -EINVAL;
	case GIT_EAUTH:
	case GIT_ECERTIFICATE:
		return -EACCES;
	default:
		return -EIO;
	}
}

int git_fault(struct fault *fault, int git_result, const char *format, ...)
{
	int system_errno = errno;
	const git_error *error = git_error_last();
	AUTO(free)
	char *cause = scrub_text(error && error->message ? error->message : "libgit2 gave no reason");
	char step[sizeof(fault->text)];
	va_list args;

	va_start(args, format);
	vsnprintf(step, sizeof(step), format, args);
	va_end(args);
	if (!cause)
		return fault_set(fault, -ENOMEM, "%s", step);
	fault_say(fault, errno_of(git_result, error, system_errno), "%s", cause);
	return fault_wrap(fault, "%s", step);
}

static int find_promisor(const git_config_entry *entry, void *unused)
{
	int truth = 0;

	(void)unused;
	if (fnmatch("remote.*.promisor", entry->name, 0) == 0)
		git_config_parse_bool(&truth, entry->value);
	return truth || fnmatch("extensions.partialclone", entry->name, 0) == 0;
}

bool repository_is_partial(git_repository *repository)
{
	AUTO(git_config_free) git_config *config = NULL;

	return git_repository_config_snapshot(&config, repository) == 0 &&
	       git_config_foreach(config, find_promisor, NULL) > 0;
}

int commit_read_tree(git_repository *repository, git_oid id, git_tree **ret)
{
	AUTO(git_commit_free) git_commit *commit = NULL;
	int r = git_commit_lookup(&commit, repository, &id);

	return r < 0 ? r : git_commit_tree(ret, commit);
}
