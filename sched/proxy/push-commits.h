/*
 * The commits of one or more packs, and whether one descends from another. Each commit is known by the hash
 * of its own bytes, so a line of descent that is found is true whoever made the pack, and however a server
 * reads it. What is damaged, cut off, over a limit or a delta against something unknown is simply not found.
 */
#pragma once

#include <stdbool.h>

#include "base/table.h"

#define COMMIT_ID_SIZE 65 /* in lower-case hexadecimal, with a NUL */
#define COMMITS_EDGE_MAX 256

struct commit;

/* Zero it, and set id_length. */
struct commits {
	size_t id_length; /* 40 or 64 */
	struct table by_id, by_offset;
	struct commit *all;
	size_t kept_bytes, inflated_bytes, steps;
	unsigned walks;
	bool is_partial; /* a limit was met */
};

/* Where a walk left the known commits. The ids lie in those, or are the walk's start, and have no NUL. */
struct commits_edge {
	const char *ids[COMMITS_EDGE_MAX];
	size_t count;
};

/* Takes in a pack, or its start. Returns whether all of its objects were there. */
bool commits_read_pack(struct commits *commits, const void *pack, size_t size);

/* From now on this commit, if it is known, has no parents. */
void commits_cut(struct commits *commits, const char *id);

/* Whether ancestor is id, or is reached from it. If not, *ret_edge is set. */
bool commits_lead_to(struct commits *commits, const char *id, const char *ancestor,
		     struct commits_edge *ret_edge);

void commits_clear(struct commits *commits);

static inline void auto_commits_clear(struct commits *commits)
{
	commits_clear(commits);
}
