/*
 * One job, from its submission until its receipt is final. These files share it:
 *
 *     job-admit.c   checks a request, looks up its key, and stores its first receipt
 *     job-approve.c turns a job that awaited approval back into one of these
 *     job-egress.c  gives it a proxy
 *     job-forward.c hands a detached job to the node that holds the lease
 *     job-grants.c  gives it its grants, and ends it when one is revoked
 *     job-judge.c   asks the policy about it
 *     job-limits.c  holds it to its limits, and says in its receipt which it reached
 *     job-network.c says in its receipt which hosts it reached
 *     job-queue.c   decides which job starts next
 *     job-run.c     starts it, watches it and stores how it ended
 *     job-sandbox.c says what its sandbox holds, and what it is to run
 *     job-view.c    tells the view about it
 *
 * A job waits for one thing at a time, which its phase names. While a task has
 * it, the loop leaves its receipt alone.
 */
#pragma once

#include "sched/context/active-context.h"
#include "sched/helpers/proxy-link.h"
#include "sched/jobs/access.h"
#include "sched/jobs/relay.h"

struct job_request {
	const char *context; /* optional for a stateless job */
	const char *key;
	const char *id;      /* from an earlier try, which may have been accepted; optional */
	const char *command; /* as in struct receipt */
	size_t command_size;
	bool is_argv;
	int64_t timeout_ms;      /* 0: the default */
	bool timeout_is_default; /* another node's */
	bool parallel, detach, with_stdin, stateless, stream;

	/* approvals.h; optional. With an id it is for that pending job, and the request has no command. */
	const json_t *approval;
};

enum job_phase {
	PHASE_WAITING,   /* for the lease; it has no stored receipt yet */
	PHASE_ADMITTING, /* task: storing it as submitted */
	PHASE_QUEUED,
	PHASE_PREPARING, /* task: readying the context */
	PHASE_BEGINNING, /* the view is starting, or catching up with the volume */
	PHASE_BUILDING,  /* process 1 is building the sandbox */
	PHASE_RECORDING, /* task: storing it as working, with its nonce */
	PHASE_RUNNING,
	PHASE_DYING,     /* its outcome is decided, but processes remain */
	PHASE_CLOSING,   /* the view is closing what it wrote */
	PHASE_PARTING,   /* its proxy is sending its last events */
	PHASE_FINISHING, /* task: storing the final receipt */
};

struct job {
	struct active_context *active;
	struct list link;
	struct receipt *receipt;
	struct list callers;
	struct relay relay;
	struct loop_timer timer;
	struct lease_wait wait;
	enum job_phase phase;
	char id[JOB_ID_SIZE];
	bool parallel, detach, has_slot;
	bool came_before_want; /* another node's, for the lease */
	bool is_retry;         /* of a request that may have been carried out */
	bool is_parking;       /* it finishes as pending, and nothing can interrupt that */
	bool was_pending;      /* an approval has brought it here */

	/* Shared with its task. */
	struct policy *policy; /* a reference to the one that judged it, and that it runs under */
	struct judgement judgement;
	bool is_judged; /* and nothing has happened since that could change the judgement */
	struct job_access access;
	bool queue_full;
	bool has_own_timeout; /* its caller named one */
	bool starts_at_once;  /* as far as is known, and its caller waits for its end */
	unsigned open_flags, opening;
	struct task task;
	struct receipt *earlier; /* that has the same key */
	json_t *manifest;        /* the records', when it started */
	json_t *touched;      /* the worktrees in which it may have moved a ref, as keys; NULL: not known */
	struct holder holder; /* after -EREMOTE */
	struct fault fault;
	int task_status;

	/* The first cause to end it sets these. */
	char *reason;
	enum job_state outcome; /* JOB_SUBMITTED until then */

	bool may_have_run;
	bool needs_proof; /* that its processes and its view server are gone */
	bool view_retried;
	struct view_link *view; /* from "begin" until "end" */
	struct view_request view_request;
	struct sandbox *sandbox;
	int mounts_fd; /* process 1's mount table, which puts off the unmounting until after the answer */
	struct loop_watch channel_watch, exit_watch;
	struct proxy_link proxy;
	json_t *network; /* for the final receipt */

	json_t *grants; /* the loop's copy of the receipt's, once it is prepared */
	struct loop_timer grants_timer;
	unsigned grants_unread; /* failures in a row to read them again */

	struct spare *spare;      /* that the sandbox came from, unless it was built for this job */
	struct task confirm_task; /* beside the one that stores it as working */
	unsigned recording_tasks;
	bool spare_is_stale;

	struct limit_group *limit_group; /* a spare's, or else from PHASE_RECORDING */
	struct loop_timer limits_timer;
	bool stopped_at_limit, reached_size_cap;
	bool lost_kernel; /* see job_limits_ended_kernel */
};

/* job-admit.c */
int job_submit(struct scheduler *scheduler, const struct job_request *request, struct caller *caller,
	       struct fault *fault);
struct job *job_find(struct active_context *active, const char *id);
void job_add_caller(struct job *job, struct caller *caller);
void job_run_task(struct job *job, enum job_phase phase, void (*work)(struct task *),
		  void (*done)(struct task *));

/* Finishes its callers, with its receipt or else with the fault, and frees it. */
void job_end(struct job *job, const struct fault *fault);

/* Ends a job that is waiting for the lease, later: see job_interrupt. */
void job_withdraw(struct job *job);

/* job-approve.c: for the lane. Makes the pending receipt the job's. 1: job->earlier has this very approval.
 */
int job_claim_pending(struct job *job, struct fault *fault);

/* job-egress.c: appends NAME=value to an array, and sets *ret_bundle if the job needs more CAs. */
int job_egress_prepare(struct scheduler *scheduler, const struct policy *policy,
		       const struct job_access *access, json_t *variables, const char **ret_bundle,
		       struct fault *fault);

/* Once its command is sent. A failure leaves it without a network, and with a note in its receipt. */
void job_egress_open(struct job *job);

/* job-grants.c: the first runs in the task that prepares it, and fills its access; the second after that. */
int job_grants_take(struct job *job, struct fault *fault);
int job_grants_watch(struct job *job, struct fault *fault);

/* Cancels it if it holds this grant, and says whether it does. */
bool job_grants_revoke(struct job *job, const char *id);

/* job-judge.c */
int64_t job_max_timeout_ms(const struct config *config, const struct policy *policy);
int64_t job_default_timeout_ms(const struct config *config, const struct policy *policy);

/* Before a task that judges: makes the policy in force the job's. */
void job_take_policy(struct job *job);

/* For the lane. Leaves the receipt submitted, or makes it rejected or pending, without storing it. */
int job_judge(struct job *job, struct fault *fault);

/* After the task that prepares it. True: it now asks, and leaves the queue to await approval. */
bool job_heed_judgement(struct job *job);

/* job-forward.c: peer-forward.h's "submit", from the side of the asker, who then ends the job, and of the
 * holder.
 */
void job_forward(struct job *job, struct caller *caller);
int job_submit_json(struct scheduler *scheduler, const json_t *json, struct caller *caller,
		    struct fault *fault);

/* job-limits.c: for a worker. */
int job_limits_enclose(const struct scheduler *scheduler, const struct policy *policy,
		       struct limit_group **ret, struct fault *fault);

/* The first and the last run in its task, before its receipt is stored. */
int job_limits_prepare(struct job *job, struct fault *fault);
void job_limits_watch(struct job *job);
/* Whether the memory limit killed gVisor, and process 1 with it. If so, it sets the status of a kill. */
bool job_limits_ended_kernel(struct job *job);
void job_limits_note_view(struct job *job, const json_t *end_reply);
void job_limits_settle(struct job *job);

/* job-network.c: each event of its proxy (sched/egress/protocol.h) passes through here, on the loop. */
void job_note_connection(struct job *job, const json_t *event);
void job_note_network_error(struct job *job, const char *text);

/* job-queue.c */
void queue_enter(struct job *job);
void queue_leave(struct job *job);
bool queue_has_slot_for(const struct job *job);
bool queue_is_full(const struct active_context *active);
int queue_explain_full(const struct scheduler *scheduler, struct fault *fault);

/* Starts what can be started, now that this active context has a newly queued job. */
void queue_offer(struct active_context *active);

/* job-sandbox.c: starts process 1, over the active context's view. What goes into it must be known to
 * spare.c. */
int job_sandbox_start(struct active_context *active, const struct policy *policy,
		      const struct job_access *access, struct limit_group *limit_group, struct sandbox **ret,
		      struct fault *fault);

/* Whether an OCI runtime makes its sandbox. Its limits are then made first, and it gets no spare. */
bool job_has_runtime(const struct job *job);

/* Puts the layers that process 1 reported into the receipt. */
void job_note_layers(struct job *job, unsigned layers);

/* Both once process 1 is ready. The first sets mounts_fd, if it can. */
void job_hold_mounts(struct job *job);
int job_send_command(struct job *job, struct fault *fault);

/* job-view.c: control.h's "begin". */
json_t *job_begin_message(const struct job *job);

/* In the lane. Refuses a context with a quota that this node's views can't enforce. */
int job_check_quota(const struct job *job, struct fault *fault);

/* Puts the kind of its view, and the promises which that gives up, into the receipt. */
void job_note_view(struct job *job);

/* job-run.c */
void job_start(struct job *job);

/* Ends it, unless something else has. Never frees it or finishes a caller from within this call. */
void job_interrupt(struct job *job, enum job_state outcome, const char *reason);
void job_lose_view(struct job *job, bool view_had_started, const struct fault *fault);

/* Ends a job that holds no sandbox and waits for nothing. */
void job_close(struct job *job);
