#include "worktree/checkout/private-copy.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/path.h"
#include "fs/volume/storage.h"
#include "worktree/common/refs.h"
#include "worktree/common/safe-file.h"
#include "worktree/publish/publish.h"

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
	int r = safe_read(worktree->records_fd, DRAFT, INDEX_SIZE_MAX, &data, &size);

	return r < 0 ? fault_set(fault, r, "prepare \"%s\"", path)
		     : safe_write(dir_fd, path, data, size, fault);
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
		r = draft_copy_to(worktree, worktree->private_fd, name, fault);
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

int private_write_index(const struct worktree *worktree, struct checkout *checkout, struct fault *fault)
{
	return write_index(worktree, checkout, false, fault);
}

int private_make_folders(const struct worktree *worktree, struct fault *fault)
{
	for (size_t i = 0; i < COUNT_OF(folders); i++) {
		AUTO(close) int fd = safe_make_dir(worktree->private_fd, folders[i], fault);

		if (fd < 0 && fd != -ENOTDIR)
			return fd;
	}
	return 0;
}

/* By this reflog, the loss of the branch's file is told from a branch that git has deleted. */
static int write_log(const struct worktree *worktree, const char *commit, struct fault *fault)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "logs/%s", worktree->branch);
	return safe_printf(worktree->private_fd, path, fault,
			   "%040d %s workfs <workfs@localhost> %lld +0000\tworkfs: add the worktree\n", 0,
			   commit, (long long)time(NULL));
}

int private_seed(struct worktree *worktree, git_oid *ret, struct fault *fault)
{
	AUTO(refs_clear) struct refs refs = { .fd = worktree->private_fd };
	char value[REF_VALUE_SIZE];

	if (private_make_folders(worktree, fault) < 0 ||
	    private_write_config(worktree, "config", fault) < 0 || publish_seed(worktree, fault) < 0 ||
	    refs_get(&refs, worktree->branch, value, fault) < 0)
		return fault->code;
	if (!ref_is_direct(value))
		return fault_say(fault, -EBUSY, "a job changed \"%s\" while it was written",
				 worktree->branch);
	if (write_log(worktree, value, fault) < 0)
		return fault->code;
	*ret = ref_oid(value);
	/* The main worktree's HEAD is detached, so that git counts no branch as checked out there. */
	return safe_printf(worktree->private_fd, "HEAD", fault, "%s\n", value);
}

int private_finish(struct worktree *worktree, struct checkout *checkout, struct fault *fault)
{
	char path[PATH_MAX];

	if (write_index(worktree, checkout, true, fault) < 0)
		return fault->code;
	return safe_printf(worktree->private_fd, admin_path(worktree, "HEAD", path), fault, "ref: %s\n",
			   worktree->branch);
}

/* An index that is as git wrote it may still be split, sparse or otherwise too new for libgit2. */
static bool index_may_be_newer(const char *data, size_t size)
{
	static const char no_checksum[GIT_OID_RAWSZ];
	unsigned char checksum[GIT_OID_RAWSZ];

	if (size <= sizeof(checksum) || memcmp(data, "DIRC", 4) != 0)
		return false;
	size -= sizeof(checksum);
	return !memcmp(data + size, no_checksum, sizeof(checksum)) ||
	       !EVP_Digest(data, size, checksum, NULL, EVP_sha1(), NULL) ||
	       !memcmp(data + size, checksum, sizeof(checksum));
}

/* For a result of safe_read. */
static bool is_damage(int r)
{
	return r == -ENOENT || r == -EINVAL || r == -ELOOP || r == -EFBIG;
}

int private_read_index(const struct worktree *worktree, git_index **ret, struct fault *fault)
{
	AUTO(free) char *data = NULL;
	char path[PATH_MAX];
	size_t size;
	int r = safe_read(worktree->private_fd, admin_path(worktree, "index", path), INDEX_SIZE_MAX, &data,
			  &size);

	if (is_damage(r))
		return fault_say(fault, -EBADMSG, "its index is missing or damaged");
	if (r < 0)
		return fault_set(fault, r, "read its index");
	if (safe_write(worktree->records_fd, DRAFT, data, size, fault) < 0)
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

// NOLINTNEXTLINE(misc-no-recursion): CHECKOUT_DEPTH_MAX bounds it
static void grant_beneath(int dir_fd, unsigned depth)
{
	AUTO(closedir) DIR *dir = depth < CHECKOUT_DEPTH_MAX ? dir_open(dir_fd) : NULL;
	struct dirent *entry;
	struct stat st;

	while (dir && dir_next(dir, &entry) > 0) {
		AUTO(close) int fd = -1;

		if (dir_grant_access(dir_fd, entry->d_name) == 0)
			fd = open_beneath(dir_fd, entry->d_name, O_PATH | O_DIRECTORY, 0);
		if (fd >= 0)
			grant_beneath(fd, depth + 1);
		else if (fstatat(dir_fd, entry->d_name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
			 !(st.st_mode & S_IRUSR))
			fchmodat(dir_fd, entry->d_name, (st.st_mode & ACCESSPERMS) | S_IRUSR,
				 AT_SYMLINK_NOFOLLOW);
	}
}

void private_grant_access(const struct worktree *worktree)
{
	grant_beneath(worktree->private_fd, 0);
}
