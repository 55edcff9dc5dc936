/* One file's part of a patch, as git diff --binary writes it. libgit2 makes the hunks, in no repository. */
#pragma once

#include "worktree/diff/diff.h"

/* Fill in the versions, one of which may be NULL, and their contents. */
struct section {
	const struct version *old, *new;
	struct content old_content, new_content; /* both empty if they are equal */

	/* From section_write. */
	bool is_binary;
	size_t insertions, deletions;
	struct buffer text;
};

/* Only counts, unless wants_text. With is_text_only, a binary file gets no text. */
int section_write(struct section *section, bool wants_text, bool is_text_only, struct fault *fault);
void auto_section_clear(struct section *section);

/* All that git knows of a mode. */
unsigned section_mode(mode_t mode);
