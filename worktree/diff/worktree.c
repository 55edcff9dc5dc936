/* worktree.diff: a worktree's files as they are now, against the commit at which its branch began.
 * worktree.list compares them with HEAD. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/jsonx.h"
#include "base/path.h"
#include "fs/volume/storage.h"
#include "worktree/checkout/index-file.h"
#include "worktree/checkout/private-refs.h"
#include "worktree/checkout/split.h"
#include "worktree/common/refs.h"
#include "worktree/common/start.h"
#include "worktree/diff/scan.h"

/* In the context's state, where no archive takes them. The lock covers the folder, for attributes.h. */
#define SCRATCH ".diff"
#define SCRATCH_LOCK "diff.lock"
#define DIRTY_NAMED_MAX 1000

static int content_copy(const void *data, size_t size, char **ret, size_t *ret_size, struct fault *fault)
{
	char *copy = calloc(1, size + 1);

	if (!copy)
		return fault_set(fault, -ENOMEM, "read a file");
	*ret = size > 0 ? memcpy(copy, data, size) : copy;
	*ret_size = size;
	return 0;
}

/* As the checkout wrote it, so that a converted file is not changed in every line. */
static int old_read(struct scan *scan, const git_index_entry *entry, char **ret, size_t *ret_size,
		    struct fault *fault)
{
	AUTO(git_odb_object_free) git_odb_object *blob = NULL;
	git_buf converted = GIT_BUF_INIT;
	int r = 0;

	if (S_ISREG(entry->mode))
		r = attributes_to_worktree(scan->attributes, entry->path, &entry->id, &converted, fault);
	if (r != 0) {
		r = r < 0 ? r : content_copy(converted.ptr, converted.size, ret, ret_size, fault);
		git_buf_dispose(&converted);
		return r;
	}
	r = git_odb_read(&blob, scan->base->odb, &entry->id);
	if (r < 0)
		return git_fault(fault, r, "read the old \"%.300s\"", entry->path);
	return content_copy(git_odb_object_data(blob), git_odb_object_size(blob), ret, ret_size, fault);
}

static int link_read(int dir_fd, const char *path, char **ret, size_t *ret_size, struct fault *fault)
{
	AUTO(close) int fd = open_beneath(dir_fd, path, O_PATH | O_NOFOLLOW, 0);
	char target[PATH_MAX];
	int size = fd < 0 ? fd : errno_result(readlinkat(fd, "", target, sizeof(target)));

	return size < 0 ? size : content_copy(target, size, ret, ret_size, fault);
}

static int version_read(struct diff *diff, const struct version *version, char **ret, size_t *ret_size,
			struct fault *fault)
{
	struct scan *scan = diff->owner;
	char stored[PATH_MAX];
	int r;

	if (!version->is_new)
		return old_read(scan, version->source, ret, ret_size, fault);
	r = split_stored_path(scan->files_fd, version->path + scan->prefix_size, stored);
	if (r >= 0 && S_ISLNK(version->mode))
		r = link_read(scan->files_fd, stored, ret, ret_size, fault);
	else if (r >= 0)
		r = safe_read(scan->files_fd, stored, PATCH_FILE_MAX, ret, ret_size);
	if (r >= 0 && S_ISREG(version->mode))
		attributes_decode(scan->attributes, version->path + scan->prefix_size, ret, ret_size);
	return r < 0 ? fault_set(fault, safe_is_no_file(r) ? -ESTALE : r, "read \"%.300s\"", version->path)
		     : 0;
}

static int load_indexes(struct scan *scan, const struct worktree *worktree, const git_oid *start,
			struct fault *fault)
{
	struct stat status;
	int r = git_index_new(&scan->start);

	if (r < 0 || (r = index_read_commit(scan->start, scan->base, start)) < 0)
		return git_fault(fault, r, "read commit %s", OID_TEXT(start));
	if (fstatat(worktree->admin_fd, "index", &status, 0) == 0 &&
	    index_read(worktree, SIDE_BASE, &scan->trusted, fault) >= 0)
		scan->trusted_at_s = status.st_mtime;
	storage_refresh_path(worktree->private_fd, ADMIN_PATH(worktree, ""));
	r = index_read(worktree, SIDE_PRIVATE, &scan->staged, fault);
	if (r == -EBADMSG)
		return fault_remedy(fault, "repair it with: workfs worktree sync %s %s",
				    worktree->context->id, worktree->name);
	if (r == -ENOTSUP)
		return fault_remedy(fault,
				    "turn off index.sparse, index.skipHash and core.splitIndex in a job");
	return r;
}

/* Only the commit's own attributes count, never those that a job has written since. */
static int load_attributes(struct scan *scan, const struct worktree *worktree, struct fault *fault)
{
	const git_index_entry *entry;
	char path[2 * PATH_MAX];

	snprintf(path, sizeof(path), "%s/" SCRATCH, worktree->context->state_path);
	if (attributes_new(worktree->base, path, &scan->attributes, fault) < 0)
		return fault->code;
	for (size_t i = 0; (entry = git_index_get_byindex(scan->start, i)); i++) {
		AUTO(git_odb_object_free) git_odb_object *blob = NULL;
		int r;

		if (!S_ISREG(entry->mode) || !text_equal(basename(entry->path), ".gitattributes"))
			continue;
		snprintf(path, sizeof(path), WORKTREES_DIR "/%s/%s", worktree->name, entry->path);
		if (diff_denies(scan->diff, path))
			continue;
		r = git_odb_read(&blob, scan->base->odb, &entry->id);
		if (r < 0)
			return git_fault(fault, r, "read the old \"%.300s\"", entry->path);
		if (attributes_add(scan->attributes, entry->path, git_odb_object_data(blob),
				   git_odb_object_size(blob), fault) < 0)
			return fault->code;
	}
	return attributes_load(scan->attributes, worktree->private_fd, "info/exclude", EXCLUDE_PATH, fault);
}

static int head_find(const struct worktree *worktree, git_oid *ret, struct fault *fault)
{
	AUTO(private_state_clear) struct private_state job = { 0 };

	if (private_read(worktree, &job, fault) < 0)
		return fault->code;
	*ret = ref_oid(job.commit);
	if (!*job.commit || !git_odb_exists(worktree->base->odb, ret))
		return fault_say(fault, -EAGAIN, "HEAD has no commit that is published");
	return 0;
}

static int compare(struct diff *diff, struct worktree *worktree, bool is_against_head, json_t *result,
		   struct fault *fault)
{
	AUTO(scan_clear)
	struct scan scan = { .diff = diff, .worktree = worktree, .base = worktree->base, .files_fd = -1 };
	git_oid start;
	int r;

	if ((is_against_head ? head_find(worktree, &start, fault) : start_find(worktree, &start, fault)) <
		    0 ||
	    load_indexes(&scan, worktree, &start, fault) < 0)
		return fault->code;
	/* A job that ends meanwhile needs the lock, to publish. */
	auto_storage_unlock(&worktree->lock_fd);
	scan.prefix_size = snprintf(scan.path, sizeof(scan.path), WORKTREES_DIR "/%s/", worktree->name);
	storage_refresh_path(diff->context->fd, scan.path);
	scan.files_fd = open_beneath(diff->context->fd, scan.path, O_RDONLY | O_DIRECTORY, 0);
	if (scan.files_fd < 0)
		return fault_set(fault, scan.files_fd, "open \"%s\"", scan.path);
	if (json_object_set_new(result, "base", json_string(OID_TEXT(&start))) < 0)
		return fault_set(fault, -ENOMEM, "write the patch");
	diff->owner = &scan;
	r = load_attributes(&scan, worktree, fault) ?: scan_run(&scan, fault) ?: diff_report(diff, result, fault);
	diff->owner = NULL;
	return r;
}

static int compare_named(const struct git_call *call, const char *name, bool is_against_head, json_t **ret,
			 struct fault *fault)
{
	AUTO(storage_unlock)
	int lock_fd = storage_lock(call->volume, call->context->state_fd, SCRATCH_LOCK, LOCK_EX);
	AUTO(json_decref)
	json_t *result = json_pack("{s:s, s:s}", "context_id", call->context_id, "worktree", name);
	AUTO(diff_clear) struct diff diff = { .context = call->context, .read = version_read };
	AUTO(worktree_close) struct worktree *worktree = NULL;

	if (lock_fd < 0)
		return fault_set(fault, lock_fd, "lock \"%s/" SCRATCH_LOCK "\"", call->context->state_path);
	if (diff_begin(&diff, call->request, fault) < 0 ||
	    worktree_open(call->context, name, &worktree, fault) < 0)
		return fault->code;
	if (compare(&diff, worktree, is_against_head, result, fault) < 0)
		return fault_wrap(fault, "compare worktree \"%s\"", name);
	*ret = TAKE(result);
	return 0;
}

int worktree_diff(const struct git_call *call, json_t **ret, struct fault *fault)
{
	return compare_named(call, call->name, false, ret, fault);
}

static json_t *dirty_files(const struct git_call *call, const char *name)
{
	AUTO(json_decref) json_t *diff = NULL, *files = json_array();
	struct fault fault;
	json_t *file;
	size_t i;

	if (compare_named(call, name, true, &diff, &fault) < 0)
		return json_pack("{s:o}", "error", jsonx_string(FAULT_MESSAGE(&fault)));
	json_array_foreach (json_object_get(diff, "files"), i, file) {
		if (i < DIRTY_NAMED_MAX)
			json_array_append_new(files, json_pack("{s:O, s:O*, s:O}", "path",
							       json_object_get(file, "path"), "old_path",
							       json_object_get(file, "old_path"), "status",
							       json_object_get(file, "status")));
	}
	return json_pack("{s:O, s:O}", "count", json_object_get(json_object_get(diff, "totals"), "files"),
			 "files", files);
}

int worktree_list_dirty(const struct git_call *call, json_t **ret, struct fault *fault)
{
	json_t *row;
	size_t i;

	if (worktree_list(call, ret, fault) < 0)
		return fault->code;
	json_array_foreach (*ret, i, row) {
		if (json_object_get(row, "branches"))
			json_object_set_new(
				row, "dirty",
				dirty_files(call, json_string_value(json_object_get(row, "name"))));
	}
	return 0;
}
