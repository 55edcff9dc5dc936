/*
 * Process 1 of a job: it builds the sandbox, starts the command and reports how
 * it ended. It lives for one job, so its parts never free their memory.
 */
#pragma once

#include "sched/sandbox/channel.h"

/* The daemon's settings. Lists end with NULL. Paths are absolute, with no empty, "." or ".." part. */
struct init_settings {
	char *view_mount;   /* or NULL */
	int view_socket_fd; /* brings the view, if there is no view_mount */
	char *view_root;    /* a folder of the view, to show in place of it; or NULL */
	char *volume_path, *context_id, *system_copy;
	char *context_path; /* VOLUME/ID */
	char **paths, **bin, **env, **hidden;
	char **binds;       /* as in binds.h */
	char **files;       /* in pairs: a path and its text */
	char *trust_bundle; /* or NULL */
	char **denied_programs, **denied_paths;
	enum tree_use tree_use;
	unsigned cgroup_hierarchies; /* from cgroup_view_enter */
	char *npm_settings;          /* the path of the machine's, from command_set_environment */
	char **denied_starts; /* for each denied path, where the host's links lead its start; or NULL */
};

/* Waits for the daemon's ORDER_BUILD. *ret_view_fd is the socket that follows it, or -1. */
int init_receive_build(struct order *ret, struct order_strings *ret_strings, int *ret_view_fd);

/* The settings point into strings, and change them. */
int init_read_settings(const struct order_strings *strings, int view_socket_fd,
		       struct init_settings *settings, struct fault *fault);

/* Sends SANDBOX_FAILED with the event's fault. Returns the exit status. */
int init_report_failure(struct sandbox_event *event, const char *step);

/*
 * Expects the job's pipes as descriptors 0 to 2, and the channel as 3; or in a bundle, the link of oci.h as
 * 0. Returns the exit status.
 */
int init_main(bool is_in_bundle);
