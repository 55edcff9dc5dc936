#include "worktree/copy.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/io.h"
#include "base/path.h"
#include "fs/volume/storage.h"
#include "worktree/plant.h"
#include "worktree/publish.h"
#include "worktree/refs.h"

#define INDEX_SIZE_MAX ((size_t)1 << 30)
#define CONFIG_SIZE_MAX ((size_t)16 << 20)

/* In the records. libgit2 opens files by path, and so must never be pointed at the private copy. */
#define DRAFT "copy-draft"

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

static const char *const folders[] = { "objects/info", "objects/pack", "refs/heads",
				       "refs/tags",    "hooks",        "info" };

static char *admin_path(const struct worktree *worktree, const char *name, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "worktrees/%s/%s", worktree->admin, name);
	return path;
}

static void draft_clear(const struct worktree *worktree)
{
	unlinkat(worktree->records_fd, DRAFT, 0);
	unlinkat(worktree->records_fd, DRAFT ".lock", 0);
}

static int draft_copy_to(const struct worktree *worktree, int dir_fd, const char *path, struct fault *fault)
{
	AUTO(free) char *data = NULL;
	size_t size;
	int r = plant_read(worktree->records_fd, DRAFT, INDEX_SIZE_MAX, &data, &size);

	return r < 0 ? fault_set(fault, r, "prepare \"%s\"", path)
		     : plant_file(dir_fd, path, data, size, fault);
}

static int write_config(const struct worktree *worktree, struct fault *fault)
{
	AUTO(git_config_free) git_config *config = NULL;
	char path[PATH_MAX];
	int r;

	draft_clear(worktree);
	if (plant_file(worktree->records_fd, DRAFT, config_text, strlen(config_text), fault) < 0)
		return fault->code;
	r = git_config_open_ondisk(&config, worktree_record_path(worktree, DRAFT, path));
	if (r < 0)
		return git_fault(fault, r, "prepare the config");
	r = base_copy_config(worktree->base, config, fault);
	if (r >= 0)
		r = draft_copy_to(worktree, worktree->private_fd, "config", fault);
	draft_clear(worktree);
	return r;
}

static int write_index(const struct worktree *worktree, struct checkout *checkout, bool trusted_too,
		       struct fault *fault)
{
	char path[PATH_MAX];
	int r;

	draft_clear(worktree);
	r = checkout_save_index(checkout, worktree_record_path(worktree, DRAFT, path), fault);
	if (r >= 0)
		r = draft_copy_to(worktree, worktree->private_fd, admin_path(worktree, "index", path), fault);
	if (r >= 0 && trusted_too)
		r = draft_copy_to(worktree, worktree->admin_fd, "index", fault);
	draft_clear(worktree);
	return r;
}

int copy_seed(struct worktree *worktree, git_oid *ret, struct fault *fault)
{
	AUTO(refs_clear) struct refs refs = { .fd = worktree->private_fd };
	char value[REF_VALUE_SIZE];

	for (size_t i = 0; i < COUNT_OF(folders); i++) {
		AUTO(close) int fd = plant_folder(worktree->private_fd, folders[i], fault);

		if (fd < 0)
			return fd;
	}
	if (write_config(worktree, fault) < 0 || publish_seed(worktree, fault) < 0 ||
	    refs_get(&refs, worktree->branch, value, fault) < 0)
		return fault->code;
	if (!ref_is_direct(value))
		return fault_say(fault, -EBUSY, "a job changed \"%s\" while it was written",
				 worktree->branch);
	*ret = ref_oid(value);
	/* The main worktree's HEAD is detached, so that git counts no branch as checked out there. */
	return plant_text(worktree->private_fd, "HEAD", fault, "%s\n", value);
}

static int write_head(const struct worktree *worktree, const char *branch, const git_oid *commit,
		      struct fault *fault)
{
	char path[PATH_MAX];

	return plant_text(worktree->private_fd, admin_path(worktree, "HEAD", path), fault, "%s%s\n",
			  branch ? "ref: " : "", branch ?: git_oid_tostr_s(commit));
}

int copy_finish(struct worktree *worktree, struct checkout *checkout, struct fault *fault)
{
	return write_index(worktree, checkout, true, fault) < 0
		       ? fault->code
		       : write_head(worktree, worktree->branch, NULL, fault);
}

/* Its folder is made when there is something to keep. */
struct wreckage {
	int private_fd;
	char path[64];
};

static int wreckage_name(struct wreckage *wreckage, struct fault *fault)
{
	char date[32], random[9], aside[64];
	time_t now = time(NULL);
	struct tm parts;
	int r = io_random_hex(random, sizeof(random));

	if (r < 0)
		return fault_set(fault, r, "name the wreckage");
	strftime(date, sizeof(date), "%Y%m%dT%H%M%SZ", gmtime_r(&now, &parts));
	snprintf(wreckage->path, sizeof(wreckage->path), WRECKAGE_DIR "/%s-%s", date, random);
	snprintf(aside, sizeof(aside), WRECKAGE_DIR "-%s", random);
	if (storage_grant_access(wreckage->private_fd, WRECKAGE_DIR) == -ENOTDIR &&
	    renameat(wreckage->private_fd, WRECKAGE_DIR, wreckage->private_fd, aside) < 0)
		return fault_set(fault, -errno, "move \"" WRECKAGE_DIR "\" aside");
	return 0;
}

/* Moves path, if it exists, to the same path in the wreckage. The folders above it must be sound. */
static int wreckage_take(const struct wreckage *wreckage, const char *path, struct fault *fault)
{
	const char *name = basename(path);
	AUTO(close) int from_fd = -1, to_fd = -1;
	char parent[PATH_MAX];

	snprintf(parent, sizeof(parent), "%.*s", (int)(name - path), path);
	from_fd = plant_folder(wreckage->private_fd, parent, fault);
	if (from_fd < 0)
		return from_fd;
	/* A folder must be writable to get a new parent. */
	if (storage_grant_access(from_fd, name) == -ENOENT)
		return 0;
	/* An empty one, as rm -rf leaves some, is not worth keeping. */
	if (unlinkat(from_fd, name, AT_REMOVEDIR) == 0)
		return 0;
	snprintf(parent, sizeof(parent), "%s/%.*s", wreckage->path, (int)(name - path), path);
	to_fd = plant_folder(wreckage->private_fd, parent, fault);
	if (to_fd < 0)
		return to_fd;
	return renameat(from_fd, name, to_fd, name) < 0 ? fault_set(fault, -errno, "move \"%s\" aside", path)
							: 0;
}

static int wreckage_take_unless_folder(const struct wreckage *wreckage, const char *path, struct fault *fault)
{
	AUTO(close) int fd = plant_folder(wreckage->private_fd, path, fault);

	if (fd == -ENOTDIR || fd == -ELOOP)
		return wreckage_take(wreckage, path, fault);
	return fd < 0 ? fd : 0;
}

/* The worktree's HEAD goes first and comes back last: if this is cut short, the copy is still a wreck. */
static int clear_wreck(const struct worktree *worktree, bool keeps_objects, struct fault *fault)
{
	static const char *const replaced[] = { "HEAD",    "refs",         "packed-refs", "packed-refs.lock",
						"logs",    "config",       "config.lock", "config.worktree",
						"shallow", "shallow.lock", "commondir",   "reftable" };
	static const char *const kept[] = { "objects", "objects/info", "objects/pack", "hooks", "info" };
	struct wreckage wreckage = { .private_fd = worktree->private_fd };
	char admin[PATH_MAX];

	snprintf(admin, sizeof(admin), "worktrees/%s", worktree->admin);
	if (wreckage_name(&wreckage, fault) < 0 ||
	    wreckage_take_unless_folder(&wreckage, "worktrees", fault) < 0 ||
	    wreckage_take(&wreckage, admin, fault) < 0)
		return fault->code;
	for (size_t i = 0; i < COUNT_OF(replaced); i++)
		if (wreckage_take(&wreckage, replaced[i], fault) < 0)
			return fault->code;
	if (!keeps_objects && wreckage_take(&wreckage, "objects", fault) < 0)
		return fault->code;
	for (size_t i = 0; i < COUNT_OF(kept); i++)
		if (wreckage_take_unless_folder(&wreckage, kept[i], fault) < 0)
			return fault->code;
	return 0;
}

/* The branch is needed even if someone has deleted it. */
static int find_published(const struct worktree *worktree, git_oid *ret, struct fault *fault)
{
	AUTO(git_reference_free) git_reference *branch = NULL;
	git_repository *repository = worktree->base->repository;
	int is_detached = worktree_trusted_head(worktree, ret, fault);
	int r = git_reference_lookup(&branch, repository, worktree->branch);

	if (r != GIT_ENOTFOUND)
		return r < 0 ? git_fault(fault, r, "read \"%s\"", worktree->branch) : is_detached;
	r = is_detached > 0 ? 0 : git_reference_name_to_id(ret, repository, "HEAD");
	if (r >= 0)
		r = git_reference_create(&branch, repository, worktree->branch, ret, false, "workfs: repair");
	return r < 0 ? git_fault(fault, r, "create \"%s\"", worktree->branch) : 0;
}

/* The job's name for a published branch of its own that is at commit, or NULL. */
static char *find_branch_at(const struct worktree *worktree, const git_oid *commit, char name[PATH_MAX])
{
	git_repository *repository = worktree->base->repository;
	size_t skipped = snprintf(name, PATH_MAX, NAMESPACE_FORMAT "/heads/*", worktree->context->id) - 1;
	git_reference_iterator *iterator = NULL;
	const char *published;
	char *found = NULL;
	git_oid id;

	if (git_reference_iterator_glob_new(&iterator, repository, name) < 0)
		return NULL;
	while (!found && git_reference_next_name(&published, iterator) == 0)
		if (git_reference_name_to_id(&id, repository, published) == 0 && git_oid_equal(&id, commit)) {
			snprintf(name, PATH_MAX, "refs/heads/%s", published + skipped);
			found = name;
		}
	git_reference_iterator_free(iterator);
	return found;
}

int copy_rebuild(struct worktree *worktree, bool keeps_objects, struct fault *fault)
{
	AUTO(checkout_free) struct checkout *checkout = NULL;
	char branch[PATH_MAX];
	git_oid head, tip;
	int is_detached = find_published(worktree, &head, fault);

	if (is_detached < 0 || clear_wreck(worktree, keeps_objects, fault) < 0 ||
	    copy_seed(worktree, &tip, fault) < 0 ||
	    checkout_plan(worktree->base, is_detached ? &head : &tip, &checkout, fault) < 0 ||
	    write_index(worktree, checkout, false, fault) < 0)
		return fault->code;
	return write_head(worktree, is_detached ? find_branch_at(worktree, &head, branch) : worktree->branch,
			  &head, fault);
}

/* Split, sparse, or without a checksum: all are git's own, and too new for libgit2. */
static bool index_may_be_newer(const char *data, size_t size)
{
	static const char no_checksum[GIT_OID_RAWSZ];

	return size > sizeof(no_checksum) && !memcmp(data, "DIRC", 4) &&
	       (memmem(data, size, "link\0", 5) || memmem(data, size, "sdir\0", 5) ||
		!memcmp(data + size - sizeof(no_checksum), no_checksum, sizeof(no_checksum)));
}

/* For a result of plant_read. */
static bool is_damage(int r)
{
	return r == -ENOENT || r == -EINVAL || r == -ELOOP || r == -EFBIG;
}

int copy_read_index(const struct worktree *worktree, git_index **ret, struct fault *fault)
{
	AUTO(free) char *data = NULL;
	char path[PATH_MAX];
	size_t size;
	int r = plant_read(worktree->private_fd, admin_path(worktree, "index", path), INDEX_SIZE_MAX, &data,
			   &size);

	if (is_damage(r))
		return fault_say(fault, -EBADMSG, "its index is missing or damaged");
	if (r < 0)
		return fault_set(fault, r, "read its index");
	if (plant_file(worktree->records_fd, DRAFT, data, size, fault) < 0)
		return fault->code;
	r = git_index_open(ret, worktree_record_path(worktree, DRAFT, path));
	draft_clear(worktree);
	if (r >= 0)
		return 0;
	if (data && index_may_be_newer(data, size))
		return fault_say(fault, -ENOTSUP,
				 "its index is split, sparse or has no checksum, and can't be read");
	git_fault(fault, r, "read its index");
	return fault->code = fault->code == -ENOMEM ? -ENOMEM : -EBADMSG;
}

/* libgit2 would open whatever the file includes, so the copy that it parses has no such word. */
static int config_is_sound(const struct worktree *worktree, struct fault *fault)
{
	AUTO(git_config_free) git_config *config = NULL;
	AUTO(free) char *text = NULL;
	char path[PATH_MAX];
	size_t size;
	int r = plant_read(worktree->private_fd, "config", CONFIG_SIZE_MAX, &text, &size);

	if (r < 0)
		return is_damage(r) ? 0 : fault_set(fault, r, "read its config");
	if (strlen(text) != size)
		return 0;
	for (char *word = text; (word = strcasestr(word, "include"));)
		word[1] = 'x';
	if (plant_file(worktree->records_fd, DRAFT, text, size, fault) < 0)
		return fault->code;
	r = git_config_open_ondisk(&config, worktree_record_path(worktree, DRAFT, path));
	draft_clear(worktree);
	return r >= 0;
}

static int index_is_sound(const struct worktree *worktree, struct fault *fault)
{
	AUTO(git_index_free) git_index *index = NULL;
	int r = copy_read_index(worktree, &index, fault);

	return r == -EBADMSG ? 0 : r >= 0 || r == -ENOTSUP ? 1 : r;
}

int copy_mend(struct worktree *worktree, const char *head, struct fault *fault)
{
	AUTO(refs_clear) struct refs refs = { .fd = worktree->private_fd };
	struct wreckage wreckage = { .private_fd = worktree->private_fd };
	AUTO(checkout_free) struct checkout *checkout = NULL;
	char path[PATH_MAX], main_head[REF_VALUE_SIZE];
	int has_config = config_is_sound(worktree, fault);
	/* A branch without commits needs no index. */
	int has_index = head ? index_is_sound(worktree, fault) : 1;
	git_oid commit = ref_oid(head ?: "");
	bool has_head;

	if (has_config < 0 || has_index < 0 || refs_get(&refs, "HEAD", main_head, fault) < 0 ||
	    wreckage_name(&wreckage, fault) < 0)
		return fault->code;
	has_head = !head || (main_head[0] && !text_equal(main_head, REF_BROKEN));
	if (!has_config &&
	    (wreckage_take(&wreckage, "config", fault) < 0 || write_config(worktree, fault) < 0))
		return fault->code;
	if (!has_head && (wreckage_take(&wreckage, "HEAD", fault) < 0 ||
			  plant_text(worktree->private_fd, "HEAD", fault, "%s\n", head) < 0))
		return fault->code;
	if (!has_index && (checkout_plan(worktree->base, &commit, &checkout, fault) < 0 ||
			   wreckage_take(&wreckage, admin_path(worktree, "index", path), fault) < 0 ||
			   write_index(worktree, checkout, false, fault) < 0))
		return fault->code;
	return !has_config || !has_head || !has_index;
}

// NOLINTNEXTLINE(misc-no-recursion): CHECKOUT_DEPTH_MAX bounds it
static void grant_beneath(int dir_fd, unsigned depth)
{
	AUTO(closedir) DIR *dir = depth < CHECKOUT_DEPTH_MAX ? storage_scan(dir_fd) : NULL;
	struct dirent *entry;
	struct stat st;

	while (dir && storage_next(dir, &entry) > 0) {
		AUTO(close) int fd = -1;

		if (storage_grant_access(dir_fd, entry->d_name) == 0)
			fd = open_beneath(dir_fd, entry->d_name, O_PATH | O_DIRECTORY, 0);
		if (fd >= 0)
			grant_beneath(fd, depth + 1);
		else if (fstatat(dir_fd, entry->d_name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
			 !(st.st_mode & S_IRUSR))
			fchmodat(dir_fd, entry->d_name, (st.st_mode & ACCESSPERMS) | S_IRUSR,
				 AT_SYMLINK_NOFOLLOW);
	}
}

void copy_grant_access(const struct worktree *worktree)
{
	grant_beneath(worktree->private_fd, 0);
}
