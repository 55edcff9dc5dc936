/* What every part of a daemon shares: its settings, its volume, its loop and its helpers. */
#pragma once

#include "fs/context/lease.h"
#include "sched/core/caller.h"
#include "sched/core/look.h"
#include "sched/core/policy-watch.h"
#include "sched/core/stage-dir.h"
#include "sched/core/worker.h"
#include "sched/sandbox/limiter.h"
#include "sched/system/system-copy.h"

struct node {
	/* Whoever starts the daemon sets these, and keeps them. */
	struct loop *loop;
	const struct config *_Atomic config; /* a reload replaces it, and keeps the old one valid */
	struct volume *volume;
	const char *runtime_path; /* which this daemon alone has */
	int runtime_fd;           /* the same, even once that path leads elsewhere */
	const char *config_path;
	bool is_guest; /* it serves one run of another program, and nothing of it may last */

	/* Fixed once it has started. Workers may read these, and those above. */
	char *name;
	char inbox[MAIL_NAME_SIZE]; /* drawn at each start, so it also tells one run from another */
	const struct node_address *_Atomic address; /* once it listens */
	char *mount_source; /* marks this runtime folder's mounts in the mount table */
	char *init_program, *view_program;
	struct workers *workers;
	struct git_helper *git;
	struct limiter *limiter;
	struct system_copy *system;
	struct cluster *cluster;
	struct stage_dir stage;

	/* The loop's. */
	struct workers *config_workers; /* for the config folder. A daemon stops without waiting for these. */
	struct policy_watch *policy_watch;
	struct look policy_look; /* await it to have node_policy show every edit made so far */
	struct loop_timer policy_timer;
	int64_t policy_asked_us, policy_read_us;
	struct list views; /* shared-view.h */
	struct {
		struct task task;
		bool is_running;
		int64_t need_bytes, next_need_bytes, next_us;
	} history_sweep; /* history-sweep.h */
	int64_t last_busy_us;
	unsigned long folder_count;
	atomic_bool stopping; /* workers may read it */
};

/*
 * Sets up all but the cluster, and clears away the folders that a dead daemon left in the runtime
 * folder. Call node_close also after a fault.
 */
int node_open(struct node *node, struct fault *fault);
void node_close(struct node *node);

/* While it has, it can't be closed. */
bool node_has_tasks(const struct node *node);

/*
 * The last good policy, as of the last look at its files. It does not block. For as long as it is called at
 * least once a second, the files are looked at four times a second. Borrowed for this turn: see policy_ref.
 */
struct policy *node_policy(struct node *node);

/* Whether the last look was only a moment ago. */
bool node_policy_is_recent(const struct node *node);

/* Negative if the files are malformed, or don't answer. */
int node_policy_check(const struct node *node, struct fault *fault);

/* Makes an empty folder in the runtime folder, with a name that no other daemon uses. *ret is malloc'd. */
int node_make_folder(struct node *node, char **ret, struct fault *fault);

/*
 * The members that every request to the git helper has. context and name may be NULL. A call about a context
 * reads what jobs wrote, so it gets the limits of the largest job that the node allows.
 */
json_t *git_request_new(const struct node *node, const char *context, const char *name);

/* Gives it a job's limits instead. Git's work is not the job's own, so it gets a minimum of each. */
int git_request_limit(json_t *request, int64_t memory_bytes, int64_t cpu_ms);

/* Gives a call that copies a repository's whole history the time of a background job. */
int git_request_allow_copying(const struct node *node, json_t *request);
