/* What a base's config may hold, and what of it a job may see. */
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/path.h"
#include "worktree/common/base.h"
#include "worktree/common/scrub.h"

#define CONFIG_SIZE_MAX (16 << 20)
#define RUNS_TREE "git runs it inside a worktree, where it could run what a job wrote"

/*
 * Husky sets a relative core.hooksPath, which in a worktree names a job's files, and in the base's checkout
 * those that a merge brings. This file, included last, overrides it, even when husky sets it again.
 */
#define GUARD_FILE "workfs-hooks.config"
#define GUARD_LOCK "hooks"

/* For each setting whose name matches. libgit2 gives sections and keys in lower case. */
struct rule {
	const char *pattern;
	bool (*allows)(const struct base *base, const char *value); /* NULL: no value */
	const char *cause, *remedy;                                 /* NULL: unset it */
};

struct inspection {
	const struct rule *rules;
	const struct base *base;
	const char *path;
	struct fault *fault;
	bool has_refused;
};

static bool is_sha1(const struct base *base, const char *value)
{
	(void)base;
	return !strcmp(value, "sha1");
}

static bool is_files(const struct base *base, const char *value)
{
	(void)base;
	return !strcmp(value, "files");
}

/* As a command, "true" and "false" are the shell's own. */
static bool is_true_or_false(const struct base *base, const char *value)
{
	(void)base;
	return !*value || !strcmp(value, "true") || !strcmp(value, "false");
}

static bool is_boolean(const struct base *base, const char *value)
{
	int truth;

	(void)base;
	return git_config_parse_bool(&truth, value) == 0;
}

/* Of the volume, only the base's git folder never holds a job's files: the checkout may, after a merge. */
static bool is_beyond_jobs(const struct base *base, const char *path)
{
	const char *inside = path_beneath(path, base->volume->path);

	return !path_beneath(path, "/proc") && (!inside || path_beneath(inside, base->git_dir));
}

/* What does not exist yet is judged by the nearest folder that does. */
static bool is_safe_path(const struct base *base, const char *path)
{
	AUTO(free) char *part = strdup(path), *real = NULL;

	if (!part || path[0] != '/' || strstr(path, "/..") || !is_beyond_jobs(base, path))
		return false;
	while (!(real = realpath(*part ? part : "/", NULL))) {
		struct stat status;

		if (!*part || lstat(part, &status) == 0)
			return false;
		*strrchr(part, '/') = 0;
	}
	return is_beyond_jobs(base, real);
}

/* A program from PATH or a safe path, with no shell syntax and no argument that could name a file. */
static bool is_plain_command(const struct base *base, const char *value)
{
	AUTO(free) char *words = strdup(value);
	char *rest = NULL, *first;

	if (!words || strpbrk(value, "|&;<>()$`\\\"'*?[#~!\n"))
		return false;
	first = strtok_r(words, " \t", &rest);
	if (first && (strchr(first, '=') || (strchr(first, '/') && !is_safe_path(base, first))))
		return false;
	for (const char *word; first && (word = strtok_r(NULL, " \t", &rest));) {
		if (word[0] == '-' ? strpbrk(word, "/.") != NULL : !is_safe_path(base, word))
			return false;
	}
	return true;
}

static bool is_guard(const struct base *base, const char *value)
{
	(void)base;
	return !strcmp(value, GUARD_FILE);
}

static bool is_relative(const char *path)
{
	return !strchr("/~%", path[0]);
}

static bool is_safe_or_relative(const struct base *base, const char *value)
{
	return is_relative(value) || is_safe_path(base, value);
}

/* What git lfs install writes. Git LFS takes no command from .lfsconfig, or from anywhere else in the tree.
 */
static bool is_lfs(const struct base *base, const char *value)
{
	static const char *const commands[] = {
		"git-lfs clean -- %f",
		"git-lfs smudge -- %f",
		"git-lfs smudge --skip -- %f",
		"git-lfs filter-process",
		"git-lfs filter-process --skip",
		"git-lfs clean %f",
		"git-lfs smudge %f",
		"",
	};

	(void)base;
	for (size_t i = 0; i < COUNT_OF(commands); i++)
		if (!strcmp(value, commands[i]))
			return true;
	return false;
}

static const struct rule format_rules[] = {
	{ "extensions.objectformat", is_sha1, "workfs handles only SHA-1 repositories",
	  "use a SHA-1 repository; git fast-export and fast-import convert one" },
	{ "extensions.refstorage", is_files, "workfs can't read refs in a reftable",
	  "convert it with: git refs migrate --ref-format=files" },
	{ "extensions.relativeworktrees", NULL, "workfs can't handle worktrees with relative paths",
	  "run git worktree repair --no-relative-paths in it, and unset that and worktree.useRelativePaths" },
	{ 0 },
};

/*
 * git runs commands from the top of the worktree. A job chooses drivers through .gitattributes, and even one
 * with an absolute path may read code from there, as make, npx and python -m do, so none is allowed.
 */
static const struct rule safety_rules[] = {
	{ "include.path", is_guard, "an included file could come to hold any setting", NULL },
	{ "includeif.*.path", NULL, "an included file could come to hold any setting", NULL },
	{ "filter.lfs.required", is_boolean, RUNS_TREE, NULL },
	{ "filter.lfs.*", is_lfs, "it is not what git lfs install writes, and a job could have git run it",
	  NULL },
	{ "filter.*.*", NULL, "a job could have git run it, and only LFS is known to be safe", NULL },
	{ "lfs.extension.*", NULL, RUNS_TREE, NULL },
	{ "lfs.customtransfer.*", NULL, RUNS_TREE, NULL },
	{ "core.worktree", NULL, "it points git at files outside the repository's folder", NULL },
	{ "core.hookspath", is_safe_or_relative, "it leads to where git could run hooks that a job wrote",
	  NULL },
	{ "core.fsmonitor", is_boolean, RUNS_TREE, NULL },
	{ "hook.*.command", NULL, RUNS_TREE, NULL },
	{ "diff.external", NULL, RUNS_TREE, NULL },
	{ "diff.*.command", is_true_or_false, RUNS_TREE, NULL },
	{ "diff.*.textconv", is_true_or_false, RUNS_TREE, NULL },
	{ "merge.*.driver", is_true_or_false, RUNS_TREE, NULL },
	{ "core.pager", is_plain_command, RUNS_TREE, NULL },
	{ "pager.*", is_plain_command, RUNS_TREE, NULL },
	{ "core.editor", is_plain_command, RUNS_TREE, NULL },
	{ "sequence.editor", is_plain_command, RUNS_TREE, NULL },
	{ "interactive.difffilter", is_plain_command, RUNS_TREE, NULL },
	{ "gpg.*program", is_plain_command, RUNS_TREE, NULL },
	{ 0 },
};

/* Git reads config.worktree after the guard. */
static const struct rule late_rules[] = {
	{ "core.hookspath", is_safe_path,
	  "git could run hooks that a job wrote; in the main config it is accepted", NULL },
	{ 0 },
};

/* The value is never shown: a command line may hold a token. */
static int inspect_entry(const git_config_entry *entry, void *data)
{
	struct inspection *inspection = data;
	const struct rule *rule = inspection->rules;
	AUTO(free) char *name = NULL;

	while (rule->pattern && fnmatch(rule->pattern, entry->name, 0) != 0)
		rule++;
	if (!rule->pattern || (rule->allows && rule->allows(inspection->base, entry->value ?: "true")))
		return 0;
	name = scrub_text(entry->name);
	fault_say(inspection->fault, -ENOTSUP, "its config sets %.200s: %s", name ?: rule->pattern,
		  rule->cause);
	if (rule->remedy)
		fault_remedy(inspection->fault, "%s", rule->remedy);
	else
		fault_remedy(inspection->fault, "remove it with: git config --file %s --unset-all %s",
			     inspection->path, name ?: rule->pattern);
	inspection->has_refused = true;
	return GIT_EUSER;
}

static int inspect(const char *git_dir_path, const char *file, const struct rule *rules,
		   const struct base *base, struct fault *fault)
{
	AUTO(free) char *path = path_join(git_dir_path, file);
	struct inspection inspection = { .rules = rules, .base = base, .path = path, .fault = fault };
	AUTO(git_config_free) git_config *config = NULL;
	struct stat status;
	int r = path ? errno_result(stat(path, &status)) : -ENOMEM;

	if (r < 0)
		return r == -ENOENT || r == -ENOTDIR ? 0 : fault_set(fault, r, "read its %s", file);
	if (!S_ISREG(status.st_mode) || status.st_size > CONFIG_SIZE_MAX)
		return fault_say(fault, -EINVAL, "its %s is not a regular file of at most 16 MiB", file);
	r = git_config_open_ondisk(&config, path);
	if (r >= 0)
		r = git_config_foreach(config, inspect_entry, &inspection);
	if (inspection.has_refused)
		return fault->code;
	return r < 0 ? git_fault(fault, r, "read its %s", file) : 0;
}

int base_check_format(const char *git_dir_path, struct fault *fault)
{
	return inspect(git_dir_path, "config", format_rules, NULL, fault);
}

/* A view serves the base's own object folder, and nothing that this points to. */
static int check_objects(const struct base *base, struct fault *fault)
{
	AUTO(close) int fd = open_beneath(base->git_fd, "objects/info/alternates", O_RDONLY | O_NONBLOCK, 0);
	AUTO(close) int pack_fd = open_beneath(base->git_fd, "objects/pack", O_RDONLY, 0);
	AUTO(free) char *text = NULL;
	size_t size;
	int r;

	if (fd == -ELOOP || pack_fd == -ELOOP) {
		fault_say(fault, -ENOTSUP, "its objects lie behind a link, which a job can't follow");
		return fault_remedy(fault, "replace the link with a copy of the folder");
	}
	if (fd == -ENOENT)
		return 0;
	r = fd < 0 ? fd : io_read_all(fd, CONFIG_SIZE_MAX, &text, &size);
	if (r < 0 || !text)
		return fault_set(fault, r, "read its objects/info/alternates");
	if (!text[strspn(text, " \t\r\n")])
		return 0;
	fault_say(fault, -ENOTSUP,
		  "it borrows objects through objects/info/alternates, which a job can't follow");
	return fault_remedy(fault, "run git repack -a -d in it, and then remove that file");
}

/* The one hook that status, diff and add run. */
static int check_hook(const struct base *base, struct fault *fault)
{
	if (faccessat(base->git_fd, "hooks/post-index-change", X_OK, AT_EACCESS) < 0)
		return 0;
	fault_say(fault, -ENOTSUP, "it has the hook post-index-change: " RUNS_TREE);
	return fault_remedy(fault, "remove %s/%s/hooks/post-index-change", base->volume->path, base->git_dir);
}

/* extensions.worktreeConfig is no hazard in itself: the config.worktree that a job writes is a private one.
 */
int base_inspect(const struct base *base, struct fault *fault)
{
	AUTO(free) char *path = path_join(base->volume->path, base->git_dir);

	if (!path)
		return fault_set(fault, -ENOMEM, "check repository \"%s\"", base->name);
	if (inspect(path, "config", safety_rules, base, fault) < 0 ||
	    inspect(path, "config.worktree", safety_rules, base, fault) < 0 ||
	    inspect(path, "config.worktree", late_rules, base, fault) < 0 || check_objects(base, fault) < 0 ||
	    check_hook(base, fault) < 0)
		return fault_wrap(fault, "repository \"%s\" can't be used", base->name);
	return 0;
}

struct hooks_paths {
	char *own, *last; /* as the config itself sets it, and as git takes it; or NULL */
};

static void auto_hooks_paths_clear(struct hooks_paths *paths)
{
	free(paths->own);
	free(paths->last);
}

static int note_hooks_path(const git_config_entry *entry, void *data)
{
	struct hooks_paths *paths = data;

	if (strcmp(entry->name, "core.hookspath") != 0)
		return 0;
	free(paths->last);
	paths->last = strdup(entry->value ?: "");
	if (entry->include_depth == 0) {
		free(paths->own);
		paths->own = strdup(entry->value ?: "");
	}
	return paths->last ? 0 : GIT_ERROR;
}

/* From the file as it is now, since libgit2 doesn't notice a new include. Returns libgit2's result. */
static int read_hooks_paths(const struct base *base, struct hooks_paths *paths)
{
	AUTO(free) char *path = path_join(git_repository_path(base->repository), "config");
	AUTO(git_config_free) git_config *config = NULL;

	return !path ? GIT_ERROR : git_config_open_ondisk(&config, path) ?: git_config_foreach(config, note_hooks_path, paths);
}

char *base_hooks_path(const struct base *base)
{
	AUTO(hooks_paths_clear) struct hooks_paths paths = { 0 };

	return read_hooks_paths(base, &paths) < 0 ? NULL : TAKE(paths.own);
}

/* Husky sets nothing until npm install is run, which may be when contexts have their worktrees. */
static bool needs_guard(const struct base *base, bool expects_husky)
{
	AUTO(hooks_paths_clear) struct hooks_paths paths = { 0 };
	AUTO(git_object_free) git_object *husky = NULL;

	if (read_hooks_paths(base, &paths) < 0)
		return true;
	if (paths.last)
		return is_relative(paths.last);
	return expects_husky && git_revparse_single(&husky, base->repository, "HEAD:.husky") == 0;
}

/* Appended, because it must come last, and so that the config keeps its mode. */
static int write_guard(const struct base *base, struct fault *fault)
{
	static const char lines[] = "\n# workfs: trusted git runs no hook from the tree, where jobs write.\n"
				    "[include]\n\tpath = " GUARD_FILE "\n";
	AUTO(git_config_free) git_config *config = NULL;
	AUTO(close) int fd = -1;
	char file[2 * PATH_MAX], hooks[2 * PATH_MAX];
	int r;

	snprintf(file, sizeof(file), "%s/%s/" GUARD_FILE, base->volume->path, base->git_dir);
	snprintf(hooks, sizeof(hooks), "%s/%s/hooks", base->volume->path, base->git_dir);
	r = git_config_open_ondisk(&config, file) ?: git_config_set_string(config, "core.hooksPath", hooks);
	if (r < 0)
		return git_fault(fault, r, "write \"" GUARD_FILE "\"");
	if (!needs_guard(base, true))
		return 0;
	fd = open_beneath(base->git_fd, "config", O_WRONLY | O_APPEND, 0);
	r = fd < 0 ? fd : io_write_all(fd, lines, strlen(lines)) ?: errno_result(fsync(fd));
	if (r < 0 || needs_guard(base, false))
		return fault_set(fault, r < 0 ? r : -EAGAIN, "include \"" GUARD_FILE "\" in its config");
	return 0;
}

int base_check(const struct base *base, struct fault *fault)
{
	char lock_path[sizeof(BASE_STATE_DIR "/." GUARD_LOCK) + REPO_NAME_MAX];
	AUTO(close) int lock_fd = -1;
	int r = base_inspect(base, fault);

	if (r < 0 || !needs_guard(base, true))
		return r;
	r = lock_fd = base_lock(base->volume, base->name, GUARD_LOCK, LOCK_EX, fault);
	if (lock_fd >= 0) {
		r = needs_guard(base, true) ? write_guard(base, fault) : 0;
		snprintf(lock_path, sizeof(lock_path), BASE_STATE_DIR "/%s." GUARD_LOCK, base->name);
		unlinkat(base->volume->state_fd, lock_path, 0);
	}
	return r < 0 ? fault_wrap(fault, "keep trusted git from the hooks in the tree of \"%s\"", base->name)
		     : 0;
}

enum {
	IS_URL = 1,
	IS_LIST = 2
};

static const struct {
	const char *pattern;
	unsigned flags;
} shared_settings[] = {
	{ "branch.*.merge", IS_LIST }, { "branch.*.remote", IS_URL },
	{ "core.autocrlf", 0 },        { "core.eol", 0 },
	{ "core.filemode", 0 },        { "core.ignorecase", 0 },
	{ "core.safecrlf", 0 },        { "core.symlinks", 0 },
	{ "core.whitespace", 0 },      { "i18n.commitencoding", 0 },
	{ "merge.conflictstyle", 0 },  { "pull.ff", 0 },
	{ "pull.rebase", 0 },          { "push.default", 0 },
	{ "remote.*.fetch", IS_LIST }, { "remote.*.pushurl", IS_URL | IS_LIST },
	{ "remote.*.tagopt", 0 },      { "remote.*.url", IS_URL | IS_LIST },
	{ "remote.*.promisor", 0 },    { "remote.*.partialclonefilter", 0 },
	{ "user.email", 0 },           { "user.name", 0 },
};

static int copy_entry(const git_config_entry *entry, void *config)
{
	const char *value = entry->value ?: "true";
	AUTO(free) char *url = NULL;
	size_t i = 0;

	while (i < COUNT_OF(shared_settings) && fnmatch(shared_settings[i].pattern, entry->name, 0) != 0)
		i++;
	/* A remote may be named by its URL. */
	if (i == COUNT_OF(shared_settings) || strchr(entry->name, ':'))
		return 0;
	if (shared_settings[i].flags & IS_URL) {
		value = url = scrub_url(value);
		if (!url) {
			git_error_set_oom();
			return GIT_ERROR;
		}
	}
	/* The pattern matches no value, so this one is added. */
	if (shared_settings[i].flags & IS_LIST)
		return git_config_set_multivar(config, entry->name, "a^", value);
	return git_config_set_string(config, entry->name, value);
}

int base_copy_config(const struct base *base, git_config *config, struct fault *fault)
{
	AUTO(git_config_free) git_config *own = NULL;
	int r = git_repository_config_snapshot(&own, base->repository);

	if (r >= 0)
		r = git_config_foreach(own, copy_entry, config);
	return r < 0 ? git_fault(fault, r, "copy the config of repository \"%s\"", base->name) : 0;
}

char *repo_setting(git_repository *repository, const char *name)
{
	AUTO(git_config_free) git_config *config = NULL;
	const char *value;

	if (git_repository_config_snapshot(&config, repository) < 0 ||
	    git_config_get_string(&value, config, name) < 0)
		return NULL;
	return strdup(value);
}
