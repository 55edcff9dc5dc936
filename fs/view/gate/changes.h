/*
 * What one job did to the context's names, net of what it undid: a file created
 * and then deleted is not listed, and one replaced by a rename is modified.
 *
 * A renamed folder is one deleted and one created path, plus whatever the job touched inside it, under the
 * new name. No folder is ever read, so beneath one that a rename replaced, "created" and "deleted" may be
 * said of a name that both the old and the new folder hold.
 *
 * Paths are relative to the context. Scratch and HOME are left out here, so the
 * caller reports everything. Memory is bounded. Not thread-safe.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* The most paths in the three lists together. One of PATH_MAX bytes or more is counted but not listed. */
#define CHANGES_LIST_LIMIT 1000

/* Room for about 130,000 created paths, or half as many modified ones. Past it, "exact" is false. */
#define CHANGES_MEMORY_LIMIT ((size_t)17 * 1024 * 1024)

struct changes;

struct changes *changes_new(void);
void changes_free(struct changes *changes);

void changes_created(struct changes *changes, const char *path);
void changes_modified(struct changes *changes, const char *path);
void changes_deleted(struct changes *changes, const char *path);

/* replaced: something was at "to" before. What is logged beneath a folder moves with it. */
void changes_renamed(struct changes *changes, const char *from, const char *to, bool replaced);
void changes_exchanged(struct changes *changes, const char *one, const char *other);

/* Another job or writer was at work too, so the files may have changed in other ways as well. */
void changes_overlapped(struct changes *changes);

/*
 * {"created": [...], "modified": [...], "deleted": [...], "counts": {"created": N, ...},
 *  "truncated": BOOL, "exact": BOOL, "overlapped": BOOL}, with sorted lists.
 * truncated: the lists are shorter than the counts. exact: the counts are right.
 * Bytes of a path that are not UTF-8 show as U+FFFD.
 */
json_t *changes_to_json(const struct changes *changes);
