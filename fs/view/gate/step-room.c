/* Keeps the history within the unused quota, and out of the way on a volume that fills up. */
#include "base/clock.h"
#include "base/guard.h"
#include "fs/view/gate/quota.h"
#include "fs/view/gate/step.h"

/* The volume is asked again once this share of what was free may have been used. */
#define LOOK_SHARE 64
#define RETRY_US 1000000
#define WRITE_MAX (1 << 20)

/* Under the lock. */
static struct amount volume_room, until_look;
static int64_t next_prune_us; /* after one that failed */

static struct amount running_size(void)
{
	struct amount sum = { 0 };

	LIST_EACH (step, &steps.running, struct step, link)
		sum = amount_add(sum, step_size(step));
	return sum;
}

static void volume_look(struct view *view)
{
	struct volume_room found =
		history_volume_room(view->volume->fd, amount_add(steps.totals.size, running_size()), 0);

	volume_room = found.room;
	until_look = (struct amount){ found.free.bytes / LOOK_SHARE + 1, found.free.inodes / LOOK_SHARE + 1 };
	if (found.is_filling && steps.on_filling)
		steps.on_filling(0);
}

static bool prune_to(struct view *view, struct amount room)
{
	size_t count = steps.totals.count;
	int r = history_prune(view->context, room, &steps.totals);

	/* After -EBUSY the undo ends, or is rolled back, and prunes itself. */
	if (r < 0 && r != -EBUSY)
		next_prune_us = clock_steady_us() + RETRY_US;
	return steps.totals.count < count;
}

/* An undo is never given up: it could not be rolled back. */
static bool largest_lose(void)
{
	struct step *largest = NULL;

	LIST_EACH (step, &steps.running, struct step, link)
		if (!step->is_lost && !step_is_undo(step) && step->name.begin_us &&
		    (!largest || step_size(step).bytes > step_size(largest).bytes))
			largest = step;
	if (largest)
		step_lose(largest, -EDQUOT);
	return largest;
}

static bool has_undo(const struct step *ending)
{
	LIST_EACH (step, &steps.running, struct step, link)
		if (step != ending && step_is_undo(step))
			return true;
	return false;
}

void steps_make_room(struct view *view, const struct step *ending)
{
	bool is_ending = ending;
	struct amount room;

	if (is_ending)
		steps_look(view);
	if (has_undo(ending))
		return;
	if (is_ending || !until_look.bytes || !until_look.inodes)
		volume_look(view);
	room = amount_min(volume_room, quota_history_room(view->quota));
	while (!amount_fits(running_size(), is_ending ? volume_room : room) && largest_lose())
		continue;
	if (steps.totals.count > 0 &&
	    (!amount_fits(amount_add(steps.totals.size, running_size()), room) ||
	     (is_ending && history_is_overdue(&steps.totals))) &&
	    clock_steady_us() >= next_prune_us)
		prune_to(view, amount_sub(room, running_size()));
	LIST_EACH (step, &steps.running, struct step, link)
		if (step->name.begin_us && step->name.begin_us < steps.totals.pruned_us &&
		    !step_is_undo(step))
			step_lose(step, -ESTALE);
}

void steps_note_growth(struct view *view, struct amount growth)
{
	GUARD(&steps.lock);

	if (!until_look.bytes)
		steps_look(view);
	until_look = amount_sub(until_look, growth);
	steps_make_room(view, NULL);
}

bool step_could_keep(const struct step *step, int64_t bytes, int64_t freed_bytes)
{
	int64_t need = amount_clamp(step_size(step).bytes + bytes - freed_bytes);

	if (step_is_undo(step))
		return true;
	if (!until_look.bytes || bytes > until_look.bytes)
		volume_look(step->view);
	return need <= amount_min(volume_room, quota_history_room(step->view->quota)).bytes;
}

/* Half of it goes at a time. A write that would fail in any case takes none of it. */
bool steps_give_way_locked(struct view *view, int code, int64_t need_bytes, bool may_lose)
{
	struct amount half;

	if ((code != -ENOSPC && code != -EDQUOT) || steps_look(view) < 0)
		return false;
	if (may_lose && steps.on_filling && steps.on_filling(need_bytes + 1))
		return true;
	if (need_bytes - steps.totals.size.bytes - running_size().bytes >
	    history_volume_room(view->volume->fd, steps.totals.size, 0).free.bytes + WRITE_MAX)
		return false;
	if (steps.totals.count == 0 && may_lose)
		largest_lose();
	half = (struct amount){ steps.totals.size.bytes / 2, steps.totals.size.inodes / 2 };
	return steps.totals.count > 0 && prune_to(view, half);
}

bool steps_give_way(struct view *view, int code, int64_t need_bytes)
{
	if (code != -ENOSPC && code != -EDQUOT)
		return false;

	GUARD(&steps.lock);
	return steps_give_way_locked(view, code, need_bytes, true);
}
