/*
 * Changes a file in place, which takes several writes. Until the last is flushed, STATE_EDITING holds the old
 * and the new content, and the next job or file call that finds it there mends the file before anything else.
 *
 * The caller has file_lock.
 */
#pragma once

#include "sched/files/place.h"
#include "sched/files/replace.h"

/* What STATE_EDITING holds: a JSON object, a NUL, and both contents. */
struct overwrite {
	char *data; /* NULL: there is nothing to mend */
	char *path; /* from the view's root */
	char step[STEP_ID_SIZE];
	struct timespec modified;
	struct bytes old, new;
};

/* fd has the target open for writing. If this fails, it puts the old content back, or sets op->left_torn. */
int overwrite_run(struct file_op *op, const struct place *target, int fd, struct bytes old, struct bytes new);

/* Fills a zeroed overwrite with the one that has not finished, if there is any. */
int overwrite_load(struct file_op *op, struct overwrite *overwrite);
void auto_overwrite_clear(struct overwrite *overwrite);

/* Fills all but data, and old and new point into that. -ENODATA: it was cut short, before the file was
 * touched. */
int overwrite_parse(const char *data, size_t size, struct overwrite *overwrite);

/*
 * Whether stopping halfway, there or back, can leave this content: each sector is wholly old or wholly new.
 * Any finer mixture is what someone has written since.
 */
bool overwrite_can_leave(const struct overwrite *overwrite, struct bytes now);

/* 1 if its file is partly old and partly new. 0 if that is whole or gone, or someone has done more than
 * append. */
int overwrite_is_torn(struct file_op *op, const struct overwrite *overwrite);

/* Does nothing unless the file is still torn. */
int overwrite_take_back(struct file_op *op, const struct overwrite *overwrite);
int overwrite_forget(struct file_op *op);
