#include "worktree/checkout/private-config.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "worktree/common/safe-file.h"

#define CONFIG_SIZE_MAX ((size_t)16 << 20)

/* In the records. libgit2 opens files by path, and so must never be pointed at the private copy. */
#define DRAFT "config-draft"

/*
 * checkStat: a view shows other owners and inodes than the volume has, and than another view does.
 * gc and maintenance: they would detach, die with the job, and leave their locks.
 */
static const char config_text[] = "[core]\n"
				  "\trepositoryformatversion = 0\n"
				  "\tfilemode = true\n"
				  "\tbare = false\n"
				  "\tlogallrefupdates = true\n"
				  "\tcheckStat = minimal\n"
				  "[gc]\n"
				  "\tauto = 0\n"
				  "[maintenance]\n"
				  "\tauto = false\n"
				  "[repack]\n"
				  "\twriteBitmaps = false\n";

static void draft_clear(const struct worktree *worktree)
{
	unlinkat(worktree->records_fd, DRAFT, 0);
	unlinkat(worktree->records_fd, DRAFT ".lock", 0);
}

static int draft_copy_to(const struct worktree *worktree, const char *path, struct fault *fault)
{
	AUTO(free) char *data = NULL;
	size_t size;
	int r = safe_read(worktree->records_fd, DRAFT, CONFIG_SIZE_MAX, &data, &size);

	return r < 0 ? fault_set(fault, r, "prepare \"%s\"", path)
		     : safe_write(worktree->private_fd, path, data, size, fault);
}

int private_write_config(const struct worktree *worktree, const char *name, struct fault *fault)
{
	AUTO(git_config_free) git_config *config = NULL;
	char path[PATH_MAX];
	int r;

	draft_clear(worktree);
	if (safe_write(worktree->records_fd, DRAFT, config_text, strlen(config_text), fault) < 0)
		return fault->code;
	r = git_config_open_ondisk(&config, worktree_record_path(worktree, DRAFT, path));
	if (r < 0)
		return git_fault(fault, r, "prepare the config");
	r = base_copy_config(worktree->base, config, fault);
	if (r >= 0)
		r = draft_copy_to(worktree, name, fault);
	draft_clear(worktree);
	return r;
}

/* libgit2 would open whatever the file includes, so the copy that it parses has no such word. */
int private_read_config(const struct worktree *worktree, const char *path, git_config **ret,
			struct fault *fault)
{
	AUTO(git_config_free) git_config *config = NULL;
	AUTO(free) char *text = NULL;
	char draft[PATH_MAX];
	size_t size;
	int r = safe_read(worktree->private_fd, path, CONFIG_SIZE_MAX, &text, &size);

	if (r == -ELOOP || r == -EFBIG)
		return fault_say(fault, -ENOTSUP, "\"%s\" is a link, or too large", path);
	if (r == -EINVAL || (r >= 0 && strlen(text) != size))
		return fault_say(fault, -EBADMSG, "\"%s\" is not a file of text", path);
	if (r < 0)
		return fault_set(fault, r, "read \"%s\"", path);
	for (char *word = text; (word = strcasestr(word, "include"));)
		word[1] = 'x';
	if (safe_write(worktree->records_fd, DRAFT, text, size, fault) < 0)
		return fault->code;
	snprintf(draft, sizeof(draft), "/proc/self/fd/%d/" DRAFT, worktree->records_fd);
	r = git_config_open_ondisk(&config, draft);
	if (r >= 0)
		r = git_config_snapshot(ret, config);
	draft_clear(worktree);
	if (r >= 0)
		return 0;
	git_fault(fault, r, "read \"%s\"", path);
	return fault->code = fault->code == -ENOMEM ? -ENOMEM : -EBADMSG;
}
