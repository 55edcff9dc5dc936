/* What repo.add shares with repo.fetch. */
#pragma once

#include "worktree/repo/run.h"

/* Runs a git command that writes the base's own checkout. It has no way to fetch what the base lacks. */
int repo_change_files(struct runner *runner, const char *git_dir, const char *work_tree,
		      const char *const *words, size_t count, struct fault *fault);

/* Returns REPO, with the runner's "warnings" if it has any, and with left_out unless that is NULL. */
int repo_report(const struct runner *runner, const struct base *base, json_t *left_out, json_t **ret,
		struct fault *fault);
