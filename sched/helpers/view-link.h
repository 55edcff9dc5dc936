/*
 * The daemon's end of one view server's process: starts it or takes it up, talks to it
 * (fs/view/server/control.h), and sees it off. shared-view.h says who uses it.
 */
#pragma once

#include "base/buffer.h"
#include "sched/core/counters.h"
#include "sched/core/node.h"

struct view_events {
	void (*settled)(void *data); /* view_link_is_settled has become true */
	void (*unmounted)(void *data, int64_t mount);
	/* It failed to start, or died. Requests get no answer. The owner must call view_link_end. */
	void (*lost)(void *data, const struct fault *fault);
};

typedef void view_reply_fn(void *data, const json_t *reply, const struct fault *fault);

/* Embed it. Taking it off its list withdraws the callback. */
struct view_request {
	struct list link;
	int64_t id;
	view_reply_fn *callback;
	void *data;
};

struct view_link {
	struct node *node;
	char *outline_path; /* without FUSE: see fs/view/server/bind.h */
	int keeper_fd;      /* otherwise; in a server that was taken up, only once that is answered */
	char *stage_name;   /* of its folder in the node's stage, if the owner has given it one */
	pid_t pid;
	int64_t socket_number;            /* once it may linger */
	const struct view_events *events; /* the owner sets both before the first request */
	void *data;

	/* Private. */
	int pid_fd, socket_fd, descriptors_fd;
	struct loop_watch watch;
	struct buffer in, out;
	struct list requests;
	int64_t last_id;
	unsigned unanswered_posts;
	struct view_request resume_request;
	struct view_meter meter;
	struct task task;
	void (*ended)(void *data);
};

/* Until its first request the server touches no volume, so it can load while its context is being opened. */
int view_link_spawn(struct node *node, struct view_link **ret, struct fault *fault);

/* Takes up the server that an earlier daemon left with this socket number. */
int view_link_resume(struct node *node, int64_t socket_number, struct view_link **ret, struct fault *fault);

/* Lets it outlive this daemon while it has mounts. Returns its socket number, which the first call sets. */
int64_t view_link_linger(struct view_link *link, int64_t socket_number, struct fault *fault);

/* Takes over message. A copy of fd goes with it, unless that is negative. No callback comes from within. */
void view_link_send(struct view_link *link, struct view_request *request, json_t *message, int fd,
		    view_reply_fn *callback, void *data);

/* The same for a request whose fault would lose the server. That a mount has ended is no such fault. */
void view_link_post(struct view_link *link, json_t *message, int fd);

/* Whether all that was posted is in force. */
bool view_link_is_settled(const struct view_link *link);

bool view_link_has_exited(const struct view_link *link);

/* Rises while the server sends from its stage. link may be NULL. */
uint64_t view_link_sending_progress(const struct view_link *link);

/* Whether it has, or had when it died, something that the volume lacks. link may be NULL. */
bool view_link_has_backlog(const struct view_link *link);

/* -EIO if the answer to "end" says that something could not be sent. The fault names the first paths. */
int view_reply_check_sent(const json_t *reply, struct fault *fault);

/* Kills the server, so that processes waiting for it are released. Follow with view_link_end. */
void view_link_abort(struct view_link *link);

/* Stops the server as a task in lane, so that later tasks there find it gone. Then frees it, and calls ended,
 * if there is one. */
void view_link_end(struct view_link *link, struct lane *lane, void (*ended)(void *data), void *data);

/* Instead: hangs up, frees it, and leaves the server to the next daemon. */
void view_link_leave_running(struct view_link *link);
