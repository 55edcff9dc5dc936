#include "fs/history/history.h"

#include <string.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "fs/history/model.h"
#include "fs/history/prune.h"

#define COUNTED_RECORDS_MAX 400000 /* any viewer may ask, and the daemon holds them all */

enum count {
	COUNT_CREATED,
	COUNT_MODIFIED,
	COUNT_DELETED,
	COUNT_RENAMED,
	COUNT_GIT,
	COUNT_NOTHING,
};

static enum count slot_count(const char *context_id, const struct model_slot *slot)
{
	const struct model_file *before = slot->file[TIME_BEFORE], *after = slot->file[TIME_AFTER];
	char path[PATH_MAX];

	if (!model_slot_differs(slot) || model_slot_is_refreshed(slot) ||
	    model_path(slot, TIME_LAST, path) < 0 || !history_covers(context_id, path))
		return COUNT_NOTHING;
	/* An undo sets the times of the folders whose entries it changes. */
	if (before == after && model_is_dir(before) &&
	    before->state[TIME_BEFORE].mode == before->state[TIME_AFTER].mode)
		return COUNT_NOTHING;
	if (history_git_prefix(context_id, path))
		return COUNT_GIT;
	if (after && after != before && after->slot[TIME_BEFORE])
		return COUNT_RENAMED;
	if (after)
		return before ? COUNT_MODIFIED : COUNT_CREATED;
	return before && before->slot[TIME_AFTER] ? COUNT_NOTHING : COUNT_DELETED;
}

static json_t *changes_count(struct history_steps *steps, struct history_step *step, struct fault *fault)
{
	AUTO(model_clear)
	struct model model = { .steps = steps, .records_max = COUNTED_RECORDS_MAX, .only_selected = true };
	int counts[COUNT_NOTHING + 1] = { 0 }, r;

	step->is_selected = true;
	r = model_load(&model, fault);
	step->is_selected = false;
	if (r < 0)
		return NULL;
	LIST_EACH (slot, &model.slots, struct model_slot, link)
		counts[slot_count(steps->context->id, slot)]++;
	return json_pack("{s:i, s:i, s:i, s:i, s:i}", "created", counts[COUNT_CREATED], "modified",
			 counts[COUNT_MODIFIED], "deleted", counts[COUNT_DELETED], "renamed",
			 counts[COUNT_RENAMED], "git", counts[COUNT_GIT]);
}

static json_t *time_json(int64_t time_us)
{
	return time_us ? json_string(clock_format(time_us, (char[CLOCK_TEXT_SIZE]){ 0 })) : json_null();
}

static const char *step_state(const struct history_step *step)
{
	if (step->is_running)
		return "running";
	return step->name.end_us && !(step->name.flags & STEP_IS_INTERRUPTED) ? "finished" : "interrupted";
}

static json_t *step_describe(struct history_steps *steps, struct history_step *step)
{
	const json_t *label = history_step_label(steps, step);
	const char *reason = step->is_running ? "it is still running" : NULL;
	json_t *changes = NULL;
	struct fault fault = { 0 };

	if (history_step_is_lost(step))
		reason = history_step_loss(steps, step);
	else if (!(changes = changes_count(steps, step, &fault)) && fault.code != -E2BIG)
		reason = fault.text;
	else if (step->undone_by)
		reason = "it has been undone";
	return json_pack("{s:s, s:O?, s:O?, s:O?, s:O?, s:o, s:o, s:s, s:o?, s:I, s:b, s:o, s:s?, s:O?}",
			 "id", step->name.id, "kind", json_object_get(label, "kind"), "who",
			 json_object_get(label, "who"), "node", json_object_get(label, "node"), "command",
			 json_object_get(label, "command"), "started_at", time_json(step->name.begin_us),
			 "ended_at", time_json(step->name.end_us), "state", step_state(step), "changes",
			 changes, "kept_bytes", (json_int_t)step->name.size.bytes, "undoable", !reason,
			 "reason", jsonx_string(reason), "undone_by",
			 step->undone_by ? step->undone_by->name.id : NULL, "undoes",
			 json_object_get(label, "undoes"));
}

int history_list(const struct context *context, const char *cursor, size_t limit, json_t **ret,
		 struct fault *fault)
{
	AUTO(history_steps_clear) struct history_steps steps = { 0 };
	AUTO(json_decref) json_t *list = json_array();
	const struct history_step *after;
	size_t end, start;
	bool has_more = false;

	if (history_steps_load(context, &steps, fault) < 0)
		return fault->code;
	/* A cursor that has been pruned had nothing older left. */
	after = cursor ? history_steps_find(&steps, cursor) ?: steps.items : steps.items + steps.count;
	end = start = after - steps.items;
	for (; start > 0 && limit > 0; start--)
		limit -= !(steps.items[start - 1].name.flags & STEP_IS_UNLISTED);
	for (size_t i = 0; i < end; i++) {
		if (steps.items[i].name.flags & STEP_IS_UNLISTED)
			continue;
		has_more |= i < start;
		if (i >= start && json_array_append_new(list, step_describe(&steps, &steps.items[i])) < 0)
			return fault_set(fault, -ENOMEM, "list the history");
	}
	*ret = json_pack("{s:O, s:s?}", "steps", list, "next", has_more ? steps.items[start].name.id : NULL);
	return *ret ? 0 : fault_set(fault, -ENOMEM, "list the history");
}

int history_clear(const struct context *context, json_t **ret, struct fault *fault)
{
	AUTO(history_steps_clear) struct history_steps steps = { 0 };
	struct history_totals before = { 0 }, after = { 0 };
	json_int_t count = 0;
	int r = history_steps_load(context, &steps, fault);

	if (r < 0)
		return r;
	for (size_t i = 0; i < steps.count; i++)
		count += !steps.items[i].is_running && !(steps.items[i].name.flags & STEP_IS_UNLISTED);
	if (faccessat(context->state_fd, STATE_HISTORY, F_OK, 0) == 0)
		r = history_measure(context, &before)
			    ?: history_prune(context, (struct amount){ -1, -1 }, &after);
	if (r == -EBUSY && state_check_settled(context->volume, context->id, context->state_fd, fault) < 0)
		return r;
	if (r < 0)
		return fault_set(fault, r, "clear \"%s/" STATE_HISTORY "\"", context->state_path);
	*ret = json_pack("{s:I, s:I, s:I}", "cleared", count, "freed_bytes",
			 (json_int_t)amount_sub(before.size, after.size).bytes, "running",
			 (json_int_t)after.running);
	return *ret ? 0 : fault_set(fault, -ENOMEM, "clear the history");
}
