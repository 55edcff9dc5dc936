/*
 * What steps did to a context's files and symbolic links, for a diff. It leaves out folders, special files,
 * and everything in a ".git". It reads only the context's folder and its state, and changes nothing.
 */
#pragma once

#include "fs/history/history.h"

/* One version of a file. */
struct history_side {
	char *path; /* relative to the context; NULL: there was none, or there is none */
	mode_t mode;
	int64_t size;
	bool is_denied; /* by a file rule, under this name or another: it must not be read */

	/* Private. */
	struct model_file *file;
	int time;
};

/* The paths differ for a rename. */
struct history_change {
	struct history_side old, new;
	bool has_same_content; /* known without reading; if false, it may still be the same */
};

struct history_comparison {
	struct history_change *changes; /* sorted by path */
	size_t count;
	json_t *steps; /* the ids that it covers, oldest first */

	struct model *model; /* private */
};

struct history_question {
	const char *step; /* NULL: the one that an undo would take back */
	bool since;       /* and all later ones */
	/* NULL if no rule denies reading. path is relative to the view's root, so it starts with the id. */
	bool (*is_denied)(void *data, const char *path);
	void *data;
};

/* -ENOENT: there is no such step. -ENODATA: it was not kept whole. Both come with the cause. */
int history_compare(const struct context *context, const struct history_question *question,
		    struct history_comparison **ret, struct fault *fault);
void history_comparison_free(struct history_comparison *comparison);
DEFINE_AUTO(history_comparison, history_comparison_free)

/*
 * A file's bytes, or a link's target: side->size of them, malloc'd. -ESTALE: someone has changed it past
 * workfs since, so that version is gone.
 */
int history_read(struct history_comparison *comparison, const struct history_side *side, char **ret,
		 struct fault *fault);
