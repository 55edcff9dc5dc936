/*
 * A context's one view server on this node, and those who use it: jobs, file calls and mounts. It starts with
 * its first user, and ends with its last. For the loop's thread.
 */
#pragma once

#include "fs/context/context.h"
#include "fs/view/common/mount.h"
#include "sched/helpers/view-link.h"

/* Which context it serves. One that was made anew has other inodes, and gets another server. */
struct view_key {
	char context[CONTEXT_ID_MAX + 1];
	uint64_t folder_ino, state_ino;
};

enum view_user_kind {
	VIEW_CONTEXT = 1 << 0, /* the active context, which keeps it warm between jobs */
	VIEW_JOB = 1 << 1,
	VIEW_FILE_CALL = 1 << 2,
	VIEW_MOUNT = 1 << 3,
};

struct view_user;

struct view_user_methods {
	enum view_user_kind kind;
	/* It has been made to leave. may_retry: the view had been working, so a new one may too. */
	void (*lost)(struct view_user *user, const struct fault *cause, bool may_retry);
	/* The rest is optional. First: the server has caught up with the routes, or has answered "open". */
	void (*changed)(struct view_user *user);
	void (*unmounted)(struct view_user *user);
	/* If the server ends as this user leaves: the lane for that, or NULL; and the news that it is gone.
	 */
	struct lane *(*ending)(struct view_user *user);
	void (*ended)(void *user);
};

/* Embed it, with its methods set. */
struct view_user {
	const struct view_user_methods *methods;
	struct shared_view *view; /* while it has joined */
	struct list link;
	struct view_request request; /* for its own use; withdrawn when it leaves */
	int64_t job;                 /* its number in "begin"; a mount sets its own */
};

struct shared_view {
	struct view_link *link;
	struct mount_owner owner; /* of the files in the jobs' view */
	int root_fd; /* of that, once it is ready; O_PATH. Whoever uses it off the loop needs a copy. */
	bool is_opening, is_ready;
	bool was_swept;  /* of the file tools' temporary files */
	bool was_shared; /* with a mount, which makes it slower for jobs; so it is not kept warm for them */
	bool outlives_daemon; /* its last user's leaving doesn't end it */

	/* Private. */
	struct node *node;
	struct view_key key;
	int64_t last_job;
	struct list of_node, users;
	char *volume_path;
	char *shown_at; /* the newest mount that shares it */
	json_t *manifest, *routes, *rules;
	struct view_request open_request;
	struct loop_watch keeper_watch;
	struct loop_timer linger_timer, answer_timer;
	int64_t linger_began_us;
	uint64_t knock_stamp; /* as first seen during the linger, or 0 */
};

/* Asks the volume nothing. */
int view_key_read(const struct context *context, struct view_key *ret, struct fault *fault);

/*
 * Starts the server if need be, and gives it this manifest unless it has a later one. own_volume_path is that
 * of a stateless context, or NULL. If early is not NULL, *early is a server that may be taken to start with.
 */
int shared_view_join(struct node *node, struct view_user *user, const struct view_key *key,
		     const char *own_volume_path, json_t *manifest, struct view_link **early,
		     struct fault *fault);

/* Joins a view that another user has. */
void shared_view_add(struct shared_view *view, struct view_user *user);

/* Joins the server that an earlier daemon left, whose jobs' view shows this owner. */
int shared_view_resume(struct node *node, struct view_user *user, const struct view_key *key,
		       int64_t socket_number, struct mount_owner owner, struct fault *fault);

/* Does nothing to a user that has not joined. */
void shared_view_leave(struct view_user *user);

/* Starts the jobs' view, unless that runs. If that fails, all users but the mounts are lost. */
void shared_view_open(struct shared_view *view);

void shared_view_set_manifest(struct shared_view *view, json_t *manifest);

/* A mount at path shares the jobs' view. With NULL, it only gets the policy's rules if they have changed. */
void shared_view_show(struct shared_view *view, const char *path);

/* control.h's "begin", "attach" or "end" for this user. Takes over fields. */
void shared_view_ask(struct view_user *user, const char *op, json_t *fields, view_reply_fn *callback,
		     void *data);

/* For a job or a file call that hangs. It is lost, but the server is killed only if nobody else is using it.
 */
void shared_view_give_up(struct view_user *user, const struct fault *cause);

/* The same for all jobs, and the active context with them. */
void shared_view_fence(struct shared_view *view, const struct fault *cause);

/* Every user is lost. */
void shared_view_kill(struct shared_view *view, const struct fault *cause);

/* The first user of these kinds, or NULL. */
struct view_user *shared_view_user(const struct shared_view *view, int kinds);

/* The mounts that make this view in a sandbox, from view_binds_make. With FUSE, *ret is left alone. */
int shared_view_binds(const struct shared_view *view, char ***ret, struct fault *fault);

/* Sends a request without members to each view's server. */
void shared_views_post(struct node *node, const char *op);

/* Whether its changes are to be recorded. */
bool shared_view_has_history(const struct shared_view *view);

bool shared_views_have(const struct node *node, const char *context);

/* Stops it from lingering, which ends it unless it has users. */
void shared_view_give_way(struct shared_view *view);
