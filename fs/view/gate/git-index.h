/*
 * Keeps trusted git and the jobs' git from hiding edits from each other, where the config is the owner's.
 *
 * Git trusts a file's size and times only if the file is older than the index. When it writes a newer index,
 * it marks the entries of files that were edited within that second, but only those whose other stat data
 * match. The two sides see different owners, so trusted git marks none of the jobs'. An index that trusted
 * git wrote therefore gets back the time of the jobs' last one, which makes git compare those files again.
 *
 * The jobs' git likewise marks none of the owner's entries. It takes over those that are unchanged, and while
 * a recent one remains, the jobs' index is dated no later than that file.
 *
 * fd is a git directory. The functions do their best, and cost git at most a comparison of newer files.
 */
#pragma once

#include "fs/view/common/view.h"

#define GIT_INDEX_NAME "index"

/* Before the view renames "index.lock" over the index. */
void git_index_hold_time(const struct view *view, int fd);

/* After the view has given the git directory a new index. */
void git_index_note_time(struct view *view, int fd);

/* Before the view looks up its index. */
void git_index_restore_time(struct view *view, int fd);

/* What an entry says of its file, besides what a copy keeps. */
struct git_stat {
	uint32_t ctime, ctime_ns, ino;
};

/* Returns whether it has changed it. */
typedef bool git_amend_fn(struct git_stat *seen);

/*
 * Offers each entry to amend. The index is written in place, and keeps its size and time, since no mix of old
 * and new can mislead git. Both return whether anything was changed, and leave one that has no SHA-1 alone.
 */
bool git_index_amend(int dir_fd, git_amend_fn *amend);
bool git_index_amend_data(unsigned char *data, size_t size, git_amend_fn *amend);

/* True if "index.lock" says the same as "index", but for the files' times and numbers that git has cached. */
bool git_index_is_refreshed(int fd);

/* The same for two indexes of this size. False for one that it can't follow. */
bool git_index_equal(const unsigned char *one, const unsigned char *other, size_t size);
