/* Stores how the job ended, tells its callers, and frees it. */
#include <assert.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "fs/context/expiry.h"
#include "sched/context/prune.h"
#include "sched/context/publishing.h"
#include "sched/helpers/sandbox-cleanup.h"
#include "sched/jobs/output-buffer.h"
#include "sched/jobs/spare.h"
#include "sched/steps/steps.h"

enum job_event step_end_proxy(struct job *job)
{
	return proxy_link_end(&job->egress.proxy) ? EVENT_NONE : EVENT_PROXY_GONE;
}

/* For the view to notice that its processes are gone. */
#define PROOF_WAIT_MS 500

static int finish_work(struct job *job, struct fault *fault)
{
	struct context_state *state = &job->active->state;
	struct receipt *receipt = job->receipt;
	bool ran_command = job->machine.may_have_run && !job->undo.is_wanted; /* an undo has published */
	struct fault doubt;

	if (job->machine.needs_proof && receipt->identity &&
	    context_state_prove(state, receipt->identity, PROOF_WAIT_MS, &doubt) < 0) {
		fault_wrap(&doubt, "%s, but it could not be ended", receipt->reason ?: "it exited");
		receipt->state = JOB_UNCERTAIN;
		free(receipt->reason);
		receipt->reason = strdup(doubt.text);
	} else {
		json_decref(TAKE(receipt->identity));
	}
	if (job->limits.limit_group)
		job_limits_settle(job);
	if (job->checkout)
		return 0;
	if (ran_command && job->task.run.is_passing && !job_may_have_moved_refs(job)) {
		receipt->published = json_array(); /* what is owed can wait for a later job */
	} else if (ran_command && !state->is_lost) {
		/* The view knows nothing of a worktree that came while the job ran. */
		bool is_known = json_equal(state->manifest, job->view.manifest);
		struct publish_cause cause = {
			.touched = is_known ? job->view.touched : NULL,
			.memory_bytes = json_integer_value(json_object_get(receipt->limits, "memory_bytes")),
			.timeout_ms = receipt->timeout_ms,
		};

		receipt->published = context_state_publish(state, &cause);
	}
	if (state->lease && !state->is_lost)
		context_note_use(state->context, &job->node->config->context_defaults);
	return context_state_save_final(state, &job->receipt, fault);
}

static enum job_event finish_done(struct job *job)
{
	if (job->task.status < 0)
		log_fault(&job->task.fault);
	if (job->task.status == -ENOLINK)
		fence_drop(job->active, &job->task.fault);
	job->active->others_wrote |= job->receipt && publishing_repaired(job->receipt->published);
	return EVENT_DONE;
}

enum job_event step_finish(struct job *job)
{
	struct job_machine *machine = &job->machine;
	struct relay *relay = &job->callers.relay;
	struct receipt *receipt = job->receipt;

	assert(job_is_decided(job) && !job->sandbox.process && !job->view.link);
	receipt->network = TAKE(job->egress.summary);
	receipt->state = machine->outcome;
	free(receipt->reason);
	receipt->reason = TAKE(machine->reason);
	receipt->expires_us = -1;
	if (receipt->ended_us < 0 && !machine->needs_proof)
		receipt->ended_us = clock_wall_us();
	if (!machine->may_have_run) {
		receipt->started_us = -1;
		machine->needs_proof = false;
	} else if (relay->digests_input) {
		receipt->input = input_digest_finish(&relay->digest);
	}
	/* A copy, so that its output can be read while it waits for git. */
	for (int i = 0; i < STREAM_COUNT; i++) {
		if (capture_copy(&relay->streams[i].capture, &receipt->output[i]) < 0)
			capture_take(&relay->streams[i].capture, &receipt->output[i]);
	}
	return job_run_task(job, finish_work, finish_done);
}

static void job_free(struct job *job)
{
	relay_clear(&job->callers.relay);
	auto_receipt_free(&job->receipt);
	auto_receipt_free(&job->admission.earlier);
	json_decref(job->view.manifest);
	json_decref(job->view.touched);
	auto_policy_unref(&job->ruling.policy);
	judgement_clear(&job->ruling.judgement);
	loop_timer_stop(&job->checkpoint.timer);
	loop_timer_stop(&job->grants.timer);
	json_decref(job->grants.held);
	job_access_clear(&job->grants.access);
	free(job->machine.reason);
	free(job);
}

enum job_event step_end(struct job *job)
{
	struct active_context *active = job->active;

	job_answer_callers(job, job->task.status < 0 ? &job->task.fault : NULL);
	sandbox_cleanup_start(job->node, NULL, job->limits.limit_group, job->sandbox.mounts_fd);
	if (job->sandbox.spare)
		spare_free(TAKE(job->sandbox.spare));
	if (job->machine.may_have_run && !job->undo.is_wanted && !job->checkout)
		spare_prepare(job);
	queue_leave(job);
	list_remove(&job->lease.link);
	handover_settle(active);
	watches_wake(active, job->id);
	output_buffer_end(job);
	if (job->admission.is_stored)
		prune_receipts(active);
	job_free(job);
	active_context_release(active);
	return EVENT_NONE;
}
