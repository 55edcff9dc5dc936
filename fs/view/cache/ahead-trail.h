/*
 * The names that a job has used, by their folders, so that they can be fetched ahead of the next one. They
 * are only hints. Private to the ahead files, and under the pool's lock.
 */
#pragma once

#include "base/buffer.h"
#include "fs/view/inodes/inode.h"

/* A zeroed one is empty. */
struct trail {
	struct table by_identity;
	struct trail_dir *newest;
	size_t count;
};

struct trail_dir {
	struct table_item item;
	struct trail_dir *older;
	struct identity identity;
	struct buffer names;
	bool was_listed, is_spent;
};

/* A NULL name stands for the folder's listing. What finds no room is left out. */
void trail_add(struct trail *trail, const struct identity *dir, const char *name, uint64_t ino);

/* NULL also once it is spent. */
struct trail_dir *trail_find(const struct trail *trail, const struct identity *dir);

/* *offset starts at 0. NULL at the end. */
const char *trail_next(const struct trail_dir *dir, size_t *offset, uint64_t *ret_ino);

void trail_clear(struct trail *trail);
