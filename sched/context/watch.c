#include "sched/context/watch.h"

#include <string.h>

#include "sched/context/active-context.h"

static void watch_on_due(void *data)
{
	struct watch *watch = data;

	list_remove(&watch->link);
	watch->callback(watch);
}

void watch_start(struct watch *watch, struct active_context *active, int64_t wait_ms)
{
	list_append(&active->watches, &watch->link);
	loop_timer_start(&watch->timer, active->node->loop, wait_ms, watch_on_due, watch);
}

void watch_wake(struct watch *watch, struct active_context *active)
{
	if (list_is_empty(&watch->link))
		return;
	list_remove(&watch->link);
	loop_timer_start(&watch->timer, active->node->loop, 0, watch_on_due, watch);
}

static void wake_matching(struct active_context *active, const char *job_id, bool only_readers)
{
	LIST_EACH (watch, &active->watches, struct watch, link) {
		if ((only_readers && !watch->wants_output) || (job_id && strcmp(watch->job_id, job_id) != 0))
			continue;
		watch_wake(watch, active);
	}
}

void watches_wake(struct active_context *active, const char *job_id)
{
	wake_matching(active, job_id, false);
}

void watches_wake_readers(struct active_context *active, const char *job_id)
{
	wake_matching(active, job_id, true);
}
