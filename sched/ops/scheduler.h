/*
 * One node's scheduler: its active contexts, their jobs, and its mounts.
 *
 * All of it runs on the loop's thread, and hands whatever can block on the volume
 * to workers. An operation that returns a fault has done nothing; otherwise its
 * caller is finished, at once or later.
 */
#pragma once

#include <sys/socket.h>

#include "fs/context/context.h"
#include "sched/cluster/cluster.h"
#include "sched/core/caller.h"
#include "sched/core/policy-watch.h"
#include "sched/core/worker.h"
#include "sched/helpers/trust.h"
#include "sched/ops/gc.h"
#include "sched/peers/inbox.h"
#include "sched/peers/peer-request.h"
#include "sched/policy/policy.h"
#include "sched/sandbox/limiter.h"

struct scheduler_options {
	struct loop *loop;
	const struct config *config;
	struct volume *volume;
	const char *runtime_path; /* which this daemon alone has */
	int runtime_fd;           /* the same, even once that path leads elsewhere; borrowed */
	const char *config_path;
};

/* Others may read these. Workers may read only those above "active contexts". */
struct scheduler {
	struct scheduler_options options;
	struct workers *workers;
	struct git_helper *git;
	struct limiter *limiter;
	struct cluster *cluster;
	struct context_defaults context_defaults;
	char *node;
	char *mount_source; /* marks the mounts of this runtime folder in the mount table */
	char *init_program, *view_program;
	struct inbox inbox;

	void *contexts;            /* a tsearch tree, by context id */
	struct list all_contexts;  /* the same, and the stateless ones */
	struct list idle_contexts; /* longest idle first */
	struct list busy_contexts; /* those with a queued job, longest without a turn first */
	struct list spares;        /* spare.h; oldest first */
	int64_t spare_count;
	struct list mounts;
	struct files *files;
	size_t context_count, idle_context_count, idle_context_limit;
	int64_t running_jobs, queued_jobs;
	int64_t last_busy_us;
	unsigned long next_serial;
	struct gc gc;
	struct peer_requests requests;
	struct policy_watch *policy_watch;
	struct trust trust;
	json_t *listeners; /* as in sched/egress/protocol.h; or NULL */

	bool stopping;
	struct loop_timer stop_timer;
	void (*on_stopped)(void *data);
	void *on_stopped_data;
};

/* Also clears away the mounts and folders that a dead daemon left in the runtime folder. */
int scheduler_new(const struct scheduler_options *options, struct scheduler **ret, struct fault *fault);

/* Only once it has stopped. */
void scheduler_free(struct scheduler *scheduler);

/*
 * Cancels all jobs, with this reason in their receipts, ends all views and releases all leases, then calls
 * back. Send no operation after it.
 */
void scheduler_stop(struct scheduler *scheduler, const char *reason, void (*on_stopped)(void *data),
		    void *data);

/* The policy as its files are now, or the last good one. Borrowed until the next call: see policy_ref. */
struct policy *scheduler_policy(struct scheduler *scheduler);

/* Keeps later jobs from an address that this daemon listens on. */
int scheduler_note_listener(struct scheduler *scheduler, const struct sockaddr *address, struct fault *fault);

/* For how long it has had no job, no mount and no work. */
int64_t scheduler_idle_ms(const struct scheduler *scheduler);

/* Makes an empty folder in the runtime folder, with a name that no other daemon uses. *ret is malloc'd. */
int scheduler_make_folder(struct scheduler *scheduler, char **ret, struct fault *fault);
