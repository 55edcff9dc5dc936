#include "worktree/publish/fast-forward.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/path.h"
#include "worktree/checkout/attributes.h"
#include "worktree/checkout/index-file.h"
#include "worktree/checkout/split.h"
#include "worktree/objects/verify.h"

#define FOLDER_DEPTH_MAX 64

DEFINE_AUTO(git_diff, git_diff_free)
DEFINE_AUTO(git_tree_entry, git_tree_entry_free)

struct forward {
	git_repository *repository;
	git_tree *old_tree;
	git_index *index;
	git_index *trusted_index; /* only where the files stay as they are */
	int root_fd;
	struct attributes *attributes; /* the new commit's .gitattributes; NULL if it has none */
};

/* What is at a path. Its mode is git's, or 0 for nothing. */
struct version {
	uint32_t mode;
	git_oid id;
	git_oid converted_id; /* what git add would make of it; zero if no conversion applies */
};

static bool is_version(const struct version *version, const git_diff_file *file)
{
	return version->mode == file->mode && (!file->mode || git_oid_equal(&version->id, &file->id) ||
					       git_oid_equal(&version->converted_id, &file->id));
}

static bool is_content(uint32_t mode)
{
	return S_ISREG(mode) || S_ISLNK(mode);
}

static int read_version(const struct forward *forward, const char *path, struct version *ret)
{
	char stored[PATH_MAX];
	int result = split_stored_path(forward->root_fd, path, stored);
	AUTO(close) int fd = result ?: open_beneath(forward->root_fd, stored, O_PATH | O_NOFOLLOW, 0);
	AUTO(free) char *data = NULL;
	struct stat status;
	size_t size = 0;

	*ret = (struct version){ 0 };
	if (fd < 0)
		return fd == -ENOENT || fd == -ENOTDIR || fd == -ELOOP ? 0 : fd;
	if (fstat(fd, &status) < 0)
		return errno_result(-1);
	ret->mode = status.st_mode & S_IFMT;
	if (S_ISLNK(status.st_mode)) {
		data = malloc(PATH_MAX);
		size = result = data ? errno_result(readlinkat(fd, "", data, PATH_MAX)) : -ENOMEM;
	} else if (S_ISREG(status.st_mode)) {
		ret->mode |= status.st_mode & S_IXUSR ? 0755 : 0644;
		result = safe_read_stat(forward->root_fd, stored, OBJECT_SIZE_MAX, &data, &size, NULL);
	}
	if (result >= 0 && data && git_odb_hash(&ret->id, data, size, GIT_OBJECT_BLOB) < 0)
		return -EIO;
	if (result >= 0 && data && S_ISREG(status.st_mode) && forward->attributes)
		result = attributes_hash(forward->attributes, path, data, size, &ret->converted_id,
					 &(struct fault){ 0 });
	return result < 0 ? result : 0;
}

static bool was_tracked_file(const struct forward *forward, const char *path)
{
	AUTO(git_tree_entry_free) git_tree_entry *entry = NULL;

	return git_tree_entry_bypath(&entry, forward->old_tree, path) == 0 &&
	       git_tree_entry_type(entry) == GIT_OBJECT_BLOB;
}

/* Whether the folder will be gone once the old commit's files are. */
static bool will_empty(const struct forward *forward, const char *path, int depth)
{
	AUTO(closedir) DIR *dir = depth < FOLDER_DEPTH_MAX ? dir_open_beneath(forward->root_fd, path) : NULL;
	int count = 0;

	if (!dir)
		return errno == ENOTDIR || errno == ELOOP ? was_tracked_file(forward, path) : false;
	for (struct dirent *entry; dir_next(dir, &entry) > 0;) {
		AUTO(free) char *child = path_join(path, entry->d_name);

		if (!child || !will_empty(forward, child, depth + 1))
			return false;
		count++;
	}
	return count > 0 || depth == 0;
}

/* Whether each name is allowed, and each folder above the file is one, or will be free to become one. */
static bool is_way_clear(const struct forward *forward, const git_diff_file *file)
{
	AUTO(free) char *path = strdup(file->path);

	for (char *name = path, *slash; name; name = slash + 1) {
		struct version version;

		if (!(slash = strchr(name, '/')))
			return verify_name(name);
		*slash = 0;
		if (!verify_name(name))
			return false;
		if (file->mode && !was_tracked_file(forward, path) &&
		    (read_version(forward, path, &version) < 0 || (version.mode && !S_ISDIR(version.mode)) ||
		     git_index_get_bypath(forward->index, path, 0)))
			return false;
		*slash = '/';
	}
	return false;
}

/* Whether a new file is staged beneath path. Adding a file of that name to the index would drop it. */
static bool has_staged_beneath(const struct forward *forward, const char *path)
{
	AUTO(free) char *prefix = NULL;
	const git_index_entry *entry;
	size_t at;

	if (asprintf(&prefix, "%s/", path) < 0) {
		prefix = NULL;
		return true;
	}
	if (git_index_find_prefix(&at, forward->index, prefix) < 0)
		return false;
	for (; (entry = git_index_get_byindex(forward->index, at)) && text_after(entry->path, prefix); at++) {
		AUTO(git_tree_entry_free) git_tree_entry *old = NULL;

		if (git_tree_entry_bypath(&old, forward->old_tree, entry->path) < 0 ||
		    git_tree_entry_type(old) == GIT_OBJECT_TREE)
			return true;
	}
	return false;
}

typedef int forward_pass(const struct forward *forward, const git_diff_delta *delta, struct fault *fault);

static struct version staged_version(git_index *index, const char *path)
{
	const git_index_entry *entry = git_index_get_bypath(index, path, 0);

	return entry ? (struct version){ .mode = entry->mode, .id = entry->id } : (struct version){ 0 };
}

static int check_staged(const struct forward *forward, const git_diff_delta *delta, struct fault *fault)
{
	const git_diff_file *old = &delta->old_file, *new = &delta->new_file;
	const git_index_entry *entry = git_index_get_bypath(forward->index, new->path, 0);
	struct version version = staged_version(forward->index, new->path);

	if ((!is_version(&version, old) && !is_version(&version, new)) ||
	    (new->mode &&has_staged_beneath(forward, new->path)))
		return fault_say(fault, -EBUSY, "the context has staged a change to \"%s\"", new->path);
	if (entry && entry->flags_extended & GIT_INDEX_ENTRY_SKIP_WORKTREE)
		return fault_say(fault, -EBUSY, "\"%s\" is outside the sparse checkout", new->path);
	return 0;
}

/* A branch that was moved from elsewhere has left the trusted index, and the files, behind. */
static int check_made_here(const struct forward *forward, const git_diff_delta *delta, struct fault *fault)
{
	struct version version = staged_version(forward->trusted_index, delta->new_file.path);

	if (is_version(&version, &delta->old_file) || !is_way_clear(forward, &delta->new_file))
		return fault_say(fault, -EBUSY, "\"%s\" was not committed in the worktree",
				 delta->new_file.path);
	return 0;
}

static int check_file(const struct forward *forward, const git_diff_delta *delta, struct fault *fault)
{
	const git_diff_file *old = &delta->old_file, *new = &delta->new_file;
	struct version version;

	if (!is_way_clear(forward, new))
		return fault_say(fault, -EBUSY, "\"%s\" has a forbidden name, or something in its way",
				 new->path);
	int result = read_version(forward, new->path, &version);

	if (result < 0)
		return fault_set(fault, result, "read \"%s\"", new->path);
	if (is_version(&version, old) || is_version(&version, new))
		return 0;
	if (S_ISDIR(version.mode) && (!is_content(new->mode) || will_empty(forward, new->path, 0)))
		return 0;
	if (!version.mode && !is_content(old->mode))
		return 0;
	return fault_say(fault, -EBUSY, "the context has changed \"%s\"", new->path);
}

static int remove_file(const struct forward *forward, const char *path)
{
	int result = safe_unlink(forward->root_fd, path, 0);

	/* A submodule's folder stays, unless it is empty. */
	if (result == -EISDIR)
		safe_unlink(forward->root_fd, path, AT_REMOVEDIR);
	safe_prune_parents(forward->root_fd, path, 0);
	return result == -ENOENT || result == -ENOTDIR || result == -ELOOP || result == -EISDIR ? 0 : result;
}

static int put_link(int dir_fd, const char *temporary, const char *name, const git_blob *blob)
{
	AUTO(free) char *target = strndup(git_blob_rawcontent(blob), git_blob_rawsize(blob));
	int result = -ENOMEM;

	unlinkat(dir_fd, temporary, 0);
	if (target && (result = errno_result(symlinkat(target, dir_fd, temporary))) == 0 &&
	    (result = errno_result(renameat(dir_fd, temporary, dir_fd, name))) < 0)
		unlinkat(dir_fd, temporary, 0);
	return result;
}

static int put_blob(const struct forward *forward, int dir_fd, const char *name, const git_diff_file *file)
{
	AUTO(git_blob_free) git_blob *blob = NULL;
	git_buf converted = GIT_BUF_INIT;
	char temporary[64];
	struct fault fault;

	if (git_blob_lookup(&blob, forward->repository, &file->id) < 0)
		return -EIO;
	/* No file of the job's has this name, and a second try finds what a crash has left. */
	snprintf(temporary, sizeof(temporary), ".workfs-sync-%s", OID_TEXT(&file->id));
	if (S_ISLNK(file->mode))
		return put_link(dir_fd, temporary, name, blob);
	int result = forward->attributes ? attributes_to_worktree(forward->attributes, file->path, &file->id,
								  &converted, &fault)
					 : 0;
	struct file_content content = { .data = result > 0 ? converted.ptr : git_blob_rawcontent(blob),
					.size = result > 0 ? converted.size : git_blob_rawsize(blob),
					.mode = file->mode & S_IXUSR ? 0777 : 0666,
					.is_durable = true };

	if (result >= 0)
		result = file_put(dir_fd, temporary, dir_fd, name, &content);
	git_buf_dispose(&converted);
	return result;
}

static int write_file(const struct forward *forward, const git_diff_delta *delta)
{
	const git_diff_file *file = &delta->new_file;
	char stored[PATH_MAX];
	struct version version;
	int result = read_version(forward, file->path, &version);

	if (result < 0 || is_version(&version, file))
		return result;
	/* A running job has written it since the check. */
	if (is_content(version.mode) && !is_version(&version, &delta->old_file))
		return -EBUSY;
	result = split_stored_path(forward->root_fd, file->path, stored);
	AUTO(close) int dir_fd = result ?: safe_make_parent(forward->root_fd, stored);
	const char *name = basename(stored);

	if (dir_fd < 0)
		return dir_fd;
	if (!is_content(file->mode)) {
		if (is_content(version.mode))
			unlinkat(dir_fd, name, 0);
		return mkdirat(dir_fd, name, 0777) < 0 && errno != EEXIST ? errno_result(-1) : 0;
	}
	if (S_ISDIR(version.mode))
		unlinkat(dir_fd, name, AT_REMOVEDIR);
	return put_blob(forward, dir_fd, name, file) ?: dir_sync(dir_fd);
}

static int apply_removal(const struct forward *forward, const git_diff_delta *delta, struct fault *fault)
{
	char stored[PATH_MAX];
	struct version version;

	if (delta->new_file.mode)
		return 0;
	int result = read_version(forward, delta->old_file.path, &version);

	/* A running job has written it since the check. */
	if (result >= 0 && is_content(version.mode) && !is_version(&version, &delta->old_file))
		result = -EBUSY;
	if (result >= 0)
		result = split_stored_path(forward->root_fd, delta->old_file.path, stored)
				 ?: remove_file(forward, stored);
	if (result < 0)
		return fault_set(fault, result, "remove \"%s\"", delta->old_file.path);
	return 0;
}

static int stage_removal(const struct forward *forward, const git_diff_delta *delta, struct fault *fault)
{
	int result = delta->new_file.mode ? 0 : git_index_remove(forward->index, delta->old_file.path, 0);

	return result < 0 && result != GIT_ENOTFOUND ? git_fault(fault, result, "update the index") : 0;
}

static int apply_write(const struct forward *forward, const git_diff_delta *delta, struct fault *fault)
{
	int result = delta->new_file.mode ? write_file(forward, delta) : 0;

	return result < 0 ? fault_set(fault, result, "write \"%s\"", delta->new_file.path) : 0;
}

static int stage_write(const struct forward *forward, const git_diff_delta *delta, struct fault *fault)
{
	const git_diff_file *file = &delta->new_file;
	git_index_entry entry = { .mode = file->mode, .id = file->id, .path = file->path };
	int result = file->mode ? git_index_add(forward->index, &entry) : 0;

	return result < 0 ? git_fault(fault, result, "update the index") : 0;
}

struct loading {
	const struct worktree *worktree;
	struct attributes **attributes;
	struct fault *fault;
};

/* A result of 1 skips a folder that no file is written to. */
static int load_attributes(const char *root, const git_tree_entry *entry, void *data)
{
	const struct loading *loading = data;
	struct base *base = loading->worktree->base;
	AUTO(git_blob_free) git_blob *blob = NULL;
	const char *name = git_tree_entry_name(entry);
	char scratch[PATH_MAX];

	if (git_tree_entry_type(entry) == GIT_OBJECT_TREE)
		return !verify_name(name);
	if (!text_equal(name, ".gitattributes") || !S_ISREG(git_tree_entry_filemode(entry)))
		return 0;
	AUTO(free) char *path = NULL;
	int result = git_blob_lookup(&blob, base->repository, git_tree_entry_id(entry));

	if (result < 0)
		return git_fault(loading->fault, result, "read \"%.300s%s\"", root, name);
	if (asprintf(&path, "%s%s", root, name) < 0) {
		path = NULL;
		return fault_set(loading->fault, -ENOMEM, "read \"%s\"", name);
	}
	if (!*loading->attributes &&
	    attributes_new(base, worktree_record_path(loading->worktree, "rules", scratch),
			   loading->attributes, loading->fault) < 0)
		return loading->fault->code;
	return attributes_add(*loading->attributes, path, git_blob_rawcontent(blob), git_blob_rawsize(blob),
			      loading->fault);
}

static int load_patterns(const struct worktree *worktree, const git_tree *tree,
			 struct attributes **attributes, struct fault *fault)
{
	fault->code = 0;
	int result = git_tree_walk(tree, GIT_TREEWALK_PRE, load_attributes,
				   &(struct loading){ worktree, attributes, fault });

	return result < 0 && fault->code == 0 ? git_fault(fault, result, "read the new commit") : fault->code;
}

static int run_passes(const struct exchange *exchange, git_index *index, git_index *trusted_index,
		      const char *commit, struct fault *fault)
{
	static forward_pass *const with_files[] = { check_staged, check_file,  apply_removal, stage_removal,
						    apply_write,  stage_write, NULL };
	static forward_pass *const index_only[] = { check_staged, check_made_here, stage_removal, stage_write,
						    NULL };
	const struct worktree *worktree = exchange->worktree;
	git_repository *repository = worktree->base->repository;
	AUTO(git_tree_free) git_tree *old_tree = NULL, *new_tree = NULL;
	AUTO(git_diff_free) git_diff *diff = NULL;
	AUTO(attributes_free) struct attributes *attributes = NULL;
	git_diff_options options = { .version = GIT_DIFF_OPTIONS_VERSION,
				     .flags = GIT_DIFF_INCLUDE_TYPECHANGE,
				     .ignore_submodules = GIT_SUBMODULE_IGNORE_NONE };
	AUTO(free) char *path = path_join(WORKTREES_DIR, worktree->name);
	AUTO(close)
	int root_fd = path ? open_beneath(worktree->context->fd, path, O_RDONLY | O_DIRECTORY, 0) : -ENOMEM;
	int result;

	if (root_fd < 0)
		return fault_set(fault, root_fd, "open the worktree");
	if ((result = commit_read_tree(repository, ref_oid(exchange->job.commit), &old_tree)) < 0 ||
	    (result = commit_read_tree(repository, ref_oid(commit), &new_tree)) < 0 ||
	    (result = git_diff_tree_to_tree(&diff, repository, old_tree, new_tree, &options)) < 0)
		return git_fault(fault, result, "compare the commits");
	if (!trusted_index && load_patterns(worktree, new_tree, &attributes, fault) < 0)
		return fault->code;
	struct forward forward = { repository, old_tree, index, trusted_index, root_fd, attributes };

	for (forward_pass *const *pass = trusted_index ? index_only : with_files; *pass; pass++)
		for (size_t i = 0; i < git_diff_num_deltas(diff); i++)
			if ((*pass)(&forward, git_diff_get_delta(diff, i), fault) < 0)
				return fault->code;
	return 0;
}

static int fast_forward(struct exchange *exchange, git_index *trusted_index, const char *commit,
			struct fault *fault)
{
	const struct private_state *job = &exchange->job;
	AUTO(index_file_close) struct index_file file = { 0 };
	AUTO(lockfile_drop) struct lockfile head_lock = { 0 }, branch_lock = { 0 };
	char head[REF_VALUE_SIZE + 8];
	int result = commit_reaches(exchange->worktree->base, commit, job->commit, fault);

	if (result <= 0)
		return result < 0 ? result
				  : fault_say(fault, -EBUSY,
					      "it is checked out, and the base's is not ahead of it");
	snprintf(head, sizeof(head), "ref: %s", job->branch);
	if (index_file_open(&file, exchange->worktree, SIDE_PRIVATE, fault) < 0 ||
	    ref_store_lock(&exchange->private, ADMIN_PATH(exchange->worktree, "HEAD"), head, &head_lock,
			   fault) < 0 ||
	    ref_store_lock(&exchange->private, job->branch, job->commit, &branch_lock, fault) < 0)
		return fault->code;
	if (git_index_has_conflicts(file.index))
		return fault_say(fault, -EBUSY, "the context has unresolved conflicts");
	if (run_passes(exchange, file.index, trusted_index, commit, fault) < 0 ||
	    index_file_commit(&file, fault) < 0)
		return fault->code;
	return ref_store_commit(&exchange->private, job->branch, job->commit, commit, &branch_lock, fault);
}

int fast_forward_checkout(struct exchange *exchange, const char *commit, struct fault *fault)
{
	return fast_forward(exchange, NULL, commit, fault);
}

int fast_forward_index(struct exchange *exchange, const char *commit, struct fault *fault)
{
	AUTO(git_index_free) git_index *trusted_index = NULL;

	if (index_read(exchange->worktree, SIDE_BASE, &trusted_index, fault) < 0)
		return fault->code;
	return fast_forward(exchange, trusted_index, commit, fault);
}
