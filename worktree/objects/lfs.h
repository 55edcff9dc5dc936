/* Git LFS keeps a file's content outside git's objects, and commits a pointer to it. */
#pragma once

#include "worktree/common/worktree.h"
#include "worktree/objects/unpack.h"

#define LFS_HEX_SIZE 64
#define LFS_PATH_SIZE (sizeof("lfs/objects/00/00/") + LFS_HEX_SIZE)
#define LFS_POINTER_MAX 1024 /* the specification's limit */

struct lfs_pointer {
	char hex[LFS_HEX_SIZE + 1]; /* the content's SHA-256 */
	int64_t size;
};

/* False for a blob that is no pointer. */
bool lfs_parse(const struct object *blob, struct lfs_pointer *ret);

/* The same for an object of a database. Returns 1, 0 or libgit2's error. */
int lfs_read_pointer(git_odb *odb, const git_oid *id, struct lfs_pointer *ret);

/* Between git folders, for the holder of the edit lock. -ENOENT: it is not there. -EBADMSG: it is corrupt. */
int lfs_copy(int from_git_fd, int to_git_fd, const struct lfs_pointer *pointer);

/*
 * Durably gives the base the content, if the context has or borrows it and the base does not. Takes its size
 * from *budget. -EBADMSG: it does not match the pointer.
 */
int lfs_publish(const struct worktree *worktree, const struct lfs_pointer *pointer, int64_t *budget,
		struct fault *fault);

/* Whether a git folder has a file of the pointer's name and size. */
bool lfs_has(int git_fd, const struct lfs_pointer *pointer);

/* Whether the base has it, or has had it and lent it to the context. */
bool lfs_is_in_base(const struct worktree *worktree, const struct lfs_pointer *pointer);

/* Whether the blob is a pointer to what the file at path holds. */
bool lfs_file_matches(git_odb *odb, const git_oid *id, int dir_fd, const char *path);

/* Sets in map, from hash to size, each of a git folder's objects whose pointer is in pointers. NULL: all. */
int lfs_list(int git_fd, git_odb *pointers, json_t *map, struct fault *fault);

/* Where a git folder has the object. Returns path. */
const char *lfs_path(const char *hex, char path[LFS_PATH_SIZE]);

/* The id of the blob that points to it. Returns libgit2's result. */
int lfs_pointer_id(const char *hex, int64_t size, git_oid *ret);
