#include "worktree/diff/scan.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#include "fs/volume/storage.h"
#include "worktree/checkout/checkout.h"
#include "worktree/checkout/split.h"
#include "worktree/common/refs.h"
#include "worktree/diff/section.h"
#include "worktree/objects/lfs.h"
#include "worktree/ops/unsaved.h"

DEFINE_AUTO(evp_md_ctx_st, EVP_MD_CTX_free)

/* What a folder holds under one name. */
struct found {
	int dir_fd;
	const char *name; /* as it is stored */
	struct statx status;
	bool is_ignored; /* or it is in a folder that is */
};

void auto_scan_clear(struct scan *scan)
{
	fd_close(&scan->files_fd);
	attributes_free(scan->attributes);
	git_index_free(scan->start);
	git_index_free(scan->staged);
	git_index_free(scan->trusted);
	free(scan->is_settled);
	auto_denied_links_clear(&scan->links);
}

/* The scan's path, as git knows it. */
static char *git_path(struct scan *scan)
{
	return scan->path + scan->prefix_size;
}

static void git_path_set(struct scan *scan, const char *path)
{
	snprintf(git_path(scan), sizeof(scan->path) - scan->prefix_size, "%s", path);
}

/* At any stage. ret_position may be NULL. */
static const git_index_entry *index_find(git_index *index, const char *path, size_t *ret_position)
{
	size_t position;

	if (!index || git_index_find(&position, index, path) < 0)
		return NULL;
	if (ret_position)
		*ret_position = position;
	return git_index_get_byindex(index, position);
}

static int add_omitted(struct scan *scan, mode_t mode, enum omission omission, struct fault *fault)
{
	struct version version = { .path = scan->path, .is_new = true, .mode = mode, .omission = omission };

	return diff_add(scan->diff, &version, NULL, fault);
}

/* A file that was changed in the second in which the index was written may have changed again, unseen. */
static bool stat_proves(struct scan *scan, const struct statx *status, const git_oid *id, bool takes_racy)
{
	const git_index_entry *entry = index_find(scan->trusted, git_path(scan), NULL);

	return entry && git_oid_equal(&entry->id, id) && entry->file_size == status->stx_size &&
	       entry->ctime.seconds == status->stx_ctime.tv_sec &&
	       entry->ctime.nanoseconds == status->stx_ctime.tv_nsec &&
	       (takes_racy || status->stx_ctime.tv_sec < scan->trusted_at_s);
}

/* Any doubt counts as no: the diff then reads the file, and says what is wrong with it. */
static bool file_hashes_to(const struct found *found, const git_oid *id)
{
	AUTO(close) int fd = safe_open(found->dir_fd, found->name, NULL);
	AUTO(EVP_MD_CTX_free) EVP_MD_CTX *digest = EVP_MD_CTX_new();
	uint64_t left = found->status.stx_size;
	static char block[65536];
	ssize_t size = snprintf(block, sizeof(block), "blob %llu", (unsigned long long)left) + 1;
	unsigned char hash[EVP_MAX_MD_SIZE];

	if (fd < 0 || !digest || !EVP_DigestInit_ex(digest, EVP_sha1(), NULL))
		return false;
	while (EVP_DigestUpdate(digest, block, size) && (size = read(fd, block, sizeof(block))) > 0 &&
	       (uint64_t)size <= left)
		left -= size;
	return size == 0 && EVP_DigestFinal_ex(digest, hash, NULL) && !memcmp(hash, id->id, GIT_OID_RAWSZ);
}

static bool file_is_same(struct scan *scan, const struct found *found, const git_index_entry *old,
			 bool is_denied)
{
	git_object_t type;
	size_t size;

	if (section_mode(found->status.stx_mode) != old->mode)
		return false;
	if (stat_proves(scan, &found->status, &old->id, is_denied))
		return true;
	if (is_denied || S_ISLNK(old->mode) ||
	    git_odb_read_header(&size, &type, scan->base->odb, &old->id) < 0)
		return false;
	return (size == found->status.stx_size && file_hashes_to(found, &old->id)) ||
	       lfs_file_matches(scan->base->odb, &old->id, found->dir_fd, found->name);
}

static int is_denied(struct scan *scan, const struct statx *status, struct fault *fault)
{
	if (diff_denies(scan->diff, scan->path))
		return 1;
	return denied_links_have(&scan->links, scan->diff, status, fault);
}

static int scan_file(struct scan *scan, const struct found *found, struct fault *fault)
{
	struct version version = { .path = scan->path,
				   .is_new = true,
				   .mode = section_mode(found->status.stx_mode),
				   .size = (int64_t)found->status.stx_size };
	size_t position = 0;
	const git_index_entry *old = index_find(scan->start, git_path(scan), &position);
	int r = 0;

	if (!index_find(scan->staged, git_path(scan), NULL))
		r = found->is_ignored ? 1 : attributes_ignore(scan->attributes, git_path(scan), false, fault);
	if (r != 0)
		return r < 0 ? r : 0;
	r = is_denied(scan, &found->status, fault);
	if (r < 0)
		return r;
	if (old && file_is_same(scan, found, old, r)) {
		scan->is_settled[position] = true;
		return 0;
	}
	version.omission = r ? OMIT_WITHHELD : OMIT_NONE;
	return diff_add(scan->diff, &version, NULL, fault);
}

static int scan_submodule(struct scan *scan, const struct found *found, const git_index_entry *staged,
			  struct fault *fault)
{
	size_t position = 0;
	const git_index_entry *old = index_find(scan->start, git_path(scan), &position);

	if (!old || !git_oid_equal(&old->id, &staged->id) ||
	    (safe_has_entries(found->dir_fd, found->name, NULL) &&
	     !submodule_is_clean(scan->worktree, found->dir_fd, found->name, &old->id)))
		return add_omitted(scan, GIT_FILEMODE_COMMIT, OMIT_REPOSITORY, fault);
	scan->is_settled[position] = true;
	return 0;
}

/* What the commit has beneath it must not pass for deleted. */
static int skip_folder(struct scan *scan, struct fault *fault)
{
	size_t size = strlen(git_path(scan));
	const git_index_entry *entry;

	for (size_t i = 0; (entry = git_index_get_byindex(scan->start, i)); i++)
		if (text_after(entry->path, git_path(scan)) && entry->path[size] == '/')
			scan->is_settled[i] = true;
	return add_omitted(scan, S_IFDIR, OMIT_UNREADABLE, fault);
}

static bool has_tracked_files(struct scan *scan)
{
	char prefix[sizeof(scan->path) + 1];

	snprintf(prefix, sizeof(prefix), "%s/", git_path(scan));
	return git_index_find_prefix(NULL, scan->staged, prefix) == 0;
}

static int scan_folder(struct scan *scan, DIR *dir, unsigned depth, bool is_ignored, struct fault *fault);

// NOLINTNEXTLINE(misc-no-recursion): CHECKOUT_DEPTH_MAX bounds it
static int scan_subfolder(struct scan *scan, const struct found *found, unsigned depth, struct fault *fault)
{
	const git_index_entry *staged = index_find(scan->staged, git_path(scan), NULL);
	bool is_tracked = has_tracked_files(scan);
	AUTO(closedir) DIR *dir = NULL;
	int is_ignored;

	if (staged && staged->mode == GIT_FILEMODE_COMMIT)
		return scan_submodule(scan, found, staged, fault);
	is_ignored = found->is_ignored ? 1 : attributes_ignore(scan->attributes, git_path(scan), true, fault);
	if (is_ignored < 0 || (is_ignored && !is_tracked))
		return is_ignored < 0 ? is_ignored : 0;
	if (depth == CHECKOUT_DEPTH_MAX || strlen(scan->path) >= PATH_MAX - NAME_MAX - 1)
		return skip_folder(scan, fault);
	dir = dir_open_beneath(found->dir_fd, found->name);
	if (!dir && errno == EACCES)
		return skip_folder(scan, fault);
	if (!dir)
		return safe_is_no_file(-errno) ? 0 : fault_set(fault, -errno, "open \"%.300s\"", scan->path);
	if (!is_tracked && (safe_type(dirfd(dir), NESTED_GIT_NAME) || safe_type(dirfd(dir), ".git")))
		return add_omitted(scan, GIT_FILEMODE_COMMIT, OMIT_REPOSITORY, fault);
	return scan_folder(scan, dir, depth + 1, is_ignored, fault);
}

/* 1 if it is there, or 0. NFS must ask its server, or another node's change would stay unseen. */
static int found_stat(const struct scan *scan, struct found *found, struct fault *fault)
{
	if (statx(found->dir_fd, found->name, AT_SYMLINK_NOFOLLOW | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS,
		  &found->status) == 0)
		return 1;
	return errno == ENOENT || errno == ESTALE ? 0
						  : fault_set(fault, -errno, "read \"%.300s\"", scan->path);
}

/* One that is denied is not read, so it ignores nothing. */
static int load_ignore_file(struct scan *scan, int dir_fd, struct fault *fault)
{
	struct found found = { .dir_fd = dir_fd, .name = ".gitignore" };
	int r = found_stat(scan, &found, fault);

	if (r <= 0 || (r = is_denied(scan, &found.status, fault)) != 0)
		return r < 0 ? r : 0;
	return attributes_load(scan->attributes, dir_fd, found.name, git_path(scan), fault);
}

// NOLINTNEXTLINE(misc-no-recursion): CHECKOUT_DEPTH_MAX bounds it
static int scan_folder(struct scan *scan, DIR *dir, unsigned depth, bool is_ignored, struct fault *fault)
{
	size_t end = strlen(scan->path);
	struct dirent *entry;
	int r;

	storage_refresh(scan->diff->context->volume, dirfd(dir));
	snprintf(scan->path + end, sizeof(scan->path) - end, "/.gitignore");
	if (load_ignore_file(scan, dirfd(dir), fault) < 0)
		return fault->code;
	while ((r = dir_next(dir, &entry)) > 0) {
		struct found found = { dirfd(dir), entry->d_name, .is_ignored = is_ignored };
		const char *shown = split_shown_name(dirfd(dir), entry->d_name);

		if (!shown || text_equal(shown, ".git") || text_equal(shown, NESTED_GIT_NAME))
			continue;
		snprintf(scan->path + end, sizeof(scan->path) - end, "/%s", shown);
		r = diff_wants(scan->diff, scan->path, true) ? found_stat(scan, &found, fault) : 0;
		if (r > 0 && S_ISDIR(found.status.stx_mode))
			r = scan_subfolder(scan, &found, depth, fault);
		else if (r > 0 && (S_ISREG(found.status.stx_mode) || S_ISLNK(found.status.stx_mode)))
			r = scan_file(scan, &found, fault);
		if (r < 0)
			return r;
	}
	return r < 0 && r != -ENOENT ? fault_set(fault, r, "list \"%.*s\"", (int)end, scan->path) : 0;
}

/* A sparse checkout has not deleted the files that it lacks. */
static int add_sparse(struct scan *scan, struct fault *fault)
{
	const git_index_entry *entry, *old;
	char stored[PATH_MAX];
	size_t position = 0;

	for (size_t i = 0; (entry = git_index_get_byindex(scan->staged, i)); i++) {
		if (!(entry->flags_extended & GIT_INDEX_ENTRY_SKIP_WORKTREE) ||
		    split_stored_path(scan->files_fd, entry->path, stored) < 0 ||
		    safe_type(scan->files_fd, stored))
			continue;
		old = index_find(scan->start, entry->path, &position);
		git_path_set(scan, entry->path);
		if (old && old->mode == entry->mode && git_oid_equal(&old->id, &entry->id))
			scan->is_settled[position] = true;
		else if (add_omitted(scan, entry->mode, OMIT_UNREADABLE, fault) < 0)
			return fault->code;
	}
	return 0;
}

static int add_old(struct scan *scan, const git_index_entry *entry, struct fault *fault)
{
	struct version version = { .path = scan->path, .mode = entry->mode, .source = entry }, *added;
	git_object_t type;
	size_t size;
	int r;

	git_path_set(scan, entry->path);
	if (entry->mode == GIT_FILEMODE_COMMIT)
		version.omission = OMIT_REPOSITORY;
	r = diff_add(scan->diff, &version, &added, fault);
	if (r < 0 || !added || added->omission)
		return r;
	r = git_odb_read_header(&size, &type, scan->base->odb, &entry->id);
	if (r < 0)
		return git_fault(fault, r, "read the old \"%.300s\"", scan->path);
	added->size = (int64_t)size;
	return 0;
}

int scan_run(struct scan *scan, struct fault *fault)
{
	AUTO(closedir) DIR *dir = dir_open(scan->files_fd);
	size_t count = git_index_entrycount(scan->start);

	if (!dir)
		return fault_set(fault, -errno, "open \"%s\"", scan->path);
	scan->is_settled = calloc(count + 1, sizeof(bool));
	if (!scan->is_settled)
		return fault_set(fault, -ENOMEM, "list the files");
	scan->path[scan->prefix_size - 1] = 0;
	if (scan_folder(scan, dir, 0, false, fault) < 0 || add_sparse(scan, fault) < 0)
		return fault->code;
	for (size_t i = 0; i < count; i++)
		if (!scan->is_settled[i] && add_old(scan, git_index_get_byindex(scan->start, i), fault) < 0)
			return fault->code;
	return 0;
}
