#include "sched/helpers/history-sweep.h"

#include <sys/param.h>

#include "base/clock.h"
#include "fs/context/expiry.h"
#include "fs/history/prune.h"
#include "sched/helpers/shared-view.h"

#define INTERVAL_US 60000000

static void sweep_work(struct task *task)
{
	struct node *node = CONTAINER_OF(task, struct node, history_sweep.task);
	AUTO(json_decref) json_t *names = NULL;
	int64_t need_bytes = node->history_sweep.need_bytes, missing;
	struct fault ignored;

	if (expiry_list(node->volume, &names, &ignored) < 0)
		return;
	/* What could never fit is no reason to make way. */
	missing = need_bytes
			  ? need_bytes -
				    history_volume_room(node->volume->fd, (struct amount){ 0 }, 0).free.bytes
			  : 0;
	for (size_t i = 0; i < json_array_size(names) && missing > 0; i++)
		missing -= history_bytes(node->volume, json_string_value(json_array_get(names, i)));
	for (size_t i = 0; i < json_array_size(names) && missing <= 0 && !node->stopping; i++)
		history_sweep(node->volume, json_string_value(json_array_get(names, i)), need_bytes);
}

static void sweep_done(struct task *task)
{
	struct node *node = CONTAINER_OF(task, struct node, history_sweep.task);

	node->history_sweep.is_running = false;
	node->history_sweep.next_us = clock_steady_us() + INTERVAL_US;
	if (node->history_sweep.next_need_bytes > 0)
		history_sweep_ask(node, 0);
	else if (node->history_sweep.need_bytes > 0)
		shared_views_post(node, "swept");
}

void history_sweep_ask(struct node *node, int64_t need_bytes)
{
	need_bytes = node->history_sweep.next_need_bytes =
		MAX(need_bytes, node->history_sweep.next_need_bytes);
	if (node->history_sweep.is_running ||
	    (need_bytes == 0 && clock_steady_us() < node->history_sweep.next_us))
		return;
	node->history_sweep.is_running = true;
	node->history_sweep.need_bytes = need_bytes;
	node->history_sweep.next_need_bytes = 0;
	node->history_sweep.task = (struct task){ .work = sweep_work, .done = sweep_done };
	task_submit(node->workers, NULL, &node->history_sweep.task);
}
