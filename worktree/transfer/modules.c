/*
 * The repositories of the submodules that trusted git made in a worktree, on their way to or from an archive.
 * Either way they lose what could make git run a program or look elsewhere, and the credentials in URLs.
 */
#include "worktree/common/modules.h"

#include <fcntl.h>
#include <string.h>
#include <sys/sendfile.h>

#include "base/path.h"
#include "fs/view/common/git-names.h"
#include "fs/view/gate/git-config.h"
#include "worktree/common/safe-file.h"
#include "worktree/common/scrub.h"
#include "worktree/transfer/transfer.h"

#define DEPTH_MAX 128
#define ENTRY_BYTES 4096 /* what a file or folder costs besides its content */

static int copy_file(int from_fd, int to_fd, const char *name, int64_t *budget, struct fault *fault)
{
	int64_t size = 0;
	AUTO(close) int in = safe_open(from_fd, name, &size), out = -1;
	int r = in;

	if (transfer_spend(budget, size, fault) < 0)
		return fault->code;
	if (r >= 0)
		r = out = open_beneath(to_fd, name, O_WRONLY | O_CREAT | O_EXCL, 0666);
	for (off_t at = 0; r >= 0 && at < size;) {
		ssize_t sent = sendfile(out, in, &at, size - at);

		r = sent < 0 ? -errno : sent == 0 ? -ESTALE : 0;
	}
	if (r >= 0)
		r = errno_result(close(fd_take(&out)));
	return r < 0 ? fault_set(fault, r, "copy \"%s\"", name) : 0;
}

/* core.worktree stays, since it tells an import where the checkout is. */
static int copy_config(int from_fd, int to_fd, int64_t *budget, struct fault *fault)
{
	AUTO(buffer_clear) struct buffer filtered = { 0 };
	AUTO(free) char *text = NULL, *clean = NULL;
	const char *line, *body;
	size_t size;
	int r = safe_read(from_fd, GIT_CONFIG_NAME, GIT_CONFIG_MAX, &text, &size);

	if (r < 0)
		return fault_set(fault, r, "read \"" GIT_CONFIG_NAME "\"");
	if (git_config_filter(text, size, &filtered) < 0 || buffer_append(&filtered, "", 1) < 0 ||
	    !(clean = scrub_text(buffer_front(&filtered))))
		return fault_set(fault, -ENOMEM, "copy \"" GIT_CONFIG_NAME "\"");
	/* The first line would say that it follows a job's config. */
	body = strchr(clean, '[') ?: "";
	line = strstr(text, MODULE_WORKTREE_SETTING) ?: "\n";
	if (transfer_spend(budget, (int64_t)(size + strlen(body)), fault) < 0)
		return fault->code;
	return safe_printf(to_fd, GIT_CONFIG_NAME, fault, "%s[core]%.*s\n", body,
			   (int)strcspn(line + 1, "\n") + 1, line);
}

/* name is in the folder parent, which is a git folder if is_git. */
static bool is_left_out(const char *parent, bool is_git, const char *name)
{
	if (text_equal(parent, "info") && text_equal(name, "alternates"))
		return true;
	return is_git && (git_name_find(name) || git_name_is_reserved(name) ||
			  text_equal(name, "commondir") || text_equal(name, "worktrees"));
}

// NOLINTNEXTLINE(misc-no-recursion): DEPTH_MAX bounds it
static int copy_folder(int from_fd, int to_fd, const char *name, int depth, int64_t *budget,
		       struct fault *fault)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(from_fd, name);
	AUTO(close) int copy_fd = -1;
	struct dirent *entry;
	int r;

	if (!dir || depth > DEPTH_MAX)
		return fault_set(fault, dir ? -ELOOP : -errno, "open \"%s\"", name);
	if ((copy_fd = safe_make_dir(to_fd, name, fault)) < 0)
		return fault->code;
	int fd = dirfd(dir);
	bool is_git = (safe_type(fd, "objects") && safe_type(fd, "refs")) || safe_type(fd, "commondir");

	while ((r = dir_next(dir, &entry)) > 0) {
		mode_t type = safe_type(fd, entry->d_name);

		if (transfer_spend(budget, ENTRY_BYTES, fault) < 0)
			return fault->code;
		if (is_git && type == S_IFREG && text_equal(entry->d_name, GIT_CONFIG_NAME))
			r = copy_config(fd, copy_fd, budget, fault);
		else if (is_left_out(name, is_git, entry->d_name))
			continue;
		else if (type == S_IFDIR)
			r = copy_folder(fd, copy_fd, entry->d_name, depth + 1, budget, fault);
		else if (type == S_IFREG)
			r = copy_file(fd, copy_fd, entry->d_name, budget, fault);
		if (r < 0)
			return fault->code;
	}
	return r < 0 ? fault_set(fault, r, "list \"%s\"", name) : 0;
}

int transfer_copy_modules(int from_fd, int to_fd, int64_t *budget, struct fault *fault)
{
	if (safe_type(from_fd, MODULES_NAME) == S_IFDIR &&
	    copy_folder(from_fd, to_fd, MODULES_NAME, 0, budget, fault) < 0)
		return fault_wrap(fault, "copy the submodules from outside jobs");
	return 0;
}
