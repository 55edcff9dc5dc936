/* Sums up the proxy's events for the receipt's "network". */
#include "sched/audit/audit.h"
#include "sched/jobs/job.h"

void job_note_connection(struct job *job, const json_t *event)
{
	audit_connection(job->seat->id, job->id, event);
}
