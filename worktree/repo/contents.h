/*
 * Jobs have no network, so a base must hold all that checking out its branches needs: what a partial clone
 * left out, LFS objects, and submodules with theirs. An LFS object or a submodule that can't be had is a
 * warning, since the rest is still of use, and the next fetch tries again.
 */
#pragma once

#include "worktree/repo/source.h"

#define TIPS_MAX 1000
#define SUBMODULE_DEPTH_MAX 8

/* For the base that source fetches into. work_tree is NULL if it is bare. first, or NULL, is its next HEAD.
 */
int contents_bring(const struct source *source, git_repository *base, const char *work_tree,
		   const git_oid *first, struct fault *fault);

/* The same for any repository. tips is a set of commits, and the rest is as in survey.h. */
struct holder {
	const struct source *source;
	git_repository *repository;
	json_t *tips;
	const struct buffer *cone;
	const char *path; /* in the base, after a slash; "" for the base itself */
	int level;
	int *module_count;
	int (*bring)(const struct holder *holder, struct fault *fault); /* for a submodule's own contents */
};

/* Brings one of the modules of the holder's survey to GITDIR/modules/NAME. */
int submodule_bring(const struct holder *parent, const char *name, const json_t *module, struct fault *fault);
