/* Decides where a job's /var/tmp is, for the plan of its sandbox and for the file tools. */
#pragma once

#include <limits.h>
#include <stdlib.h>

#include "base/path.h"

#define JOB_VAR_TMP "/var/tmp"

static inline bool path_takes_var_tmp(const char *path)
{
	return path_beneath(path, JOB_VAR_TMP) || path_beneath(JOB_VAR_TMP, path);
}

/* Whether it leads into the context, as it does unless a mount needs the name. It may block on the paths. */
static inline bool var_tmp_is_link(const char *volume_path, char *const *sandbox_paths)
{
	char real[PATH_MAX];

	for (char *const *path = sandbox_paths; path && *path; path++)
		if (path_takes_var_tmp(*path) || (realpath(*path, real) && path_takes_var_tmp(real)))
			return false;
	return !path_takes_var_tmp(volume_path);
}
