#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/jsonx.h"
#include "sched/helpers/view-binds.h"
#include "sched/jobs/job.h"
#include "sched/receipts/prelude-end.h"
#include "worktree/manifest.h"

#define LABEL_COMMAND_MAX 1000

static json_t *job_label(const struct job *job)
{
	const struct receipt *receipt = job->receipt;
	char command[LABEL_COMMAND_MAX], who[sizeof(job->undo.caller.principal.name) + 16];
	const char *text = receipt->is_argv ? receipt->command : prelude_skip(receipt->command);
	size_t size = MIN(receipt->command_size - (text - receipt->command) -
				  (receipt->is_argv && receipt->command_size),
			  sizeof(command));

	if (!shared_view_has_history(job->view.user.view))
		return NULL;
	if (job->checkout)
		size = strlen(text = job->checkout->label);
	memcpy(command, text, size);
	for (char *end; (end = memchr(command, 0, size));)
		*end = ' ';
	snprintf(who, sizeof(who), "%s%s", job->admission.was_pending ? "approved by " : "",
		 job->undo.caller.principal.name);
	return json_pack("{s:s, s:s, s:o, s:o}", "id", job->id, "kind", job->checkout ? "sync" : "job", "who",
			 jsonx_string(who), "command", jsonx_text(command, size));
}

/* NULL without memory. */
static json_t *job_rules(const struct job *job)
{
	const struct job_checkout *checkout = job->checkout;
	AUTO(json_decref) json_t *rules = NULL;

	if (checkout && checkout->aside)
		return json_array();
	rules = policy_file_rules(job->ruling.policy, job->node->volume->path, job->active->id,
				  manifest_former_ids(job->view.manifest));
	if (checkout && json_array_size(checkout->exempt) > 0 &&
	    json_array_append_new(rules, json_pack("{s:o}", "exempt", json_deep_copy(checkout->exempt))) < 0)
		return NULL;
	return TAKE(rules);
}

json_t *job_begin_fields(const struct job *job)
{
	return json_pack("{s:b, s:o, s:o, s:b, s:b, s:I, s:o*}", "alone",
			 active_context_take_alone(job->view.user.view), "watches",
			 manifest_watches(job->view.manifest), "rules", job_rules(job), "special",
			 job->checkout != NULL, "aside", job->checkout && job->checkout->aside,
			 "max_added_bytes", (json_int_t)job->ruling.judgement.max_added_bytes, "step",
			 job_label(job));
}

int job_check_quota(const struct job *job, struct fault *fault)
{
	struct limits limits;

	if (!job->node->config->binds)
		return 0;
	if (quota_store_read_limits(job->active->state.context, &limits, fault) < 0)
		return fault->code;
	return view_binds_check_limits(&limits, job->active->id, fault);
}

void job_note_view(struct job *job)
{
	const struct node *node = job->node;
	struct receipt *receipt = job->receipt;

	free(receipt->view);
	receipt->view = strdup(node->config->binds ? "bind" : "fuse");
	json_decref(receipt->waived);
	receipt->waived = node->config->binds ? view_binds_waived(node->volume->is_local) : json_array();
}
