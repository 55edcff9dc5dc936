#include <stdio.h>
#include <string.h>

#include "base/path.h"
#include "sched/jobs/approvals.h"
#include "sched/jobs/job.h"
#include "sched/jobs/standing.h"

int64_t job_max_timeout_ms(const struct config *config, const struct policy *policy, bool is_background)
{
	bool config_is_lower = config->has_max_timeout && config->max_timeout_ms < policy->max_time_ms;

	if (is_background)
		return config->max_background_ms;
	return policy->max_time_ms && !config_is_lower ? policy->max_time_ms : config->max_timeout_ms;
}

int64_t job_default_timeout_ms(const struct config *config, const struct policy *policy, bool is_background)
{
	int64_t max_ms = job_max_timeout_ms(config, policy, is_background);

	if (is_background || (policy->max_time_ms && !config->has_default_timeout))
		return max_ms;
	return config->default_timeout_ms < max_ms ? config->default_timeout_ms : max_ms;
}

void job_take_policy(struct job *job)
{
	struct policy *policy = policy_ref(node_policy(job->node));

	job->ruling.is_current &= policy == job->ruling.policy && job->node->config == job->ruling.config;
	job->ruling.config = job->node->config;
	auto_policy_unref(&job->ruling.policy);
	job->ruling.policy = policy;
}

/* The rule and the part are added unless the sentence has them. */
static void judgement_describe(const struct judgement *judgement, char *text, size_t size)
{
	const char *why = judgement->why ? judgement->why : "the policy does not allow it";
	bool adds_rule = judgement->rule && !strstr(why, judgement->rule);
	bool adds_part = judgement->part && !strstr(why, judgement->part);

	snprintf(text, size, "%s%s%s%s%s%s%s", adds_part ? "\"" : "", adds_part ? judgement->part : "",
		 adds_part ? "\": " : "", why, adds_rule ? " (rule " : "", adds_rule ? judgement->rule : "",
		 adds_rule ? ")" : "");
}

static int job_consult_policy(struct job *job, struct fault *fault)
{
	const struct context_state *state = &job->active->state;
	struct judgement *judgement = &job->ruling.judgement;
	struct receipt *receipt = job->receipt;
	AUTO(free) char *workspace = path_join(state->node->volume->path, state->id);
	struct subject subject = {
		.command = receipt->command,
		.command_size = receipt->command_size,
		.is_argv = receipt->is_argv,
		.workspace = workspace,
		.workspace_fd = state->context->fd,
		.reaches_any_host = policy_reaches_any_host(job->ruling.policy,
							    job->ruling.config->network.allows_public),
	};

	judgement_clear(judgement);
	*judgement = (struct judgement){ 0 };
	if (!workspace)
		return fault_set(fault, -ENOMEM, "judge the job");
	if (standing_judge(state->context, job->ruling.policy, &subject, judgement, fault) < 0)
		return fault_wrap(fault, "judge the job");
	json_decref(TAKE(receipt->policy));
	if (judgement->decision != DECISION_ALLOW || judgement->rule)
		receipt->policy = judgement_to_json(judgement);
	if (judgement->decision == DECISION_ASK &&
	    json_object_set_new(receipt->policy, "always", judgement_always_to_json(judgement)) < 0)
		return fault_set(fault, -ENOMEM, "judge the job");
	job->ruling.is_current = true;
	return 0;
}

int job_judge(struct job *job, struct fault *fault)
{
	struct context_state *state = &job->active->state;
	int64_t max_ms =
		job_max_timeout_ms(state->node->config, job->ruling.policy, job->receipt->is_background);
	struct receipt *receipt = job->receipt;
	enum decision decision;
	char cause[2048];
	struct fault why;

	/* Neither runs a command of the caller's. File rules hold for them in the view. */
	if (job->undo.is_wanted || job->checkout)
		return 0;
	if (job_consult_policy(job, fault) < 0)
		return fault->code;
	if (receipt->timeout_ms > max_ms)
		receipt->timeout_ms = max_ms;
	decision = job->ruling.judgement.decision;
	if (decision == DECISION_ALLOW || (decision == DECISION_ASK && receipt->approval))
		return 0;
	judgement_describe(&job->ruling.judgement, cause, sizeof(cause));
	if (decision == DECISION_DENY) {
		receipt_end_unstarted(receipt, JOB_REJECTED, cause);
	} else if (state->own_volume_path) {
		fault_say(&why, -EPERM, "it needs approval, which a stateless job can't wait for: %s", cause);
		fault_remedy(&why, "run it at a terminal, or without --stateless");
		receipt_end_unstarted(receipt, JOB_REJECTED, FAULT_MESSAGE(&why));
	} else {
		if (approval_request(state, receipt, fault) < 0)
			return fault->code;
		receipt->reason = strdup(cause);
	}
	return 0;
}
