#include "worktree/ops/unsaved.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/path.h"
#include "fs/volume/storage.h"
#include "worktree/checkout/attributes.h"
#include "worktree/checkout/checkout.h"
#include "worktree/checkout/index-file.h"
#include "worktree/checkout/private-refs.h"
#include "worktree/checkout/split.h"
#include "worktree/common/modules.h"
#include "worktree/common/safe-file.h"
#include "worktree/objects/lfs.h"
#include "worktree/publish/lend.h"
#include "worktree/publish/needs.h"
#include "worktree/publish/nested.h"
#include "worktree/publish/submodule.h"
#include "worktree/publish/trusted.h"

/* What the scans of one worktree and its submodules share. */
struct modules {
	const struct worktree *top;
	struct base *pool;
	const char *scratch; /* names folders for attributes.h */
	int depth;
};

struct scan {
	const struct worktree *worktree; /* or a submodule of it (submodule_as_worktree) */
	struct modules *modules;
	git_index *index;
	int files_fd;
	struct attributes *attributes;
	size_t seen; /* of the entries that must have a file */
	struct buffer *ignored;
	struct fault first; /* of the findings. The scan goes on, to list all that is ignored. */
	const char *prefix; /* the way to files_fd from the worktree's top: "", or with a final slash */
	char path[PATH_MAX];
};

static int check_files(struct scan *scan, struct fault *fault);

static int found(struct fault *fault, const char *path, const char *what)
{
	return fault_say(fault, -ENOTEMPTY, "\"%.300s\" %s", path, what);
}

/* These may hold changes that git has stashed by itself, or patches that it has yet to apply. */
static int check_operations(const struct worktree *worktree, struct fault *fault)
{
	static const char *const signs[] = { "rebase-merge", "rebase-apply", "MERGE_AUTOSTASH" };

	for (size_t i = 0; i < COUNT_OF(signs); i++) {
		bool is_trusted = worktree->admin && faccessat(worktree->admin_fd, signs[i], F_OK, 0) == 0;

		if (is_trusted || private_admin_has(worktree, signs[i]))
			return fault_say(fault, -ENOTEMPTY, "a rebase, a merge or git am is under way%s",
					 is_trusted ? " outside jobs" : "");
	}
	return 0;
}

static int check_private(const struct worktree *worktree, const json_t *published, struct fault *fault)
{
	AUTO(refs_clear) struct refs refs = { .fd = worktree->private_fd };
	char stash[REF_VALUE_SIZE], value[REF_VALUE_SIZE];
	const char *name;
	json_t *cause;

	/* A symbolic ref is only another name for one that is checked by itself. */
	json_object_foreach (json_object_get(published, "skipped"), name, cause)
		if (!text_after(name, "refs/") || refs_get(&refs, name, value, fault) < 0 ||
		    !text_after(value, "ref: "))
			return found(fault, name, "could not be published");
	if (refs_get(&refs, "refs/stash", stash, fault) < 0)
		return fault->code;
	if (stash[0])
		return fault_say(fault, -ENOTEMPTY, "it has a stash");
	if (worktree->admin && (safe_has_entries(worktree->private_fd, MODULES_NAME, NULL) ||
				safe_has_entries(worktree->admin_fd, MODULES_NAME, NULL)))
		return fault_say(fault, -ENOTEMPTY, "it has the repository of a submodule");
	if (safe_has_entries(worktree->private_fd, "worktrees", worktree->admin))
		return fault_say(fault, -ENOTEMPTY, "a job has added git worktrees of its own to it");
	if (safe_has_entries(worktree->private_fd, WRECKAGE_DIR, NULL))
		return fault_say(fault, -ENOTEMPTY,
				 "\"%s/" WRECKAGE_DIR "\", which a repair set aside, may hold commits",
				 worktree->base->git_dir);
	return 0;
}

/* For the worktree top, or one of its submodules, whose published LFS objects are in the context's store. */
static bool lfs_is_kept(const struct worktree *top, const struct worktree *worktree,
			const struct lfs_pointer *pointer)
{
	char path[PATH_MAX];

	if (lfs_is_in_base(worktree, pointer))
		return true;
	if (worktree == top)
		return false;
	snprintf(path, sizeof(path), SUBMODULE_STORE_FORMAT, top->context->id);
	AUTO(close) int fd = open_beneath(top->base->git_fd, path, O_RDONLY | O_DIRECTORY, 0);

	return fd >= 0 && lfs_has(fd, pointer);
}

static int check_lfs(const struct worktree *top, const struct worktree *worktree, struct fault *fault)
{
	AUTO(json_decref) json_t *objects = json_object();
	const char *hex;
	json_t *size;

	if (lfs_list(worktree->private_fd, NULL, objects, fault) < 0)
		return fault->code;
	json_object_foreach (objects, hex, size) {
		struct lfs_pointer pointer = { .size = json_integer_value(size) };

		snprintf(pointer.hex, sizeof(pointer.hex), "%s", hex);
		if (!lfs_is_kept(top, worktree, &pointer))
			return fault_say(fault, -ENOTEMPTY, "the repository lacks its LFS object %s", hex);
	}
	return 0;
}

/* A trusted user can commit on the trusted HEAD while it is detached. */
static int check_heads_are_kept(const struct worktree *worktree, const git_oid *head, struct fault *fault)
{
	AUTO(refs_clear) struct refs refs = { .fd = worktree->admin_fd };
	char value[REF_VALUE_SIZE];

	if (head && !commit_is_kept(worktree->base, worktree->context->id, head))
		return fault_say(fault, -ENOTEMPTY, "its HEAD, %.12s, is on no branch",
				 git_oid_tostr_s(head));
	storage_refresh(worktree->context->volume, worktree->admin_fd);
	if (refs_get(&refs, "HEAD", value, fault) < 0)
		return fault->code;
	git_oid trusted = ref_oid(value);

	if (ref_is_direct(value) && !commit_is_kept(worktree->base, worktree->context->id, &trusted))
		return fault_say(fault, -ENOTEMPTY, "its HEAD outside jobs, %.12s, is on no branch", value);
	return 0;
}

/* Only branches and tags are published, and remote-tracking refs are copies. That leaves notes, say. */
static int check_other_refs(const struct worktree *worktree, int git_fd, const char *folder,
			    struct fault *fault)
{
	AUTO(close) int fd = open_beneath(git_fd, folder, O_RDONLY | O_DIRECTORY, 0);
	AUTO(refs_clear) struct refs refs = { .fd = fd };
	AUTO(json_decref) json_t *all = json_object();
	const char *name;
	json_t *entry;

	if (fd < 0)
		return fault_set(fault, fd, "open \"%s\"", folder);
	if (refs_list(&refs, "refs/", all, fault) < 0)
		return fault->code;
	json_object_foreach (all, name, entry) {
		const char *value = json_string_value(entry);

		if (!ref_is_direct(value) || ref_is_branch_or_tag(name) || text_after(name, "refs/remotes/"))
			continue;
		git_oid id = ref_oid(value);

		if (!commit_is_kept(worktree->base, worktree->context->id, &id))
			return found(fault, name, "holds work that is on no branch");
	}
	return 0;
}

/* Both are sorted. A NULL head is a branch without commits. */
static int check_staged(const struct worktree *worktree, const git_oid *head, git_index *index,
			struct fault *fault)
{
	AUTO(git_index_free) git_index *committed = NULL;
	int r = git_index_new(&committed);

	if (r >= 0 && head)
		r = index_read_commit(committed, worktree->base, head);
	if (r < 0)
		return git_fault(fault, r, "read its HEAD");
	for (size_t i = 0;; i++) {
		const git_index_entry *old = git_index_get_byindex(committed, i);
		const git_index_entry *new = git_index_get_byindex(index, i);
		int order = old && new ? strcmp(old->path, new->path) : old ? -1 : 1;

		if (!old && !new)
			return 0;
		if (order || old->mode != new->mode || !git_oid_equal(&old->id, &new->id) ||
		    git_index_entry_is_conflict(new))
			return found(fault, order < 0 ? old->path : new->path, "has a staged change");
	}
}

static bool hashes_to(const char *data, size_t size, const git_oid *id)
{
	git_oid hash;

	return git_odb_hash(&hash, data, size, GIT_OBJECT_BLOB) == 0 && git_oid_equal(&hash, id);
}

/* 1 or 0. The index is the job's, so its stat data proves nothing. */
static int file_is_same(struct scan *scan, int dir_fd, const char *name, const git_index_entry *entry,
			struct fault *fault)
{
	git_odb *odb = scan->worktree->base->odb;
	struct lfs_pointer pointer;
	git_oid converted;
	AUTO(free) char *data = NULL;
	git_object_t type;
	size_t size;
	int r = git_odb_read_header(&size, &type, odb, &entry->id);

	/* The base has all that is committed. */
	if (r < 0)
		return r == GIT_ENOTFOUND ? 0 : git_fault(fault, r, "read \"%.300s\"", scan->path);
	if (lfs_read_pointer(odb, &entry->id, &pointer) > 0 &&
	    lfs_is_kept(scan->modules->top, scan->worktree, &pointer) &&
	    lfs_file_matches(odb, &entry->id, dir_fd, name))
		return 1;
	/* No conversion makes a file longer than this. */
	r = safe_read(dir_fd, name, size * 13, &data, &size);
	if (r < 0)
		return r == -EFBIG ? 0 : fault_set(fault, r, "read \"%.300s\"", scan->path);
	if (hashes_to(data, size, &entry->id))
		return 1;
	attributes_decode(scan->attributes, scan->path, &data, &size);
	r = attributes_hash(scan->attributes, scan->path, data, size, &converted, fault);
	return r > 0 ? git_oid_equal(&converted, &entry->id) : r;
}

static bool must_exist(const git_index_entry *entry)
{
	return !(entry->flags_extended & GIT_INDEX_ENTRY_SKIP_WORKTREE);
}

/* Opens the repository that a submodule's folder links to, if that is one of the private copy's. */
static int open_module(const struct worktree *top, int files_fd)
{
	AUTO(free) char *link = NULL;
	char marker[PATH_MAX];
	size_t size;

	/* Without FUSE it has its own name. */
	if (safe_read(files_fd, NESTED_GIT_NAME, PATH_MAX, &link, &size) < 0 &&
	    safe_read(files_fd, ".git", PATH_MAX, &link, &size) < 0)
		return -ENOENT;
	snprintf(marker, sizeof(marker), "/%s/%s", top->base->git_dir, ADMIN_PATH(top, MODULES_NAME "/"));
	const char *path = strstr(link, marker);

	*strchrnul(link, '\n') = 0;
	return path ? open_beneath(top->private_fd, path + strlen(top->base->git_dir) + 2,
				   O_RDONLY | O_DIRECTORY, 0)
		    : -ENOENT;
}

/* It must be at the commit that the index has for it, and clean. check_modules looks at its history. */
// NOLINTNEXTLINE(misc-no-recursion): NESTING_MAX bounds it
static int check_submodule(struct scan *outer, int dir_fd, const char *name, const git_oid *commit,
			   struct fault *fault)
{
	struct modules *modules = outer->modules;
	AUTO(close) int files_fd = open_beneath(dir_fd, name, O_RDONLY | O_DIRECTORY, 0);
	AUTO(close) int git_fd = open_module(modules->top, files_fd);
	struct worktree module = submodule_as_worktree(modules->top, modules->pool, git_fd);
	AUTO(refs_clear) struct refs refs = { .fd = git_fd };
	AUTO(git_index_free) git_index *index = NULL;
	char branch[REF_VALUE_SIZE], head[REF_VALUE_SIZE], prefix[2 * PATH_MAX];

	if (git_fd < 0 || modules->depth == NESTING_MAX || !pool_has(modules->pool, OID_TEXT(commit)))
		return found(fault, outer->path, "is a submodule that the base lacks");
	if (refs_resolve(&refs, "HEAD", branch, head, fault) < 0 || !text_equal(head, OID_TEXT(commit)))
		return found(fault, outer->path, "is a submodule that is at another commit");
	snprintf(prefix, sizeof(prefix), "%s%s/", outer->prefix, outer->path);
	modules->depth++;
	int r = index_read(&module, SIDE_PRIVATE, &index, fault) ?: check_staged(&module, commit, index, fault)
		?: check_files(&(struct scan){ &module, modules, index, files_fd, .ignored = outer->ignored, .prefix = prefix }, fault);

	modules->depth--;
	return r < 0 ? fault_wrap(fault, "submodule \"%.300s\"", outer->path) : 0;
}

// NOLINTNEXTLINE(misc-no-recursion): NESTING_MAX bounds it
static int check_tracked(struct scan *scan, int dir_fd, const char *name, mode_t mode,
			 const git_index_entry *entry, struct fault *fault)
{
	char target[PATH_MAX];
	int r = 0;

	scan->seen += must_exist(entry);
	if (S_ISDIR(mode) && entry->mode == GIT_FILEMODE_COMMIT)
		return safe_has_entries(dir_fd, name, NULL)
			       ? check_submodule(scan, dir_fd, name, &entry->id, fault)
			       : 0;
	if (S_ISLNK(mode) && S_ISLNK(entry->mode)) {
		ssize_t size = readlinkat(dir_fd, name, target, sizeof(target));

		r = size >= 0 && hashes_to(target, size, &entry->id);
	} else if (S_ISREG(mode) && S_ISREG(entry->mode) && !((mode ^ entry->mode) & S_IXUSR)) {
		r = file_is_same(scan, dir_fd, name, entry, fault);
	}
	return r < 0 ? r : r ? 0 : found(fault, scan->path, "is modified");
}

/* Puts name at an offset of the scan's path, with room for a slash. */
static int path_set(struct scan *scan, size_t offset, const char *name, struct fault *fault)
{
	size_t size = strlen(name) + 1;

	if (offset + size >= sizeof(scan->path))
		return fault_set(fault, -ENAMETOOLONG, "read \"%.300s\"", scan->path);
	memcpy(scan->path + offset, name, size);
	return 0;
}

static int found_repository(const struct scan *scan, const char *name, struct fault *fault)
{
	return fault_say(fault, -ENOTEMPTY, "\"%.*s%s\" is a nested repository",
			 (int)(strlen(scan->path) - strlen(name)), scan->path,
			 text_equal(name, NESTED_GIT_NAME) ? ".git" : name);
}

/* Looks for repositories, bare ones too, in an ignored folder. Returns 1 if it holds any file, or 0. */
// NOLINTNEXTLINE(misc-no-recursion): CHECKOUT_DEPTH_MAX bounds it
static int search_ignored(struct scan *scan, int parent_fd, const char *name, unsigned depth,
			  struct fault *fault)
{
	AUTO(closedir) DIR *dir = depth > CHECKOUT_DEPTH_MAX ? NULL : dir_open_beneath(parent_fd, name);
	size_t end = strlen(scan->path);
	struct dirent *entry;
	int r, has_file = 0;

	/* What can't be searched is set aside all the same. */
	if (!dir)
		return 1;
	if (safe_type(dirfd(dir), "objects") == S_IFDIR && safe_type(dirfd(dir), "refs") == S_IFDIR &&
	    safe_type(dirfd(dir), "HEAD") == S_IFREG)
		return found_repository(scan, name, fault);
	while ((r = dir_next(dir, &entry)) > 0) {
		bool may_be_folder = entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN;

		scan->path[end] = '/';
		if (may_be_folder && path_set(scan, end + 1, entry->d_name, fault) >= 0)
			r = search_ignored(scan, dirfd(dir), entry->d_name, depth + 1, fault);
		scan->path[end] = 0;
		if (r < 0)
			return r;
		has_file |= r;
	}
	return r < 0 || has_file;
}

static int note_ignored(struct scan *scan, int dir_fd, const char *name, struct fault *fault)
{
	int r = search_ignored(scan, dir_fd, name, 0, fault);
	char stored[PATH_MAX];

	if (r > 0 && split_stored_path(scan->files_fd, scan->path, stored) < 0)
		return fault_set(fault, -ENAMETOOLONG, "read \"%.300s\"", scan->path);
	if (r > 0 && (buffer_append(scan->ignored, scan->prefix, strlen(scan->prefix)) < 0 ||
		      buffer_append(scan->ignored, stored, strlen(stored) + 1) < 0))
		return fault_set(fault, -ENOMEM, "list the ignored files");
	return r < 0 ? r : 0;
}

/* Returns 1 for a folder that must be entered. Beneath an ignored one, all is ignored but tracked files. */
// NOLINTNEXTLINE(misc-no-recursion): NESTING_MAX bounds it
static int check_entry(struct scan *scan, int dir_fd, const char *name, bool *is_ignored, struct fault *fault)
{
	const git_index_entry *entry = git_index_get_bypath(scan->index, scan->path, 0);
	char prefix[PATH_MAX + 1];
	struct stat st;
	int r;

	if (fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return fault_set(fault, -errno, "read \"%.300s\"", scan->path);
	if (entry)
		return check_tracked(scan, dir_fd, name, st.st_mode, entry, fault);
	if (!strcmp(name, NESTED_GIT_NAME) || !strcmp(name, ".git"))
		return found_repository(scan, name, fault);
	if (!S_ISDIR(st.st_mode) && !S_ISREG(st.st_mode) && !S_ISLNK(st.st_mode))
		return 0;
	r = *is_ignored ? 1 : attributes_ignore(scan->attributes, scan->path, S_ISDIR(st.st_mode), fault);
	if (r < 0)
		return r;
	*is_ignored = r;
	snprintf(prefix, sizeof(prefix), "%s/", scan->path);
	if (S_ISDIR(st.st_mode) && (!r || git_index_find_prefix(NULL, scan->index, prefix) == 0))
		return 1;
	return r ? note_ignored(scan, dir_fd, name, fault) : found(fault, scan->path, "is untracked");
}

/* In a submodule, that is the jobs' .git, and the placeholder that trusted git has for it. */
static bool is_link_to_repository(const struct scan *scan, int dir_fd, const char *name)
{
	if (text_equal(name, NESTED_GIT_NAME))
		return *scan->prefix && safe_type(dir_fd, name) == S_IFREG;
	return text_equal(name, ".git") &&
	       (safe_type(dir_fd, name) != S_IFDIR ||
		(*scan->prefix && !safe_has_entries(dir_fd, ".git/objects", NULL)));
}

// NOLINTNEXTLINE(misc-no-recursion): CHECKOUT_DEPTH_MAX bounds it
static int scan_folder(struct scan *scan, int parent_fd, const char *name, size_t offset, unsigned depth,
		       bool is_ignored, struct fault *fault)
{
	AUTO(closedir)
	DIR *dir = dir_adopt(depth > CHECKOUT_DEPTH_MAX ? -E2BIG
							: open_beneath(parent_fd, name, O_DIRECTORY, 0));
	struct dirent *entry;
	int r;

	if (!dir)
		return fault_set(fault, -errno, "open \"%.300s\"", scan->path);
	for (int i = 0; i < 2; i++) {
		const char *file = i ? ".gitignore" : ".gitattributes";

		if (path_set(scan, offset, file, fault) < 0 ||
		    attributes_load(scan->attributes, dirfd(dir), file, scan->path, fault) < 0)
			return fault->code;
	}
	while ((r = dir_next(dir, &entry)) > 0) {
		const char *shown = split_shown_name(dirfd(dir), entry->d_name);
		size_t end = offset + strlen(shown ?: entry->d_name);
		bool ignores = is_ignored;

		if (depth == 0 && is_link_to_repository(scan, dirfd(dir), entry->d_name))
			continue;
		r = path_set(scan, offset, shown ?: entry->d_name, fault);
		if (r >= 0 && shown)
			r = check_entry(scan, dirfd(dir), entry->d_name, &ignores, fault);
		else if (r >= 0 && !split_is_generated(dirfd(dir), entry->d_name))
			r = found(fault, scan->path, "was written outside jobs, which don't see it");
		if (r > 0) {
			memcpy(scan->path + end, "/", 2);
			r = scan_folder(scan, dirfd(dir), entry->d_name, end + 1, depth + 1, ignores, fault);
		}
		if (r == -ENOTEMPTY && scan->first.code == 0)
			scan->first = *fault;
		if (r < 0 && r != -ENOTEMPTY)
			return r;
	}
	return r < 0 ? fault_set(fault, r, "list \"%.*s\"", (int)offset, scan->path) : 0;
}

static int check_deleted(const struct scan *scan, struct fault *fault)
{
	const git_index_entry *entry;
	size_t wanted = 0;

	for (size_t i = 0; (entry = git_index_get_byindex(scan->index, i)); i++)
		wanted += must_exist(entry);
	for (size_t i = 0; wanted > scan->seen && (entry = git_index_get_byindex(scan->index, i)); i++) {
		char stored[PATH_MAX];
		int r = split_stored_path(scan->files_fd, entry->path, stored);
		AUTO(close) int fd = r ?: open_beneath(scan->files_fd, stored, O_PATH | O_NOFOLLOW, 0);

		if (fd < 0 && must_exist(entry))
			return found(fault, entry->path, "is deleted");
	}
	return 0;
}

// NOLINTNEXTLINE(misc-no-recursion): NESTING_MAX bounds it
static int check_files(struct scan *scan, struct fault *fault)
{
	const struct worktree *worktree = scan->worktree;
	AUTO(attributes_free) struct attributes *attributes = NULL;
	char scratch[PATH_MAX], name[32];

	snprintf(name, sizeof(name), "%s-%d", scan->modules->scratch, scan->modules->depth);
	if (attributes_new(worktree->base, worktree_record_path(worktree, name, scratch), &attributes,
			   fault) < 0 ||
	    attributes_load(attributes, worktree->private_fd, "info/exclude", EXCLUDE_PATH, fault) < 0)
		return fault->code;
	scan->attributes = attributes;
	if (scan_folder(scan, scan->files_fd, ".", 0, 0, false, fault) < 0)
		return fault->code;
	*fault = scan->first;
	return fault->code ?: check_deleted(scan, fault);
}

/* The pool is never collected, so what it has is not lost. Remote-tracking refs are copies. */
static int check_module_refs(const struct worktree *module, struct fault *fault)
{
	AUTO(refs_clear) struct refs refs = { .fd = module->private_fd };
	AUTO(json_decref) json_t *all = json_object();
	char head[REF_VALUE_SIZE];
	const char *name;
	json_t *entry;

	if (refs_list(&refs, "refs/", all, fault) < 0 || refs_get(&refs, "HEAD", head, fault) < 0 ||
	    ref_map_set(all, "HEAD", head, fault) < 0)
		return fault->code;
	json_object_foreach (all, name, entry) {
		const char *value = json_string_value(entry);

		if (!text_after(value, "ref: ") && !text_after(name, "refs/remotes/") &&
		    !pool_has(module->base, value))
			return found(fault, name, "holds work that the base lacks");
	}
	return 0;
}

/* Whether they are checked out or not. */
static int check_modules(struct modules *modules, struct fault *fault)
{
	const struct worktree *top = modules->top;
	AUTO(close)
	int dir_fd = open_beneath(top->private_fd, ADMIN_PATH(top, MODULES_NAME), O_RDONLY | O_DIRECTORY, 0);
	AUTO(json_decref) json_t *paths = NULL;

	if (dir_fd == -ENOENT)
		return 0;
	if (dir_fd < 0)
		return fault_set(fault, dir_fd, "open the repositories of its submodules");
	if (nested_find(dir_fd, &paths, fault) < 0)
		return fault->code;
	if (!modules->pool->odb && safe_has_entries(dir_fd, ".", NULL))
		return fault_say(fault, -ENOTEMPTY, "it has the repository of a submodule");
	for (size_t i = 0; i < json_array_size(paths); i++) {
		const char *path = json_string_value(json_array_get(paths, i));
		AUTO(close) int fd = open_beneath(dir_fd, path, O_RDONLY | O_DIRECTORY, 0);
		struct worktree module = submodule_as_worktree(top, modules->pool, fd);

		if (check_private(&module, NULL, fault) < 0 || check_operations(&module, fault) < 0 ||
		    check_module_refs(&module, fault) < 0 || check_lfs(top, &module, fault) < 0)
			return fault_wrap(fault, "the repository of submodule \"%.*s\"",
					  (int)strnlen(path, 300) - 1, path);
	}
	return 0;
}

static int check_history(const struct worktree *worktree, const json_t *published, const git_oid *head,
			 struct fault *fault)
{
	/* Each worktree has refs of its own, such as refs/worktree/. */
	if (check_private(worktree, published, fault) < 0 || check_operations(worktree, fault) < 0 ||
	    check_heads_are_kept(worktree, head, fault) < 0 ||
	    check_other_refs(worktree, worktree->private_fd, ".", fault) < 0 ||
	    check_other_refs(worktree, worktree->private_fd, ADMIN_PATH(worktree, ""), fault) < 0 ||
	    check_other_refs(worktree, worktree->admin_fd, ".", fault) < 0)
		return fault->code;
	return check_lfs(worktree, worktree, fault);
}

int unsaved_check(struct worktree *worktree, int files_fd, const json_t *published, struct buffer *ignored,
		  struct fault *fault)
{
	const char *head_text = json_string_value(json_object_get(published, "head"));
	AUTO(git_index_free) git_index *index = NULL;
	git_oid id, *head = head_text && git_oid_fromstr(&id, head_text) == 0 ? &id : NULL;
	AUTO(pool_close) struct base pool = POOL_NONE;
	struct modules modules = { worktree, &pool, "rules", 0 };
	struct fault of_files;

	if (needs_restore_lfs(worktree, fault) < 0 || lend_stores(worktree, fault) < 0 ||
	    pool_open(worktree->base, &pool, fault) < 0)
		return fault->code;
	int r = index_read(worktree, SIDE_PRIVATE, &index, &of_files);

	if (r >= 0 && files_fd >= 0)
		r = check_files(&(struct scan){ worktree, &modules, index, files_fd, .ignored = ignored,
						.prefix = "" },
				&of_files);
	if (check_history(worktree, published, head, fault) < 0 || check_modules(&modules, fault) < 0 ||
	    (index && check_staged(worktree, head, index, fault) < 0) ||
	    trusted_check_unstaged(worktree, fault) < 0)
		return fault->code;
	if (r < 0)
		*fault = of_files;
	return r;
}

bool submodule_is_clean(const struct worktree *worktree, int dir_fd, const char *name, const git_oid *commit)
{
	AUTO(pool_close) struct base pool = POOL_NONE;
	AUTO(buffer_clear) struct buffer ignored = { 0 };
	struct modules modules = { worktree, &pool, "diff-rules", 0 };
	struct scan outer = { worktree, &modules, .ignored = &ignored, .prefix = "" };
	struct fault fault;

	return pool_open(worktree->base, &pool, &fault) >= 0 &&
	       check_submodule(&outer, dir_fd, name, commit, &fault) >= 0;
}
