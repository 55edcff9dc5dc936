/*
 * Decodes git's loose objects and packs from files that may be hostile, and changing. libgit2 would map
 * them, open them by path and believe their sizes. Nothing here checks an object's hash.
 *
 * -EBADMSG: the bytes are not what they should be. -EFBIG: a limit was passed.
 */
#pragma once

#include "worktree/common/git.h"

#define OBJECT_SIZE_MAX ((size_t)2 << 30)

struct object {
	git_object_t type;
	char *data; /* malloc'd, with a NUL after it */
	size_t size;
};

static inline void auto_object_clear(struct object *object)
{
	free(TAKE(object->data));
}

int unpack_loose(int fd, size_t limit, struct object *ret);

/* -ENOENT: the index does not list id. */
int unpack_packed(int index_fd, int pack_fd, const git_oid *id, size_t limit, struct object *ret);

/* Whether the index lists id. */
bool unpack_lists(int index_fd, const git_oid *id);

int unpack_delta(const struct object *source, const struct object *delta, size_t limit, struct object *ret);
