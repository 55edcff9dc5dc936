#include <string.h>

#include "sched/helpers/view-binds.h"
#include "sched/jobs/job.h"
#include "worktree/manifest.h"

json_t *job_begin_fields(const struct job *job)
{
	json_t *rules = policy_file_rules(job->ruling.policy, job->node->volume->path, job->active->id,
					  manifest_former_ids(job->view.manifest));

	return json_pack("{s:b, s:o, s:o, s:I}", "alone", active_context_take_alone(job->view.user.view),
			 "watches", manifest_watches(job->view.manifest), "rules", rules, "max_added_bytes",
			 (json_int_t)job->ruling.judgement.max_added_bytes);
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
