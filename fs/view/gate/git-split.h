/*
 * The steps of git-dir.h on the volume. fd is a git directory, and the caller holds the context's lock on
 * those. What is made or removed here counts towards the quota, but is no change of a job's.
 */
#pragma once

#include "fs/view/common/view.h"

/* Copies what trusted git is to keep as it is, under names that mean nothing to git yet. */
int git_split_prepare(struct view *view, int fd);

/* Moves the originals to the jobs' names, marks the folder, and puts any copies in their place. */
int git_split_commit(struct view *view, int fd);

/* Brings trusted git's config in step with the jobs', unless a person wrote or edited it. */
int git_split_update_config(struct view *view, int fd);

/* True if trusted git's config is one that the function above wrote. */
bool git_split_has_generated_config(int fd);

/* False if git finds nothing to run under the real names: no hook, no rebase, and only harmless settings. */
bool git_split_is_needed(int fd);

/* Empties a split folder in which a view shows nothing. -ENOTEMPTY if it shows something. */
int git_split_clear(struct view *view, int fd);

/*
 * Here fd is a folder in which the jobs' ".git" is stored under another name. The placeholder is an empty
 * repository under the real name, which makes trusted "git clean" spare the folder. It leads to nothing that
 * a job wrote, since git also enters nested repositories unasked. One that someone has put to use is kept.
 */
int git_placeholder_add(struct view *view, int fd, const char *name);
int git_placeholder_remove(struct view *view, int fd, const char *name);
bool git_placeholder_is_unused(int parent_fd, const char *name);
