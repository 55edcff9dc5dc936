#include "fs/view/young.h"

#include "base/clock.h"

#define FILLING_US 1000000

static atomic_uint epoch = 1;

void young_begin(const struct view *view, struct node *dir)
{
	if (view->volume->is_local || !view->for_jobs || dir->place.route)
		return;
	dir->young_epoch = epoch;
	young_note(dir, 0);
}

int young_note(struct node *dir, int result)
{
	if (result < 0)
		young_end(dir);
	else if (dir->young_epoch)
		dir->young_until_us = clock_steady_us() + FILLING_US;
	return result;
}

bool young_lacks(struct view *view, struct node *dir, const char *name)
{
	struct node *known;

	if (!dir->young_epoch || dir->has_twin || dir->place.route)
		return false;
	known = nodes_find(view->nodes, dir, name);
	if (known) {
		nodes_put(view->nodes, known);
		return false;
	}
	/* The epoch comes after the search, since forgetting a name clears it. */
	return dir->young_epoch == epoch && clock_steady_us() < atomic_exchange(&dir->young_until_us, 0);
}

void young_end(struct node *dir)
{
	dir->young_epoch = 0;
}

void young_end_all(void)
{
	epoch++;
}
