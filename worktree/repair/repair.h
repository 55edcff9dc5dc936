/*
 * Mends a private copy, piece by piece. What git could use stays as it is, and so does whatever can't be
 * judged. What is replaced goes to the wreckage. Each step can be repeated after a crash.
 */
#pragma once

#include "worktree/publish/exchange.h"
#include "worktree/repair/wreckage.h"

/* Start with { .wreckage.worktree = ..., .is_thorough = ... }. */
struct repair {
	struct wreckage wreckage;
	bool is_thorough; /* a ref is judged by all that it leads to, and not only by its own object */

	/* The rest is shared by the steps. */
	struct exchange *exchange;                  /* open during each half; its intake is never committed */
	bool lacks_heads, lacks_tags, lacks_others; /* such refs may be gone that git did not delete */
	bool lacks_packs;
	bool has_bad_objects;
};

void auto_repair_clear(struct repair *repair);

/* The first half: all that publishing reads, and the config. */
int repair_before_publish(struct repair *repair, struct worktree *worktree, struct fault *fault);

/* The second half, which may need HEAD's commit in the base: the index, and corrupt objects. */
int repair_after_publish(struct repair *repair, struct worktree *worktree, struct fault *fault);

/* The steps that have files of their own. */
int repair_refs(struct repair *repair, struct fault *fault);
int repair_index(struct repair *repair, struct fault *fault);

/* Whether neither side has a sound copy of the object. */
bool repair_is_lost(struct repair *repair, const git_oid *id);

/*
 * May change the line, which has its newline unless the file ends without one. previous is the line before:
 * "" at first, and NULL if it was refused.
 */
typedef bool line_filter(void *data, const char *previous, char *line, size_t size);

/* Takes the lines that keeps refuses out of a file, if there are any, and sets the old file aside. Returns 1
 * if it did, or 0. */
int repair_lines(struct repair *repair, const char *path, line_filter *keeps, void *data,
		 struct fault *fault);
