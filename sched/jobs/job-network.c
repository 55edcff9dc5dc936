/* Sums up the proxy's events for the receipt's "network". */
#include "sched/jobs/job.h"

void job_note_connection(struct job *job, const json_t *event)
{
	(void)job;
	(void)event;
}
