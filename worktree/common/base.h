/* A base repository in .repos, whoever put it there. */
#pragma once

#include "worktree/common/git.h"
#include "worktree/layout.h"

#define BASE_STATE_DIR "repos" /* in .workfs */
#define BASE_USE_LOCK "use"

/* While it is open, nobody can remove it through workfs. */
struct base {
	struct volume *volume; /* borrowed */
	char name[REPO_NAME_MAX + 1];
	char *git_dir; /* relative to the volume */
	int git_fd;
	git_repository *repository;
	git_odb *odb; /* the repository's */
	bool is_shallow;
	int use_fd;
	json_t *promised; /* promised.h */
};

/* Cheap. -ENOENT, with the remedy, if there is none. Refuses a format that libgit2 can't handle. */
int base_open(struct volume *volume, const char *name, struct base **ret, struct fault *fault);
void base_close(struct base *base);
DEFINE_AUTO(base, base_close)

/*
 * Locks NAME.SUFFIX in .workfs/repos, and returns the descriptor. An open base holds BASE_USE_LOCK, shared.
 * The holder of an exclusive lock may unlink the file.
 */
int base_lock(const struct volume *volume, const char *name, const char *suffix, int operation,
	      struct fault *fault);

/* Opens the folder .repos/NAME, whatever it holds. -ENOENT, with the remedy, if there is none. */
int base_open_folder(const struct volume *volume, const char *name, struct fault *fault);

/* Refuses, with the cause and the remedy, a repository anywhere whose format libgit2 can't handle. */
int base_check_format(const char *git_dir_path, struct fault *fault);

/* Refuses, with the cause and the remedy, a base whose config could have trusted git run what a job wrote. */
int base_inspect(const struct base *base, struct fault *fault);

/* The same, before a base is used. If it takes hooks from its tree, trusted git is turned away from those. */
int base_check(const struct base *base, struct fault *fault);

/* The core.hooksPath that its owner set, whatever trusted git uses. malloc'd, or NULL. */
char *base_hooks_path(const struct base *base);

/* A setting of the repository's own config, malloc'd, or NULL. */
char *repo_setting(git_repository *repository, const char *name);

/* Writes into config what a job may know of the base's: its remotes and the like, without credentials. */
int base_copy_config(const struct base *base, git_config *config, struct fault *fault);

/* A sorted array of what in .repos has a valid name. */
int bases_names(const struct volume *volume, json_t **ret, struct fault *fault);

/* Calls visit for each base that opens, and stops at its first error. */
int bases_each(struct volume *volume, int (*visit)(struct base *base, void *data, struct fault *fault),
	       void *data, struct fault *fault);

/*
 * 1 if the context, which may be packed, has a worktree of that base in any state; or 0. It does not open the
 * context, whose in-use lock would make a deletion fail.
 */
int base_is_used_by(struct volume *volume, const char *name, const char *id, struct fault *fault);

/* An array of the ids of the contexts that have a worktree of it, in any state. */
int base_users(struct volume *volume, const char *name, json_t **ret, struct fault *fault);
