#include "sched/helpers/history-sweep.h"

#include "base/clock.h"
#include "fs/context/expiry.h"
#include "fs/history/prune.h"
#include "sched/helpers/shared-view.h"

#define INTERVAL_US 60000000

static void sweep_work(struct task *task)
{
	struct node *node = CONTAINER_OF(task, struct node, history_sweep.task);
	AUTO(json_decref) json_t *names = NULL;
	struct fault ignored;

	if (expiry_list(node->volume, &names, &ignored) < 0)
		return;
	for (size_t i = 0; i < json_array_size(names) && !node->stopping; i++)
		history_sweep(node->volume, json_string_value(json_array_get(names, i)));
}

static void sweep_done(struct task *task)
{
	struct node *node = CONTAINER_OF(task, struct node, history_sweep.task);
	bool is_wanted = node->history_sweep.is_wanted_again;

	node->history_sweep.is_running = node->history_sweep.is_wanted_again = false;
	node->history_sweep.next_us = clock_steady_us() + INTERVAL_US;
	if (is_wanted) {
		history_sweep_ask(node, true);
	} else if (node->history_sweep.is_awaited) {
		node->history_sweep.is_awaited = false;
		shared_views_post(node, "swept");
	}
}

void history_sweep_ask(struct node *node, bool is_urgent)
{
	node->history_sweep.is_wanted_again |=
		is_urgent && node->history_sweep.is_running && !node->history_sweep.is_awaited;
	node->history_sweep.is_awaited |= is_urgent;
	if (node->history_sweep.is_running || (!is_urgent && clock_steady_us() < node->history_sweep.next_us))
		return;
	node->history_sweep.is_running = true;
	node->history_sweep.task = (struct task){ .work = sweep_work, .done = sweep_done };
	task_submit(node->workers, NULL, &node->history_sweep.task);
}
