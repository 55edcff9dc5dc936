/* Finds what checking out some commits needs, besides the commits themselves. */
#pragma once

#include "worktree/repo/run.h"

#define SURVEY_TREES_MAX 1000000
#define SURVEY_ENTRIES_MAX 50000000
#define SUBMODULES_MAX 1000 /* of a base, at all levels */

/* Fill in the first three, and zero the rest. */
struct survey {
	struct runner *runner;
	git_repository *repository;
	const struct buffer *cone; /* the folders of a sparse checkout, each with a NUL; NULL: all */

	json_t *missing;  /* a set of the ids of objects that a partial clone lacks */
	json_t *pointers; /* from the hash of each LFS object to its size */
	json_t *lacking;  /* an array of maps from paths to blobs: the pointers whose content it lacks */
	json_t *modules; /* from names to {"path", "url", "commits": a set, "is_of_side_branch"}, as the first
			    tip that has each */
	bool uses_lfs;
};

/* tips is a set of commits. -E2BIG: a limit was reached, and the survey has what was found until then. */
int survey_take(struct survey *survey, json_t *tips, struct fault *fault);
void auto_survey_clear(struct survey *survey);
