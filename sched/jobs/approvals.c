#include "sched/jobs/approvals.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/log.h"

static const char *approval_text(const json_t *approval, const char *key)
{
	const char *text = json_string_value(json_object_get(approval, key));

	return text ? text : "?";
}

int approval_new(const struct node *node, const struct caller *caller, bool approves, const char *via,
		 json_t **ret, struct fault *fault)
{
	const char *name = caller->principal.name[0] ? caller->principal.name : NULL;
	const char *origin = json_string_value(json_object_get(caller->forwarding.origin, "node"));
	const char *at = json_string_value(json_object_get(caller->forwarding.origin, "at"));
	char now[CLOCK_TEXT_SIZE];
	json_t *approval;

	if (via && strcmp(via, "command") != 0 && strcmp(via, "terminal") != 0 &&
	    strcmp(via, "elicitation") != 0)
		return fault_say(fault, -EINVAL, "via must be \"command\", \"terminal\" or \"elicitation\"");
	if (!via)
		via = caller->principal.token[0] ? "http" : "command";
	approval = json_pack("{s:s, s:o, s:o, s:o, s:s, s:s}", "decision", approves ? "approved" : "rejected",
			     "by", jsonx_string(name), "uid", name ? json_null() : json_integer(caller->uid),
			     "node", jsonx_string(origin ?: node->name), "at",
			     at ?: clock_format(clock_wall_us(), now), "via", via);
	if (!approval)
		return fault_set(fault, -ENOMEM, "record the decision");
	*ret = approval;
	return 0;
}

void approval_sign(json_t *approval)
{
	uid_t uid = (uid_t)json_integer_value(json_object_get(approval, "uid"));
	struct principal decider = { 0 };

	if (json_is_null(json_object_get(approval, "by")))
		json_object_set_new(approval, "by", jsonx_string(principal_name(&decider, uid)));
}

void approval_expire(struct context_state *state, struct receipt *receipt)
{
	struct fault fault;

	if (receipt->state != JOB_INPUT_REQUIRED || clock_wall_us() < receipt->expires_us)
		return;
	receipt_end_unstarted(receipt, JOB_REJECTED, "it expired before anyone approved it");
	receipt->ended_us = receipt->expires_us;
	if (context_state_update(state, receipt, &fault) < 0)
		log_fault(&fault);
}

int approvals_count(struct context_state *state, struct fault *fault)
{
	int64_t cursor = 0;
	int count = 0;

	for (;;) {
		AUTO(receipt_free) struct receipt *receipt = NULL;
		int r = store_next(state->store, STORE_UNSETTLED, &cursor, &receipt, fault);

		if (r <= 0)
			return r < 0 ? r : count;
		approval_expire(state, receipt);
		count += receipt->state == JOB_INPUT_REQUIRED;
	}
}

int approval_request(struct context_state *state, struct receipt *receipt, struct fault *fault)
{
	const struct config *config = state->node->config;
	int count = approvals_count(state, fault);

	if (count < 0)
		return count;
	if (count >= config->max_pending_approvals) {
		fault_say(fault, -EAGAIN,
			  "the job needs approval, but context \"%s\" is at its limit of %" PRId64
			  " that await it",
			  state->id, config->max_pending_approvals);
		return fault_remedy(fault, "approve, reject or cancel some, or raise max_pending_approvals");
	}
	receipt->state = JOB_INPUT_REQUIRED;
	receipt->expires_us = clock_wall_us() + config->approval_timeout_ms * 1000;
	return 0;
}

int approval_check_pending(const struct receipt *receipt, struct fault *fault)
{
	if (receipt->state == JOB_INPUT_REQUIRED)
		return 0;
	if (receipt->approval)
		return fault_say(fault, -EALREADY, "job %s was already %s by %s", receipt->id,
				 approval_text(receipt->approval, "decision"),
				 approval_text(receipt->approval, "by"));
	return fault_say(fault, -EALREADY, "job %s does not await approval: its state is %s%s%s", receipt->id,
			 job_state_name(receipt->state), receipt->reason ? ": " : "",
			 receipt->reason ? receipt->reason : "");
}

int approval_reject(struct context_state *state, struct receipt *receipt, json_t *approval,
		    struct fault *fault)
{
	char reason[320];

	if (receipt->state == JOB_REJECTED)
		return 0;
	if (approval_check_pending(receipt, fault) < 0)
		return fault->code;
	snprintf(reason, sizeof(reason), "%s did not approve it", approval_text(approval, "by"));
	receipt_end_unstarted(receipt, JOB_REJECTED, reason);
	receipt->approval = json_deep_copy(approval);
	receipt->expires_us = -1;
	return context_state_update(state, receipt, fault);
}

int approval_cancel(struct context_state *state, struct receipt *receipt, struct fault *fault)
{
	if (receipt->state != JOB_INPUT_REQUIRED)
		return 0;
	receipt_end_unstarted(receipt, JOB_CANCELED, "canceled while it awaited approval");
	receipt->expires_us = -1;
	return context_state_update(state, receipt, fault);
}
