#include "worktree/objects/lfs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>

#include "base/io.h"
#include "base/path.h"
#include "base/tree.h"
#include "fs/volume/storage.h"
#include "worktree/common/refs.h"
#include "worktree/objects/charges.h"

#define VERSION_LINE "version https://git-lfs.github.com/spec/v1"
#define OBJECTS_DIR "lfs/objects"
#define DRAFT "lfs-draft" /* in the records */
#define ENTRIES_MAX 5000000

DEFINE_AUTO(evp_md_ctx_st, EVP_MD_CTX_free)

bool lfs_parse(const struct object *blob, struct lfs_pointer *ret)
{
	if (blob->size > LFS_POINTER_MAX || !text_after(blob->data, VERSION_LINE))
		return false;
	const char *hex = strstr(blob->data, "\noid sha256:"), *size = strstr(blob->data, "\nsize ");

	if (!hex || !size)
		return false;
	hex = strchr(hex, ':') + 1;
	size = strchr(size, ' ') + 1;
	size_t digits = strspn(size, "0123456789");

	if (strspn(hex, HEX_DIGITS) != LFS_HEX_SIZE || digits == 0 || digits > 18)
		return false;
	snprintf(ret->hex, sizeof(ret->hex), "%.*s", LFS_HEX_SIZE, hex);
	ret->size = strtoll(size, NULL, 10);
	return true;
}

/* It hashes what it writes, since a job may still be changing the source. A to_fd of -1 only verifies. */
static int copy_verified(int from_fd, int to_fd, const struct lfs_pointer *pointer)
{
	AUTO(EVP_MD_CTX_free) EVP_MD_CTX *digest = EVP_MD_CTX_new();
	unsigned char block[65536], hash[LFS_HEX_SIZE / 2];
	char hex[LFS_HEX_SIZE + 1];

	if (!digest || !EVP_DigestInit_ex(digest, EVP_sha256(), NULL))
		return -ENOMEM;
	for (int64_t left = pointer->size; left > 0;) {
		ssize_t count =
			read(from_fd, block, left < (int64_t)sizeof(block) ? (size_t)left : sizeof(block));

		if (count <= 0)
			return count < 0 ? errno_result(-1) : -EBADMSG;
		if (!EVP_DigestUpdate(digest, block, count))
			return -EIO;
		int result = to_fd < 0 ? 0 : io_write_all(to_fd, block, count);

		if (result < 0)
			return result;
		left -= count;
	}
	if (!EVP_DigestFinal_ex(digest, hash, NULL))
		return -EIO;
	for (size_t i = 0; i < sizeof(hash); i++)
		snprintf(hex + 2 * i, 3, "%02x", hash[i]);
	if (!text_equal(hex, pointer->hex))
		return -EBADMSG;
	return to_fd < 0 ? 0 : errno_result(fsync(to_fd));
}

static int deliver(int draft_fd, int git_fd, int from_fd, const char *path, const struct lfs_pointer *pointer)
{
	unlinkat(draft_fd, DRAFT, 0);
	AUTO(close) int fd = open_beneath(draft_fd, DRAFT, O_WRONLY | O_CREAT | O_EXCL, 0444);
	int result = fd < 0 ? fd : copy_verified(from_fd, fd, pointer);
	AUTO(close) int dir_fd = result < 0 ? result : safe_make_parent(git_fd, path);

	result = dir_fd < 0 ? dir_fd : errno_result(renameat(draft_fd, DRAFT, dir_fd, basename(path)));
	if (result >= 0)
		return errno_result(fsync(dir_fd));
	unlinkat(draft_fd, DRAFT, 0);
	return result;
}

const char *lfs_path(const char *hex, char path[LFS_PATH_SIZE])
{
	snprintf(path, LFS_PATH_SIZE, OBJECTS_DIR "/%.2s/%.2s/%s", hex, hex + 2, hex);
	return path;
}

bool lfs_has(int git_fd, const struct lfs_pointer *pointer)
{
	char path[LFS_PATH_SIZE];
	int64_t size = -1;
	AUTO(close) int fd = safe_open(git_fd, lfs_path(pointer->hex, path), &size);

	return fd >= 0 && size == pointer->size;
}

int lfs_copy(int from_git_fd, int to_git_fd, const struct lfs_pointer *pointer)
{
	char path[LFS_PATH_SIZE];
	AUTO(close) int fd = safe_open(from_git_fd, lfs_path(pointer->hex, path), NULL);

	return fd < 0 ? fd : deliver(to_git_fd, to_git_fd, fd, path, pointer);
}

int lfs_read_pointer(git_odb *odb, const git_oid *id, struct lfs_pointer *ret)
{
	AUTO(git_odb_object_free) git_odb_object *blob = NULL;
	char text[LFS_POINTER_MAX + 1] = "";
	struct object object = { .data = text };
	int r = git_odb_read_header(&object.size, &object.type, odb, id);

	if (r < 0 || object.type != GIT_OBJECT_BLOB || object.size > LFS_POINTER_MAX ||
	    (r = git_odb_read(&blob, odb, id)) < 0)
		return r;
	memcpy(text, git_odb_object_data(blob), object.size);
	return lfs_parse(&object, ret);
}

/* -ENOENT unless the context has been lent it. */
static int open_lent(const struct worktree *worktree, const char *hex, int64_t *ret_size)
{
	char path[sizeof(LENT_DIR "/") + LFS_HEX_SIZE];

	snprintf(path, sizeof(path), LENT_DIR "/%s", hex);
	return safe_open(worktree->admin_fd, path, ret_size);
}

bool lfs_is_in_base(const struct worktree *worktree, const struct lfs_pointer *pointer)
{
	int64_t size = -1;
	AUTO(close) int fd = open_lent(worktree, pointer->hex, &size);

	return (fd >= 0 && size == pointer->size) || lfs_has(worktree->base->git_fd, pointer);
}

bool lfs_file_matches(git_odb *odb, const git_oid *id, int dir_fd, const char *path)
{
	struct lfs_pointer pointer = { 0 };
	int64_t size = -1;

	if (lfs_read_pointer(odb, id, &pointer) <= 0)
		return false;
	AUTO(close) int fd = safe_open(dir_fd, path, &size);

	return fd >= 0 && size == pointer.size && copy_verified(fd, -1, &pointer) == 0;
}

int lfs_publish(const struct worktree *worktree, const struct lfs_pointer *pointer, int64_t *budget,
		struct fault *fault)
{
	const char *hex = pointer->hex;
	char path[LFS_PATH_SIZE];
	int64_t size = -1;

	if (lfs_has(worktree->base->git_fd, pointer))
		return 0;
	lfs_path(hex, path);
	if (!worktree->context->volume->is_local)
		storage_refresh_path(worktree->private_fd, path);
	AUTO(close) int fd = safe_open(worktree->private_fd, path, &size);

	/* git lfs prune may have taken it from the base since it was lent. */
	if (fd == -ENOENT)
		fd = open_lent(worktree, hex, &size);
	/* The pointer came from elsewhere without its content, so the context has nothing to lose. */
	if (fd == -ENOENT)
		return 0;
	if (fd >= 0 && size == pointer->size && size > *budget)
		return fault_say(fault, -EFBIG, "LFS object %s is past the limit on one publish", hex);
	int result = fd < 0 ? fd : -EBADMSG;

	if (fd >= 0 && size == pointer->size) {
		if (charges_add_lfs(worktree->charges, hex, size, fault) < 0)
			return fault->code;
		*budget -= size;
		result = deliver(worktree->records_fd, worktree->base->git_fd, fd, path, pointer);
	}
	if (result == -EBADMSG) {
		fault_say(fault, result, "LFS object %s is corrupt", hex);
		return fault_remedy(
			fault,
			"in a job, rename %s in git's folder, and then run: git add --renormalize FILE",
			path);
	}
	return result < 0 ? fault_set(fault, result, "copy LFS object %s", hex) : 0;
}

struct search {
	struct tree_walk walk;
	git_odb *odb;
	json_t *found;
	long budget;
};

/* Git LFS writes a pointer in only one way, so its id follows from the content's hash and size. */
int lfs_pointer_id(const char *hex, int64_t size, git_oid *ret)
{
	char text[LFS_POINTER_MAX];
	int length =
		snprintf(text, sizeof(text), VERSION_LINE "\noid sha256:%s\nsize %" PRId64 "\n", hex, size);

	return git_odb_hash(ret, text, length, GIT_OBJECT_BLOB);
}

/* A link stands for an object that is only borrowed. */
static int note_object(struct search *search, int dir_fd, const char *name)
{
	struct stat status;
	git_oid id;

	if (strlen(name) != LFS_HEX_SIZE || strspn(name, HEX_DIGITS) != LFS_HEX_SIZE ||
	    fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status.st_mode))
		return 0;
	if (search->odb &&
	    (lfs_pointer_id(name, status.st_size, &id) < 0 || !git_odb_exists(search->odb, &id)))
		return 0;
	return json_object_set_new(search->found, name, json_integer(status.st_size)) < 0 ? -ENOMEM : 0;
}

static int search_visit(struct tree_walk *walk, const char *name, bool is_dir)
{
	struct search *search = CONTAINER_OF(walk, struct search, walk);

	if (--search->budget < 0)
		return -E2BIG;
	return is_dir || safe_type(walk->fd, name) == S_IFDIR ? 1 : note_object(search, walk->fd, name);
}

int lfs_list(int git_fd, git_odb *pointers, json_t *map, struct fault *fault)
{
	struct search search = { { .visit = search_visit }, pointers, map, ENTRIES_MAX };
	int r = tree_walk(&search.walk, git_fd, OBJECTS_DIR);

	return r < 0 && !safe_is_no_file(r) ? fault_set(fault, r, "list \"" OBJECTS_DIR "\"") : 0;
}
