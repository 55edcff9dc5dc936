/*
 * The context's id is in the names of its branch and its admin folder, and in the links between the private
 * copy and the checkouts of submodules and of a job's own worktrees. Each step leaves alone what it has done
 * before, and whatever is not as git writes it.
 */
#include <fcntl.h>
#include <stdio.h>

#include "base/path.h"
#include "fs/view/common/git-names.h"
#include "worktree/checkout/private-copy.h"
#include "worktree/common/admin.h"
#include "worktree/common/modules.h"
#include "worktree/common/safe-file.h"
#include "worktree/objects/walk.h"
#include "worktree/transfer/transfer.h"

#define TEXT_MAX ((size_t)16 << 20)
#define MODULE_DEPTH_MAX 64

struct renaming {
	const struct worktree *worktree;
	const char *old_id, *id;
	bool is_trusted; /* the submodules are trusted git's */
};

/* A file that is missing, or is not text, gives NULL. */
static char *read_text(int dir_fd, const char *path)
{
	AUTO(free) char *text = NULL;
	size_t size;

	return safe_read(dir_fd, path, TEXT_MAX, &text, &size) >= 0 && strlen(text) == size ? TAKE(text)
											    : NULL;
}

/* The name under which a git folder has the jobs' version of a file, if a view has split it (git-dir.h). */
#define JOBS_NAME(dir_fd, name)                                                                              \
	(faccessat((dir_fd), GIT_SPLIT_MARK, F_OK, AT_SYMLINK_NOFOLLOW) == 0 ? name GIT_NAME_SUFFIX : (name))

/* Replaces each line that is before, the old id and after, in that order. */
static int rename_lines(const struct renaming *renaming, int dir_fd, const char *path, const char *before,
			const char *after, struct fault *fault)
{
	AUTO(free) char *text = read_text(dir_fd, path);
	AUTO(buffer_clear) struct buffer changed = { 0 };
	char old[REF_NAME_MAX], new[REF_NAME_MAX];
	bool is_changed = false;

	snprintf(old, sizeof(old), "%s%s%s\n", before, renaming->old_id, after);
	snprintf(new, sizeof(new), "%s%s%s\n", before, renaming->id, after);
	for (const char *line = text; line && *line;) {
		size_t size = strcspn(line, "\n");
		bool is_old = text_after(line, old);

		size += line[size] == '\n';
		if (buffer_append(&changed, is_old ? new : line, is_old ? strlen(new) : size) < 0)
			return fault_set(fault, -ENOMEM, "write \"%s\"", path);
		is_changed |= is_old;
		line += size;
	}
	return is_changed ? safe_write(dir_fd, path, buffer_front(&changed), buffer_size(&changed), fault)
			  : 0;
}

/* For the git folder of one worktree. */
static int rename_head(const struct renaming *renaming, int dir_fd, struct fault *fault)
{
	const char *merge = JOBS_NAME(dir_fd, "rebase-merge");
	const struct {
		const char *folder, *name, *before;
	} places[] = {
		{ ".", "HEAD", "ref: refs/heads/workfs/" },
		{ ".", "BISECT_START", "workfs/" },
		{ "rebase-apply", "head-name", "refs/heads/workfs/" },
		{ merge, "head-name", "refs/heads/workfs/" },
		{ merge, "update-refs", "refs/heads/workfs/" },
		{ merge, "git-rebase-todo", "update-ref refs/heads/workfs/" },
	};

	for (size_t i = 0; i < COUNT_OF(places); i++) {
		char path[NAME_MAX];

		snprintf(path, sizeof(path), "%s/%s", places[i].folder, places[i].name);
		if (rename_lines(renaming, dir_fd, path, places[i].before, "", fault) < 0)
			return fault->code;
	}
	return 0;
}

static int rename_entry(const struct renaming *renaming, const char *folder, const char *prefix,
			struct fault *fault)
{
	AUTO(close) int fd = open_beneath(renaming->worktree->private_fd, folder, O_RDONLY | O_DIRECTORY, 0);
	char old[NAME_MAX + 1], new[NAME_MAX + 1];

	snprintf(old, sizeof(old), "%s%s", prefix, renaming->old_id);
	snprintf(new, sizeof(new), "%s%s", prefix, renaming->id);
	if (fd >= 0 && renameat(fd, old, fd, new) < 0 && errno != ENOENT)
		return fault_set(fault, -errno, "rename \"%s/%s\" to \"%s\"", folder, old, new);
	return 0;
}

/* The context may have been given the branch of another that had its new id. */
static int rename_branch(const struct renaming *renaming, json_t *warnings, struct fault *fault)
{
	const struct worktree *worktree = renaming->worktree;
	AUTO(ref_store_clear) struct ref_store store = ref_store_of(worktree, SIDE_PRIVATE);
	char old[REF_NAME_MAX], value[REF_VALUE_SIZE], other[REF_VALUE_SIZE];

	snprintf(old, sizeof(old), BRANCH_FORMAT, renaming->old_id);
	if (refs_get(&store.refs, old, value, fault) < 0 ||
	    refs_get(&store.refs, worktree->branch, other, fault) < 0)
		return fault->code == -EBADMSG ? 0 : fault->code;
	if (!ref_is_direct(value))
		return 0;
	if (ref_is_direct(other) && commit_reaches(worktree->base, value, other, fault) <= 0 &&
	    transfer_set_aside(&store, worktree->branch, other, warnings, fault) < 0)
		return fault->code;
	if (ref_store_swap(&store, worktree->branch, other, value, fault) < 0 ||
	    rename_entry(renaming, "logs/refs/heads/workfs", "", fault) < 0)
		return fault->code;
	return ref_store_swap(&store, old, value, "", fault);
}

/* What follows "ID/" at the start of path, for either id. Or NULL. */
static const char *in_context(const struct renaming *renaming, const char *path)
{
	return path_beneath(path, renaming->old_id) ?: path_beneath(path, renaming->id);
}

/* Points the .git file of a checkout in the context at git_dir. Returns 1 if it has one, or 0. */
static int link_checkout(const struct renaming *renaming, const char *checkout, const char *git_dir,
			 struct fault *fault)
{
	static const char *const names[] = { NESTED_GIT_NAME, ".git" };
	AUTO(close)
	int fd = open_beneath(renaming->worktree->context->fd, checkout, O_RDONLY | O_DIRECTORY, 0);

	for (size_t i = renaming->is_trusted; fd >= 0 && i < COUNT_OF(names); i++) {
		AUTO(free) char *text = read_text(fd, names[i]);

		if (text && text_after(text, "gitdir: "))
			return safe_printf(fd, names[i], fault, "gitdir: %s\n", git_dir) < 0 ? fault->code
											     : 1;
	}
	return 0;
}

/* The relative path from a folder to another, both given from the volume's root. NULL without memory. */
static char *path_across(const char *from, const char *to)
{
	AUTO(buffer_clear) struct buffer path = { 0 };

	for (const char *at = from; at; at = strchr(at + 1, '/'))
		if (buffer_append(&path, "../", 3) < 0)
			return NULL;
	return buffer_append(&path, to, strlen(to) + 1) < 0 ? NULL : strdup(buffer_front(&path));
}

/* Git links a submodule's repository, at git_dir in a view, and its checkout by relative paths. */
static int relink_module(const struct renaming *renaming, int fd, const char *git_dir, struct fault *fault)
{
	AUTO(free)
	char *config = read_text(fd, JOBS_NAME(fd, "config")), *old = NULL, *new = NULL, *forth = NULL,
	     *back = NULL;
	const char *value = config ? strstr(config, MODULE_WORKTREE_SETTING) : NULL, *path, *checkout;

	if (!value)
		return 0;
	value += strlen(MODULE_WORKTREE_SETTING);
	value += *value == '"';
	for (path = value; text_after(path, "../");)
		path += 3;
	old = strndup(path, strcspn(path, "\"\n"));
	checkout = old ? in_context(renaming, old) : NULL;
	if (old && !checkout)
		return renaming->is_trusted ? module_unlink(fd, fault) : 0;
	new = old ? path_join(renaming->id, checkout) : NULL;
	forth = new ? path_across(git_dir, new) : NULL;
	back = forth ? path_across(new, git_dir) : NULL;
	if (!back)
		return fault_set(fault, -ENOMEM, "link a submodule");
	int r = link_checkout(renaming, checkout, back, fault);

	if (r < 0)
		return r;
	/* An archive must not send trusted git to a folder outside the context. */
	if (renaming->is_trusted && (r == 0 || path[strlen(old) + (path[strlen(old)] == '"')] != '\n'))
		return module_unlink(fd, fault);
	return safe_printf(fd, JOBS_NAME(fd, "config"), fault, "%.*s%s%s", (int)(value - config), config,
			   forth, path + strlen(old));
}

/* A submodule's name may have slashes, and it may have submodules of its own. */
// NOLINTNEXTLINE(misc-no-recursion): MODULE_DEPTH_MAX bounds it
static int relink_modules(const struct renaming *renaming, int parent_fd, const char *parent,
			  const char *name, int depth, struct fault *fault)
{
	AUTO(closedir) DIR *dir = depth < MODULE_DEPTH_MAX ? dir_open_beneath(parent_fd, name) : NULL;
	AUTO(free) char *path = path_join(parent, name), *head = dir ? read_text(dirfd(dir), "HEAD") : NULL;
	struct dirent *entry;

	if (!path)
		return fault_set(fault, -ENOMEM, "link a submodule");
	if (head)
		return relink_module(renaming, dirfd(dir), path, fault) < 0
			       ? fault->code
			       : relink_modules(renaming, dirfd(dir), path, "modules", depth + 1, fault);
	while (dir && dir_next(dir, &entry) > 0)
		if (relink_modules(renaming, dirfd(dir), path, entry->d_name, depth + 1, fault) < 0)
			return fault->code;
	return 0;
}

/* Git links a worktree that a job added by absolute paths, which start wherever the old volume was. */
static int relink_worktree(const struct renaming *renaming, int fd, const char *git_dir, struct fault *fault)
{
	const char *root = renaming->worktree->context->volume->path;
	AUTO(free) char *old = read_text(fd, "gitdir"), *back = path_join(root, git_dir);
	char *end = old ? strstr(old, "/.git\n") : NULL, scratch[PATH_MAX];

	if (!end || !back)
		return 0;
	*end = 0;
	for (const char *slash = strchr(old, '/'); slash; slash = strchr(slash + 1, '/')) {
		const char *checkout = in_context(renaming, slash + 1);
		int r = checkout ? link_checkout(renaming, checkout, back, fault) : 0;

		if (r != 0)
			return r < 0 ? r
				     : safe_printf(fd, "gitdir", fault, "%s/%s/%s/.git\n", root, renaming->id,
						   checkout);
	}
	if (!path_beneath(old, "/tmp"))
		return 0;
	snprintf(scratch, sizeof(scratch), CONTEXT_SCRATCH "/%s", path_beneath(old, "/tmp"));
	return link_checkout(renaming, scratch, back, fault);
}

static int rename_worktrees(const struct renaming *renaming, struct fault *fault)
{
	const struct worktree *worktree = renaming->worktree;
	AUTO(closedir) DIR *dir = dir_open_beneath(worktree->private_fd, "worktrees");
	struct dirent *entry;

	while (dir && dir_next(dir, &entry) > 0) {
		AUTO(close) int fd = open_beneath(dirfd(dir), entry->d_name, O_RDONLY | O_DIRECTORY, 0);
		char git_dir[PATH_MAX];

		snprintf(git_dir, sizeof(git_dir), "%s/worktrees/%s", worktree->base->git_dir, entry->d_name);
		if (fd >= 0 && (rename_head(renaming, fd, fault) < 0 ||
				relink_modules(renaming, fd, git_dir, "modules", 0, fault) < 0 ||
				(!text_equal(entry->d_name, worktree->admin) &&
				 relink_worktree(renaming, fd, git_dir, fault) < 0)))
			return fault->code;
	}
	return 0;
}

int rename_private(const struct worktree *worktree, const char *old_id, json_t *warnings, struct fault *fault)
{
	struct renaming renaming = { .worktree = worktree, .old_id = old_id, .id = worktree->context->id };
	int fd = worktree->private_fd;

	private_grant_access(worktree);
	if (!text_equal(old_id, renaming.id) &&
	    (rename_entry(&renaming, "worktrees", ADMIN_PREFIX, fault) < 0 ||
	     rename_branch(&renaming, warnings, fault) < 0 || rename_head(&renaming, fd, fault) < 0 ||
	     rename_lines(&renaming, fd, JOBS_NAME(fd, "config"), "[branch \"workfs/", "\"]", fault) < 0))
		return fault_wrap(fault, "rename its branch");
	if (rename_worktrees(&renaming, fault) < 0)
		return fault->code;
	return relink_modules(&renaming, fd, worktree->base->git_dir, "modules", 0, fault);
}

int rename_trusted_modules(const struct worktree *worktree, int fd, const char *old_id, struct fault *fault)
{
	struct renaming renaming = {
		.worktree = worktree, .old_id = old_id, .id = worktree->context->id, .is_trusted = true
	};
	char git_dir[PATH_MAX];

	snprintf(git_dir, sizeof(git_dir), "%s/worktrees/%s", worktree->base->git_dir, worktree->admin);
	return relink_modules(&renaming, fd, git_dir, MODULES_NAME, 0, fault);
}
