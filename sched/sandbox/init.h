/*
 * Process 1 of a job: it builds the sandbox, starts the command and reports how
 * it ended. It lives for one job, so its parts never free their memory.
 */
#pragma once

#include "sched/sandbox/channel.h"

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

/* The settings point into strings, and change them. */
int init_read_settings(const struct order_strings *strings, struct init_settings *settings,
		       struct fault *fault);

/* Sends SANDBOX_FAILED with the event's fault. Returns the exit status. */
int init_report_failure(struct sandbox_event *event, const char *step);

/*
 * Expects the job's pipes as descriptors 0 to 2, and the channel as 3; or in a bundle, the link of oci.h as
 * 0. Returns the exit status.
 */
int init_main(bool is_in_bundle);
