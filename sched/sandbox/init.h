/*
 * Process 1 of a job: it builds the sandbox, starts the command and reports how
 * it ended. It lives for one job, so its parts never free their memory.
 */
#pragma once

/* The daemon's settings. Lists end with NULL. Paths are absolute, with no empty, "." or ".." part. */
struct init_settings {
	char *view_mount, *volume_path, *context_id;
	char *context_path; /* VOLUME/ID */
	char **paths, **bin, **env, **hidden;
	char **binds;       /* as in binds.h */
	char **files;       /* in pairs: a path and its text */
	char *trust_bundle; /* or NULL */
	char **denied_programs, **denied_paths;
	char **denied_starts; /* for each denied path, where the host's links lead its start; or NULL */
};

/* Expects the job's pipes as descriptors 0 to 2, and the channel as 3. Returns the exit status. */
int init_main(void);
