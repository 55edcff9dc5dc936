/*
 * What a file of a model held at some time: its present bytes, from wherever it is now, under the old ones
 * that later edits have kept. Errors are negative errnos.
 */
#pragma once

#include "fs/history/model.h"

/* Zeroed, but for the first two. */
struct content_reader {
	struct model *model;
	/* Opens a path from the view's root, without following any link. */
	int (*open)(struct content_reader *reader, const char *path, int flags);

	const struct history_step *step; /* whose journal is open */
	FILE *journal;
};

void auto_content_reader_clear(struct content_reader *reader);

enum source {
	SOURCE_NONE,
	SOURCE_KEPT, /* in history/files */
	SOURCE_TREE, /* at its slot of TIME_LAST */
};

/* Where the file is now. The link count is that of its names in the context. */
enum source content_locate(struct content_reader *reader, const struct model_file *file, struct stat *ret);
int content_open_source(struct content_reader *reader, const struct model_file *file, enum source source,
			int flags);

/* Whether the edits alone give all that it held then. */
bool content_is_whole(const struct model_file *file, int time);

/* Whether any edit of its data is later than that. */
bool content_has_edits(const struct model_file *file, int time);

/* Gets the ranges that differ at that time, clipped to size. Later calls override. data is NULL for a hole.
 */
typedef int content_sink(void *context, int64_t offset, const char *data, int64_t length);
int content_replay(struct content_reader *reader, const struct model_file *file, int time, int64_t size,
		   content_sink *sink, void *context);

/* Its attributes at that time, as xattrs.h packs them. -ENODATA: they have not changed since. */
int content_read_xattrs(struct content_reader *reader, const struct model_file *file, int time,
			struct buffer *ret);

/* All of a file or link, into size bytes that start as zeros. */
int content_read(struct content_reader *reader, const struct model_file *file, int time, enum source source,
		 char *ret, int64_t size);
