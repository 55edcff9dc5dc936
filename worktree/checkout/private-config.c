#include "worktree/checkout/private-config.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/path.h"
#include "fs/view/common/git-names.h"
#include "worktree/checkout/private-refs.h"
#include "worktree/common/scrub.h"

#define ORIGIN_REFSPEC "+refs/heads/*:refs/remotes/origin/*"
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

/* As git lfs install writes it. */
static const char lfs_filter[] = LFS_FILTER_SECTION "\tclean = git-lfs clean -- %f\n"
						    "\tsmudge = git-lfs smudge -- %f\n"
						    "\tprocess = git-lfs filter-process\n"
						    "\trequired = true\n";

/* Git LFS knows this text as an old one of its own, and replaces it without complaint. */
static const char lfs_hook[] = "#!/bin/sh\ngit lfs pre-push \"$@\"\n";

/*
 * Runs a hook of the tree. Husky's own runner is in .husky/_, which only npm install makes, so this does what
 * that would. Git has one pre-push, which must also send LFS objects.
 */
#define HOOK_FORMAT                                                                                          \
	"#!/bin/sh\n"                                                                                        \
	"# From workfs, for the core.hooksPath of the base.\n"                                               \
	"folder='%s' name=${0##*/}\n"                                                                        \
	"run() {\n"                                                                                          \
	"\tcase $folder in\n"                                                                                \
	"\t*.husky | *.husky/ | *.husky/_)\n"                                                                \
	"\t\thook=${folder%%/_}/$name\n"                                                                     \
	"\t\t[ -f \"$hook\" ] && [ \"$HUSKY\" != 0 ] || return 0\n"                                          \
	"\t\tPATH=node_modules/.bin:$PATH sh -ec \"$(sed '/_\\/husky\\.sh/d' \"$hook\")\" \"$hook\" \"$@\" " \
	";;\n"                                                                                               \
	"\t*) [ ! -x \"$folder/$name\" ] || \"$folder/$name\" \"$@\" ;;\n"                                   \
	"\tesac\n"                                                                                           \
	"}\n"                                                                                                \
	"[ \"$name\" = pre-push ] && [ -d \"${0%%/*}/../lfs/objects\" ] || { run \"$@\"; exit; }\n"          \
	"refs=$(cat)\n"                                                                                      \
	"list() { [ -z \"$refs\" ] || printf '%%s\\n' \"$refs\"; }\n"                                        \
	"list | run \"$@\" && list | git lfs pre-push \"$@\"\n"

/* Those that husky sets up. */
static const char *const hook_names[] = {
	"applypatch-msg",   "commit-msg",   "post-applypatch", "post-checkout",      "post-commit",
	"post-merge",       "post-rewrite", "pre-applypatch",  "pre-auto-gc",        "pre-commit",
	"pre-merge-commit", "pre-push",     "pre-rebase",      "prepare-commit-msg",
};

/* Jobs have the machine's /usr, but not the daemon's PATH. */
const char *private_lfs_filter(void)
{
	bool is_installed =
		access("/usr/bin/git-lfs", X_OK) == 0 || access("/usr/local/bin/git-lfs", X_OK) == 0;

	return is_installed ? lfs_filter : LFS_FILTER_TOLERANT;
}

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

static int draft_open(const struct worktree *worktree, const char *text, git_config **ret,
		      struct fault *fault)
{
	char path[64];

	draft_clear(worktree);
	if (safe_write(worktree->records_fd, DRAFT, text, strlen(text), fault) < 0)
		return fault->code;
	snprintf(path, sizeof(path), "/proc/self/fd/%d/" DRAFT, worktree->records_fd);
	int r = git_config_open_ondisk(ret, path);

	return r < 0 ? git_fault(fault, r, "parse it") : 0;
}

/* With a url, the config has the remote "origin" even if base is NULL, or lacks that. */
static int write_config(const struct worktree *worktree, const struct base *base, const char *url,
			const char *name, struct fault *fault)
{
	AUTO(git_config_free) git_config *config = NULL;
	git_config_entry *origin = NULL;
	int r = draft_open(worktree, config_text, &config, fault);

	if (r >= 0 && base)
		r = base_copy_config(base, config, fault);
	if (r >= 0 && url && git_config_get_entry(&origin, config, "remote.origin.url") < 0 &&
	    ((r = git_config_set_string(config, "remote.origin.url", url)) < 0 ||
	     (r = git_config_set_string(config, "remote.origin.fetch", ORIGIN_REFSPEC)) < 0))
		r = git_fault(fault, r, "set its remote");
	git_config_entry_free(origin);
	if (r >= 0)
		r = draft_copy_to(worktree, name, fault);
	draft_clear(worktree);
	return r < 0 ? fault_wrap(fault, "prepare the config") : 0;
}

int private_write_config(const struct worktree *worktree, const char *name, struct fault *fault)
{
	return write_config(worktree, worktree->base, NULL, name, fault);
}

/* The name of the jobs' version, if a view has split the folder (git-dir.h). */
#define JOBS_NAME(worktree, name) (private_is_split((worktree), ".") ? name GIT_NAME_SUFFIX : (name))

int private_write_module_config(const struct worktree *module, const char *lender, const char *url,
				struct fault *fault)
{
	AUTO(git_repository_free) git_repository *repository = NULL;
	struct base base = { .volume = module->context->volume, .git_fd = -1 };

	/* A lender that libgit2 can't open has its URL in .gitmodules too. */
	if (lender && git_repository_open_bare(&repository, lender) >= 0)
		base.repository = repository;
	snprintf(base.name, sizeof(base.name), "%s", module->name);
	return write_config(module, repository ? &base : NULL, url, JOBS_NAME(module, "config"), fault);
}

/* libgit2 would open whatever the text includes, so the copy that it parses has no such section. */
int private_parse_config(const struct worktree *worktree, char *text, git_config **ret, struct fault *fault)
{
	AUTO(git_config_free) git_config *config = NULL;

	for (char *word = text; (word = strchr(word, '['));) {
		word += 1 + strspn(word + 1, " \t\r\v\f");
		if (strncasecmp(word, "include", strlen("include")) == 0)
			word[1] = 'x';
	}
	int r = draft_open(worktree, text, &config, fault);

	if (r >= 0 && (r = git_config_snapshot(ret, config)) < 0)
		git_fault(fault, r, "parse it");
	else if (r < 0 && !safe_type(worktree->records_fd, DRAFT))
		return r;
	draft_clear(worktree);
	return r >= 0 ? 0 : (fault->code = fault->code == -ENOMEM ? -ENOMEM : -EBADMSG);
}

int private_read_config(const struct worktree *worktree, const char *path, git_config **ret,
			struct fault *fault)
{
	AUTO(free) char *text = NULL;
	size_t size;
	int r = safe_read(worktree->private_fd, path, CONFIG_SIZE_MAX, &text, &size);

	if (r == -ELOOP || r == -EFBIG)
		return fault_say(fault, -ENOTSUP, "\"%s\" is a link, or too large", path);
	if (r == -EINVAL || (r >= 0 && strlen(text) != size))
		return fault_say(fault, -EBADMSG, "\"%s\" is not a file of text", path);
	if (r < 0)
		return fault_set(fault, r, "read \"%s\"", path);
	return private_parse_config(worktree, text, ret, fault) < 0 ? fault_wrap(fault, "read \"%s\"", path)
								    : 0;
}

char *private_origin_url(const struct worktree *worktree)
{
	AUTO(free) char *url = repo_setting(worktree->base->repository, "remote.origin.url");

	return url ? scrub_url(url) : NULL;
}

/* A hook that is there stays, as does whatever a job has put in the place of the folder. */
static int add_hooks(const struct worktree *worktree, const char *const *names, size_t count,
		     const char *text, struct fault *fault)
{
	AUTO(close) int fd = safe_make_dir(worktree->private_fd, JOBS_NAME(worktree, "hooks"), fault);

	if (fd < 0)
		return fd == -ENOTDIR || fd == -ELOOP ? 0 : fd;
	for (size_t i = 0; i < count; i++) {
		int r = file_create(fd, names[i], &(struct file_content){ text, strlen(text), .mode = 0777 });

		if (r < 0 && r != -EEXIST)
			return fault_set(fault, r, "write the hook \"%s\"", names[i]);
	}
	return 0;
}

int private_add_lfs(const struct worktree *worktree, struct fault *fault)
{
	const char *name = JOBS_NAME(worktree, "config");
	AUTO(free) char *text = NULL;
	size_t size;

	if (safe_read(worktree->private_fd, name, CONFIG_SIZE_MAX, &text, &size) >= 0 &&
	    !strstr(text, LFS_FILTER_SECTION)) {
		AUTO(close)
		int fd = open_beneath(worktree->private_fd, name, O_WRONLY | O_APPEND | O_NONBLOCK, 0);
		int r = fd < 0 ? fd : errno_result(dprintf(fd, "\n%s", private_lfs_filter()));

		if (r < 0)
			return fault_set(fault, r, "add LFS to the config");
	}
	return add_hooks(worktree, &(const char *){ "pre-push" }, 1, lfs_hook, fault);
}

int private_add_tree_hooks(const struct worktree *worktree, struct fault *fault)
{
	AUTO(free) char *folder = base_hooks_path(worktree->base);
	AUTO(free) char *text = NULL;

	/* Any other path names a folder of the host. */
	if (!folder || strchr("/~%", folder[0]) || strstr(folder, "..") || strchr(folder, '\''))
		return 0;
	if (asprintf(&text, HOOK_FORMAT, folder) < 0) {
		text = NULL;
		return fault_set(fault, -ENOMEM, "write the hooks");
	}
	return add_hooks(worktree, hook_names, COUNT_OF(hook_names), text, fault);
}
