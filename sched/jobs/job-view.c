#include "sched/jobs/job.h"
#include "worktree/manifest.h"

json_t *job_begin_message(const struct job *job)
{
	struct seat *seat = job->seat;
	bool alone = seat->scheduler->options.config->is_exclusive && !seat->others_wrote &&
		     seat->handover.pins == 0 && seat->handover.writes == 0;
	json_t *rules = policy_file_rules(job->policy, seat->scheduler->options.volume->path, seat->id);

	seat->others_wrote = false;
	return json_pack("{s:s, s:s, s:b, s:o, s:o, s:I}", "op", "begin", "job", job->id, "alone", alone,
			 "watches", manifest_watches(job->manifest), "rules", rules, "max_added_bytes",
			 (json_int_t)job->judgement.max_added_bytes);
}
