/* The job's turn has come: what must be so on the volume before it starts. */

#include "base/clock.h"
#include "fs/volume/state.h"
#include "sched/config/credential.h"
#include "sched/context/shields.h"
#include "sched/context/trusted-commits.h"
#include "sched/steps/steps.h"

#define CHECK_HOLDS_US 100000

/* One that comes straight from its admission was checked there, which takes four requests on network storage.
 */
static int job_check_context(const struct job *job, struct fault *fault)
{
	if (job->ruling.is_current && clock_steady_us() - job->admission.checked_us < CHECK_HOLDS_US)
		return 0;
	return context_state_check_current(&job->active->state, fault);
}

static int prepare_work(struct job *job, struct fault *fault)
{
	struct context_state *state = &job->active->state;

	job->view.manifest = json_deep_copy(state->manifest);
	if (job_check_context(job, fault) < 0)
		return fault->code;
	if (!job->view.manifest)
		return fault_set(fault, -ENOMEM, "list the context's worktrees");
	if (context_state_check_free(state, fault) < 0 ||
	    (!job->ruling.is_current && job_judge(job, fault) < 0))
		return fault->code;
	if (job->receipt->state != JOB_SUBMITTED)
		return 0;
	principal_name(&job->undo.caller.principal, job->undo.caller.uid);
	/* So that an undo finds a person's commit in its way, and doesn't take their HEAD off it. */
	if (job->undo.is_wanted) {
		trusted_commits_take_in(state);
		return 0;
	}
	job->undo.finds_unfinished = state_has_unfinished(state->context->state_fd, job->node->config->binds);
	if (context_prepare(state->context, &job->node->config->context_defaults, fault) < 0)
		return fault->code;
	if (job->checkout) {
		job->grants.access.hidden = credentials_hidden_paths(job->ruling.config->credentials);
		return 0;
	}
	if (job_check_quota(job, fault) < 0)
		return fault->code;
	trusted_commits_take_in(state);
	job->view.follows_helper = shields_follow(state, job->ruling.policy);
	return job_grants_take(job, fault);
}

static enum job_event prepare_done(struct job *job)
{
	if (job->receipt->state == JOB_INPUT_REQUIRED)
		return EVENT_NEEDS_APPROVAL;
	if (job->receipt->state == JOB_REJECTED)
		job_decide(job, JOB_REJECTED, job->receipt->reason);
	job->active->others_wrote |= job->view.follows_helper;
	if (job->view.manifest)
		active_context_set_manifest(job->active, job->view.manifest);
	if (job->task.status < 0 || job_grants_watch(job, &job->task.fault) < 0)
		return job_fail(job, &job->task.fault);
	if (job->undo.is_wanted)
		return EVENT_IS_UNDO;
	return job->undo.finds_unfinished ? EVENT_UNDO_UNFINISHED : EVENT_DONE;
}

enum job_event step_prepare(struct job *job)
{
	job_take_policy(job);
	return job_run_task(job, prepare_work, prepare_done);
}
