/* Refuses the commits, trees and tags that git fsck would, and finds what the others refer to. */
#pragma once

#include "worktree/objects/unpack.h"

#define STRUCTURE_SIZE_MAX ((size_t)64 << 20) /* of a commit, a tree or a tag */

/* The limits on one walk over untrusted objects. */
#define OBJECTS_MAX 5000000
#define OBJECTS_BYTES_MAX ((uint64_t)64 << 30)
#define TREE_DEPTH_MAX 2048

struct object_link {
	git_oid id;
	git_object_t type;
	const char *name; /* in a tree; otherwise NULL */
};

typedef int link_visitor(const struct object_link *link, void *data, struct fault *fault);

/* -EBADMSG, with the cause. A commit's tree is visited before its parents; a submodule's commit is not. */
int verify_object(const struct object *object, link_visitor *visit, void *data, struct fault *fault);

/* Visits the submodules' commits in a tree that has been verified. */
int verify_list_submodules(const struct object *tree, link_visitor *visit, void *data, struct fault *fault);

/* Whether a tree may have an entry of that name: on no filesystem is it ".git", or a way out of its folder.
 */
bool verify_name(const char *name);

/* No link may have such a name. */
bool verify_is_gitmodules(const char *name);

/* Whether git fsck reads a file of that name, and then whether it accepts what is in it. */
bool verify_wants_content(const char *name);
int verify_content(const char *name, const struct object *blob, struct fault *fault);

/* -EBADMSG unless an object has the type that is wanted, which may be GIT_OBJECT_ANY. */
int verify_type(const git_oid *id, git_object_t type, git_object_t wanted, struct fault *fault);
