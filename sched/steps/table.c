/*
 * Every step of a job's life, and where each event leads from it. The order is what makes receipts true:
 *
 *   - The command is sent to process 1 only after "working", the nonce and the processes' identity are
 *     durable. So a job that is not working never ran.
 *   - A final state is stored only after the kernel has said that the PID namespace is gone, and the
 *     view that the job's files are closed. Where either is missing, the job is uncertain.
 *
 * A step that runs a task can't be left before that has ended, so no cancel or loss leads out of it.
 */
#include "sched/steps/steps.h"

/* The view and the sandbox each get the job's own timeout to start, within these bounds. */
#define START_WAIT_MIN_MS 10000
#define START_WAIT_MAX_MS 60000
#define CLOSE_WAIT_MS 30000
#define STOP_WAIT_MS 1000
#define RUNTIME_STOP_WAIT_MS 5000 /* gVisor is slow to end processes */
#define KILL_WAIT_MS 5000

static int64_t next_turn_ms(const struct job *job)
{
	(void)job;
	return 0;
}

static int64_t start_ms(const struct job *job)
{
	int64_t wait_ms = job->receipt->timeout_ms;

	if (wait_ms < START_WAIT_MIN_MS)
		return START_WAIT_MIN_MS;
	return wait_ms > START_WAIT_MAX_MS ? START_WAIT_MAX_MS : wait_ms;
}

/* Only the confirming of a spare goes through the view. */
static int64_t confirm_ms(const struct job *job)
{
	return job->sandbox.spare ? start_ms(job) : -1;
}

static int64_t timeout_ms(const struct job *job)
{
	return job->receipt->timeout_ms;
}

static int64_t grace_ms(const struct job *job)
{
	return job_stop_grace_ms(job) + (job_has_runtime(job) ? RUNTIME_STOP_WAIT_MS : STOP_WAIT_MS);
}

static int64_t kill_ms(const struct job *job)
{
	(void)job;
	return KILL_WAIT_MS;
}

static int64_t close_ms(const struct job *job)
{
	return job->machine.outcome == JOB_COMPLETED ? CLOSE_WAIT_MS : KILL_WAIT_MS;
}

/* clang-format off */
const struct step job_steps[STEP_COUNT] = {
	[STEP_NONE] = { "new", .on = { [EVENT_DONE] = STEP_ARRIVE } },

	/* Waits only if this node is about to hand the lease to another. It may decline another node's job. */
	[STEP_ARRIVE] = { "arrive", step_arrive,
		.on = { [EVENT_DONE] = STEP_ADMIT, [EVENT_LEASE_ELSEWHERE] = STEP_AWAIT_LEASE,
			[EVENT_ANSWERED] = STEP_END, [EVENT_CANCEL] = STEP_WITHDRAW } },

	/* Hands it to the holder, or waits for the lease if the holder declines it. */
	[STEP_AWAIT_LEASE] = { "await-lease", step_await_lease, .instead = STEP_WITHDRAW,
		.on = { [EVENT_DONE] = STEP_ADMIT, [EVENT_ANSWERED] = STEP_END, [EVENT_CANCEL] = STEP_WITHDRAW } },

	/* Ends a job that has no receipt. */
	[STEP_WITHDRAW] = { "withdraw", step_withdraw, .deadline_ms = next_turn_ms,
		.on = { [EVENT_DEADLINE] = STEP_END } },

	/* A task: looks up its key, judges it, and stores its first receipt. */
	[STEP_ADMIT] = { "admit", step_admit,
		.on = { [EVENT_DONE] = STEP_QUEUE, [EVENT_LEASE_ELSEWHERE] = STEP_AWAIT_LEASE,
			[EVENT_ANSWERED] = STEP_END } },

	[STEP_QUEUE] = { "queue", step_queue, .instead = STEP_FINISH,
		.on = { [EVENT_DONE] = STEP_PREPARE, [EVENT_CANCEL] = STEP_FINISH } },

	/* A task: judges it again if it had to wait, readies the context, and reads its grants. */
	[STEP_PREPARE] = { "prepare", step_prepare,
		.on = { [EVENT_DONE] = STEP_BEGIN_VIEW, [EVENT_NEEDS_APPROVAL] = STEP_ASK,
			[EVENT_IS_UNDO] = STEP_RECORD_UNDO, [EVENT_UNDO_UNFINISHED] = STEP_AWAIT_UNDO,
			[EVENT_FAILED] = STEP_FINISH } },

	/* A task: stores it as awaiting approval. From then on it is only that receipt. */
	[STEP_ASK] = { "ask", step_ask, .instead = STEP_FINISH,
		.on = { [EVENT_ANSWERED] = STEP_END, [EVENT_FAILED] = STEP_FINISH } },

	/* A task: stores an undo as working. It has no sandbox. */
	[STEP_RECORD_UNDO] = { "record-undo", step_record_undo, .instead = STEP_FINISH,
		.on = { [EVENT_DONE] = STEP_UNDO, [EVENT_FAILED] = STEP_FINISH } },

	/* A file call does the work. It has a watchdog, and so no deadline. */
	[STEP_UNDO] = { "undo", step_undo, .instead = STEP_FINISH, .interrupted = job_cancel_call,
		.on = { [EVENT_DONE] = STEP_FINISH, [EVENT_FAILED] = STEP_ROLL_BACK } },

	/* Takes back whatever an undo that failed has done. It can't be canceled. */
	[STEP_ROLL_BACK] = { "roll-back", step_roll_back,
		.on = { [EVENT_DONE] = STEP_FINISH, [EVENT_FAILED] = STEP_FINISH } },

	/* No job begins on an undo that is half done. It waits for one that runs, and rolls back any other. */
	[STEP_AWAIT_UNDO] = { "await-undo", step_roll_back, .instead = STEP_FINISH, .interrupted = job_cancel_call,
		.on = { [EVENT_DONE] = STEP_BEGIN_VIEW, [EVENT_FAILED] = STEP_FINISH } },

	/* The view starts, or catches up with the volume. */
	[STEP_BEGIN_VIEW] = { "begin-view", step_begin_view, .instead = STEP_FINISH,
		.deadline_ms = start_ms, .awaits_sending = true, .overdue = job_give_up_view,
		.on = { [EVENT_DONE] = STEP_BUILD, [EVENT_FAILED] = STEP_FINISH,
			[EVENT_VIEW_STALE] = STEP_BEGIN_VIEW, [EVENT_VIEW_LOST] = STEP_FINISH } },

	/* Takes a spare, or once it is enclosed has process 1 build a sandbox. */
	[STEP_BUILD] = { "build", step_build, .instead = STEP_END_VIEW,
		.deadline_ms = start_ms, .awaits_sending = true, .overdue = job_give_up_view,
		.on = { [EVENT_SANDBOX_READY] = STEP_RECORD, [EVENT_NO_SPARE] = STEP_ENCLOSE,
			[EVENT_SANDBOX_GONE] = STEP_REAP, [EVENT_FAILED] = STEP_KILL,
			[EVENT_CANCEL] = STEP_KILL, [EVENT_VIEW_LOST] = STEP_KILL } },

	/* A task, for a job without a spare: makes its cgroups, and brings the copy of /etc up to date. */
	[STEP_ENCLOSE] = { "enclose", step_enclose, .instead = STEP_END_VIEW,
		.on = { [EVENT_DONE] = STEP_BUILD, [EVENT_FAILED] = STEP_END_VIEW } },

	/* A task: stores it as working, with its nonce. */
	[STEP_RECORD] = { "record", step_record,
		.deadline_ms = confirm_ms, .awaits_sending = true, .overdue = job_give_up_view,
		.on = { [EVENT_DONE] = STEP_ATTACH_VIEW, [EVENT_NO_SPARE] = STEP_ENCLOSE, [EVENT_FAILED] = STEP_KILL } },

	/* The view must know its processes from other jobs'. It was told during the build, so this seldom waits. */
	[STEP_ATTACH_VIEW] = { "attach-view", step_attach_view, .instead = STEP_KILL,
		.deadline_ms = start_ms, .awaits_sending = true, .overdue = job_give_up_view,
		.on = { [EVENT_DONE] = STEP_RUN, [EVENT_SANDBOX_GONE] = STEP_REAP, [EVENT_FAILED] = STEP_KILL,
			[EVENT_CANCEL] = STEP_KILL, [EVENT_VIEW_LOST] = STEP_KILL } },

	[STEP_RUN] = { "run", step_run, .instead = STEP_KILL,
		.deadline_ms = timeout_ms, .overdue = job_time_out, .interrupted = job_look_and_cut_network,
		.on = { [EVENT_COMMAND_EXITED] = STEP_GRACE, [EVENT_SANDBOX_GONE] = STEP_REAP,
			[EVENT_FAILED] = STEP_KILL, [EVENT_CANCEL] = STEP_STOP, [EVENT_VIEW_LOST] = STEP_KILL } },

	/* Has process 1 end the command. */
	[STEP_STOP] = { "stop", step_stop, .on = { [EVENT_DONE] = STEP_GRACE } },

	/* The outcome is decided, but processes remain. If they won't die, the next three take over in turn. */
	[STEP_GRACE] = { "grace", step_grace, .deadline_ms = grace_ms, .interrupted = job_cut_network,
		.on = { [EVENT_SANDBOX_GONE] = STEP_REAP, [EVENT_FAILED] = STEP_KILL, [EVENT_DEADLINE] = STEP_KILL } },

	/* A process may be inside a request that waits for the stage, as an fsync does. */
	[STEP_KILL] = { "kill", step_kill, .deadline_ms = kill_ms, .awaits_sending = true,
		.on = { [EVENT_SANDBOX_GONE] = STEP_REAP, [EVENT_DONE] = STEP_END_VIEW,
			[EVENT_DEADLINE] = STEP_ABORT_VIEW } },

	/* SIGKILL waits for a request that the view server has read, so the server must fail that, or go. */
	[STEP_ABORT_VIEW] = { "abort-view", step_abort_view, .deadline_ms = kill_ms,
		.on = { [EVENT_SANDBOX_GONE] = STEP_REAP, [EVENT_DEADLINE] = STEP_ABANDON } },

	[STEP_ABANDON] = { "abandon", step_abandon, .on = { [EVENT_DONE] = STEP_END_VIEW } },

	/* Process 1 is gone. Takes its last reports, and its last output. */
	[STEP_REAP] = { "reap", step_reap, .on = { [EVENT_DONE] = STEP_END_VIEW } },

	/* The view closes what the job wrote, and sends what is still in the stage. */
	[STEP_END_VIEW] = { "end-view", step_end_view,
		.deadline_ms = close_ms, .awaits_sending = true, .overdue = job_give_up_view,
		.on = { [EVENT_DONE] = STEP_END_PROXY, [EVENT_VIEW_LOST] = STEP_END_PROXY } },

	/* The proxy sends its last events. It has a deadline of its own. */
	[STEP_END_PROXY] = { "end-proxy", step_end_proxy, .on = { [EVENT_PROXY_GONE] = STEP_FINISH } },

	/* A task: publishes, and stores the final receipt. */
	[STEP_FINISH] = { "finish", step_finish, .on = { [EVENT_DONE] = STEP_END } },

	/* Answers its callers, and frees it. */
	[STEP_END] = { "end", .start = step_end },
};
/* clang-format on */
