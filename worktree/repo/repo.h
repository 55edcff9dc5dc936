/*
 * What the repo.* operations share.
 *
 * Whoever adds, fetches or removes NAME holds .workfs/repos/NAME.edit, and takes it before the in-use lock.
 * NAME.draft beside it holds a clone on its way in or out, or what a fetch needs meanwhile; with nobody
 * holding the lock it is a leftover.
 */
#pragma once

#include <limits.h>

#include "worktree/common/base.h"

#define DEFAULT_REMOTE "origin"

struct repo_edit {
	int dir_fd; /* .workfs/repos */
	int lock_fd;
	char lock_name[NAME_MAX + 1], draft_name[NAME_MAX + 1];
};

#define REPO_EDIT_NONE ((struct repo_edit){ .dir_fd = -1, .lock_fd = -1 })

/* Removes every leftover, and waits for the lock. */
int repo_edit_begin(const struct volume *volume, const char *name, struct repo_edit *edit,
		    struct fault *fault);

/* Durably makes the draft the base of that name, or the base the draft. */
int repo_edit_move(const struct repo_edit *edit, const struct volume *volume, const char *name, bool is_in,
		   struct fault *fault);

/* Removes the draft, if there is one, and unlocks. */
void auto_repo_edit_end(struct repo_edit *edit);

/* Flushes a new tree to disk. */
int repo_flush(const char *path, struct fault *fault);

/* Sets the umask so that libgit2, which writes a config anew, lets no more users read it. Returns the old
 * one. */
mode_t repo_guard_config(git_repository *repository);

/* Sets a remote's URL. If that holds a credential, only the owner can then read the config. */
int repo_write_url(git_repository *repository, const char *remote, const char *url, struct fault *fault);

/* Returns REPO (helper.h). */
int repo_describe(const struct base *base, json_t **ret, struct fault *fault);

/* The remote to fetch from: "origin", or else the first. *ret is NULL if there is none. */
int repo_find_remote(git_repository *repository, git_remote **ret, struct fault *fault);

/* Whether a full ref name is, or would stand in the way of, a context's branch. */
bool repo_is_context_branch(const char *name);

DEFINE_AUTO(git_remote, git_remote_free)
