/* The objects that a private copy holds itself, read without trusting it. Its alternates are never read. */
#pragma once

#include "worktree/objects/unpack.h"

/* Start with OBJECTS_OF(the private copy). */
struct objects {
	int git_fd;
	json_t *packs;  /* their names, without an ending; NULL until one is needed */
	size_t current; /* the pack that is open, if one is */
	int index_fd, pack_fd;
};

#define OBJECTS_OF(fd) ((struct objects){ .git_fd = (fd), .index_fd = -1, .pack_fd = -1 })

void auto_objects_clear(struct objects *objects);

/* What it returns hashes to id. -ENOENT: it is missing. -EBADMSG: it is corrupt. */
int objects_read(struct objects *objects, const git_oid *id, struct object *ret, struct fault *fault);

/* Whether it has a file or an entry of that name. The object itself is not read. */
bool objects_has(struct objects *objects, const git_oid *id);

/* Whether a partial fetch has left objects for git to fetch when it needs them. */
bool objects_are_partial(const struct objects *objects);
