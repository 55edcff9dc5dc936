/* The daemon's end of one view server: starts it, talks to it (fs/view/server/control.h), and sees it off. */
#pragma once

#include "base/buffer.h"
#include "sched/core/counters.h"
#include "sched/core/node.h"

struct view_options {
	const char *volume_path; /* that it serves */
	const char *context;
	const char *mount_path; /* NULL: it is for jobs or file tools, and stays out of the host's tree */
	json_t *manifest;       /* of its worktrees */
	uid_t uid;
	gid_t gid;
	bool read_only;
};

struct view_events {
	void (*ready)(void *data);  /* it is mounted; optional */
	void (*routed)(void *data); /* view_link_is_routed has become true; optional */
	/* It failed to start, or died. Requests get no answer. The owner must call view_link_end. */
	void (*lost)(void *data, const struct fault *fault);
	void (*ended)(void *data); /* after view_link_end: the link has been freed */
};

/* Embed it, and keep it until it is answered or the link is lost or ended. */
struct view_request {
	struct list link;
	void (*callback)(void *data, const json_t *reply, const struct fault *fault);
	void *data;
};

struct view_link {
	struct node *node;
	char *mount_path; /* a mount's; or without FUSE, the outline's; or NULL */
	int keeper_fd;    /* if there is no mount_path: see fs/view/server/control.h */
	int root_fd;      /* once it is ready; O_PATH. Whoever uses it off the loop needs a copy. */
	pid_t pid;
	bool is_ready;

	/* Private. */
	bool is_for_jobs, routes_unsent;
	char context[CONTEXT_ID_MAX + 1];
	char *volume_path;
	int pid_fd, socket_fd;
	const struct view_events *events;
	void *data;
	struct loop_watch watch, keeper_watch;
	struct buffer in, out;
	struct list requests;
	struct view_request start_request, routes_request, rules_request;
	json_t *routes; /* the newest */
	json_t *rules;  /* the last that were sent, except with a job */
	struct view_meter meter;
	struct task task;
};

int view_link_start(struct node *node, const struct view_options *options, const struct view_events *events,
		    void *data, struct view_link **ret, struct fault *fault);

/*
 * The same in two steps, so that the program can load while its context is being opened. Between them the
 * server touches no volume, no event comes, and only view_link_has_exited and view_link_end may be called.
 */
int view_link_spawn(struct node *node, const char *mount_path, const struct view_events *events, void *data,
		    struct view_link **ret, struct fault *fault);
void view_link_serve(struct view_link *link, const struct view_options *options);
bool view_link_has_exited(const struct view_link *link);

/* Takes over message. The callback never comes from within this call. */
void view_link_send(struct view_link *link, struct view_request *request, json_t *message,
		    void (*callback)(void *data, const json_t *reply, const struct fault *fault), void *data);

/* Gives the server the routes for these worktrees. If it can't take them, it is lost. */
void view_link_set_manifest(struct view_link *link, const json_t *manifest);

/* Gives a mount's server the policy's file rules, if they have changed. Call it again and again. */
void view_link_follow_policy(struct view_link *link);

/* The mounts that make this view in a sandbox, from view_binds_make. With FUSE, *ret is left alone. */
int view_link_binds(const struct view_link *link, char ***ret, struct fault *fault);

/* Whether the newest routes are in force. */
bool view_link_is_routed(const struct view_link *link);

/* Kills the server, so that processes waiting for it are released. Follow with view_link_end. */
void view_link_abort(struct view_link *link);

/* Stops the server and removes its mount, as a task in lane, so that later tasks there find it gone. */
void view_link_end(struct view_link *link, struct lane *lane);
