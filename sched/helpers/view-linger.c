#include "sched/helpers/view-linger.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "fs/volume/state.h"

#define LINGER_US 5000000
#define LOOK_MS (VIEW_GIVE_WAY_MS / 2)
#define LINGERING_MAX 64 /* beyond so many, they go as if someone had knocked */

/* It doesn't point to the view, which may end before the volume answers. */
struct knock_look {
	struct task task;
	struct node *node;
	uint64_t stamp;
	char context[CONTEXT_ID_MAX + 1];
};

static void knock_look_work(struct task *task)
{
	struct knock_look *look = CONTAINER_OF(task, struct knock_look, task);

	look->stamp = state_knock_stamp(look->node->volume, look->context);
}

static void knock_look_done(struct task *task)
{
	AUTO(free) struct knock_look *look = CONTAINER_OF(task, struct knock_look, task);

	LIST_EACH (view, &look->node->views, struct shared_view, of_node) {
		if (strcmp(view->key.context, look->context) != 0)
			continue;
		view->knock_stamp = view->knock_stamp ?: look->stamp;
		if (!look->stamp || view->knock_stamp != look->stamp)
			shared_view_give_way(view);
	}
}

static void view_on_linger_tick(void *data)
{
	struct shared_view *view = data;
	int64_t idle_us = clock_steady_us() - view->linger_began_us;
	bool has_had_turn = idle_us >= VIEW_GIVE_WAY_MS * INT64_C(1000);
	struct knock_look *look = NULL;

	if (idle_us >= LINGER_US || (has_had_turn && (!list_is_empty(&view->users) ||
						      shared_views_linger(view->node) > LINGERING_MAX))) {
		shared_view_give_way(view);
		return;
	}
	loop_timer_start(&view->linger_timer, view->node->loop, LOOK_MS, view_on_linger_tick, view);
	if (!list_is_empty(&view->users) || !(look = malloc(sizeof(*look))))
		return;
	*look = (struct knock_look){ .task = { .work = knock_look_work, .done = knock_look_done },
				     .node = view->node };
	snprintf(look->context, sizeof(look->context), "%s", view->key.context);
	task_submit(view->node->workers, NULL, &look->task);
}

void view_linger_start(struct shared_view *view)
{
	view->linger_began_us = clock_steady_us();
	view->knock_stamp = 0;
	loop_timer_start(&view->linger_timer, view->node->loop, LOOK_MS, view_on_linger_tick, view);
}

void shared_views_give_way(struct node *node, const char *context)
{
	LIST_EACH (view, &node->views, struct shared_view, of_node) {
		if (!context || strcmp(view->key.context, context) == 0)
			shared_view_give_way(view);
	}
}

size_t shared_views_linger(const struct node *node)
{
	size_t count = 0;

	LIST_EACH (view, &node->views, struct shared_view, of_node)
		count += list_is_empty(&view->users);
	return count;
}
