/* One search, as search.c and search-plan.c share it. */
#pragma once

#include "sched/files/place.h"
#include "sched/files/ripgrep-output.h"
#include "sched/files/search-glob.h"

struct search {
	struct file_op *op;
	const struct file_request *request;
	struct place *place;
	struct search_glob glob;
	struct ripgrep_output output;

	/* ripgrep works in base_fd, which is the place or a folder above it. */
	int base_fd;
	char base_path[PATH_MAX]; /* as a job would see it */
	const char *start;        /* the place, from there */

	json_t *matches, *passed_over;
	json_t *left_out; /* the set of paths that ripgrep said it passed over */
	int64_t deadline_us;
	size_t count, limit;
	char last_path[2 * PATH_MAX]; /* of the last match; for names, of the last file */
	int64_t last_line;
	char message[512]; /* what ripgrep said that was about no path */
	const char *gap;   /* why something went unsearched */
	bool is_cut_off;   /* from the base: the start is ignored, or lies in a folder that is */
	bool is_over, has_walked;
	int error;
};

static inline bool search_has_pattern(const struct search *search)
{
	return search->request->pattern && search->request->pattern[0];
}

static inline bool search_is_in_folder(const struct search *search)
{
	return S_ISDIR(search->place->st.st_mode);
}

/* Sets the base and the start, and appends ripgrep's arguments, with a null for any that found no memory. */
int search_plan(struct search *search, json_t *arguments);
