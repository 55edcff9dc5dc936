/*
 * A diff in the making. Its owner adds the old and the new version of each file that may differ, and reads
 * them when asked. This file applies the request's filter, file rules and limits, and gives the result that
 * helper.h describes. Paths are relative to the context.
 */
#pragma once

#include <sys/stat.h>

#include "base/buffer.h"
#include "fs/view/common/rules.h"
#include "worktree/common/git.h"
#include "worktree/layout.h"

/* Why the patch lacks a file. */
enum omission {
	OMIT_NONE,
	OMIT_PERMISSIONS,
	OMIT_BINARY,
	OMIT_FULL,
	OMIT_TOO_LARGE,
	OMIT_GONE,
	OMIT_UNREADABLE,
	OMIT_NAME,
	OMIT_REPOSITORY,
	OMIT_WITHHELD,
};

struct version {
	const char *path;
	bool is_new;
	mode_t mode; /* a file's or a link's, unless it is omitted */
	int64_t size;
	enum omission omission; /* such a version is never read */
	const void *source;     /* for the owner's read */

	struct version *partner; /* the same file on the other side, under any name; or NULL */
	bool equals_partner;     /* in content, which is known without reading */
};

/* Start with the context and read. */
struct diff {
	const struct context *context;
	/* *ret is malloc'd. -ESTALE, -EFBIG and -EACCES leave out only this file. */
	int (*read)(struct diff *diff, const struct version *version, char **ret, size_t *ret_size,
		    struct fault *fault);
	void *owner;

	/* From the request. */
	struct rules *rules;   /* NULL unless one may deny reading something in the context */
	struct buffer filters; /* each with a NUL */
	bool is_summary, is_text_only;
	size_t max_bytes;

	/* Private. */
	struct version **versions;
	size_t count, capacity;
	int64_t read_bytes;
};

int diff_begin(struct diff *diff, const json_t *request, struct fault *fault);
void auto_diff_clear(struct diff *diff);

/* At or beneath a path from the view's root. */
bool rules_may_deny_reading(const struct rules *rules, const char *path);

bool diff_denies(const struct diff *diff, const char *path);

/* Whether the filter lets path through, or for a folder, may let something in it through. */
bool diff_wants(const struct diff *diff, const char *path, bool is_folder);

/* Adds a copy. ret may be NULL, and gets NULL if the filter drops it. */
int diff_add(struct diff *diff, const struct version *version, struct version **ret, struct fault *fault);

struct content {
	char *data;
	size_t size;
};

static inline void auto_content_clear(struct content *content)
{
	free(TAKE(content->data));
}

/* Leaves ret empty for a NULL version, and if it is or now becomes omitted. */
int diff_read(struct diff *diff, struct version *version, struct content *ret, struct fault *fault);

/* Orders the versions by path, and the old before the new. */
void diff_sort(struct diff *diff);

/* rename.c, after diff_sort: leaves partners with different paths only where that is a rename to show. */
int diff_find_renames(struct diff *diff, struct fault *fault);

/* report.c: adds the patch and the list of files to result. */
int diff_report(struct diff *diff, json_t *result, struct fault *fault);
