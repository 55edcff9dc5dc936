/* Which names an undo concerns. It looks at nothing but the model. */
#include <string.h>

#include "base/jsonx.h"
#include "fs/history/undo-plan.h"

#define OBJECTS "/objects/"

/* If plan->path is where git keeps an object, or a folder of them: how much of it is the repository. Or 0. */
static size_t object_prefix(const struct plan *plan)
{
	size_t size = history_git_prefix(plan->steps.context->id, plan->path);
	const char *at = strstr(plan->path + size, OBJECTS), *rest = at ? at + strlen(OBJECTS) : "";
	bool is_loose = strspn(rest, "0123456789abcdef") == 2 && (!rest[2] || rest[2] == '/') &&
			!rest[strspn(rest, "0123456789abcdef/")];

	if (!is_loose && strncmp(rest, "pack/pack-", strlen("pack/pack-")) != 0)
		return 0;
	if (size && (strstr(plan->path + size, "/refs/") || strstr(plan->path + size, "/logs/")))
		return 0;
	return size ?: (size_t)(at - plan->path);
}

/* Makes keys of the folders above a slot. A bare repository may have any name. */
static void folders_note(struct plan *plan, const struct model_slot *slot, json_t *folders)
{
	if (model_path(slot, TIME_LAST, plan->path) < 0 || object_prefix(plan))
		return;
	for (char *end; (end = strrchr(plan->path, '/'));) {
		*end = 0;
		if (json_object_get(folders, plan->path))
			return;
		json_object_set_nocheck(folders, plan->path, json_true());
	}
}

static bool slot_is_object_in(struct plan *plan, const struct model_slot *slot, const json_t *folders)
{
	size_t size = json_object_size(folders) && model_path(slot, TIME_LAST, plan->path) == 0
			      ? object_prefix(plan)
			      : 0;

	return size && json_object_getn(folders, plan->path, size);
}

static bool slot_is_changed_later(const struct model_slot *slot)
{
	const struct model_file *last = slot->file[TIME_LAST];

	return slot->changed_by &&
	       (model_original(last) != model_original(slot->file[TIME_AFTER]) || (last && last->changed_by));
}

/* What is to come back needs its folders, also those that later steps have removed. */
static void folders_revive(struct model_slot *slot)
{
	for (struct model_file *dir = slot->dir; dir->former && !dir->slot[TIME_LAST] && !dir->target;) {
		struct model_slot *place = dir->slot[TIME_BEFORE];

		if (!place || (place->is_planned && place->file[TIME_BEFORE] != dir)) {
			slot->is_planned = false;
			return;
		}
		place->is_planned = dir->is_changed = true;
		place->has_gap |= slot->is_selected;
		place->file[TIME_BEFORE] = dir;
		place->file[TIME_AFTER] = slot->is_selected ? place->file[TIME_AFTER] : NULL;
		dir->target = place;
		dir = place->dir;
	}
}

/* A ref that comes back may lead to objects that a later "git gc" has removed. Having more does no harm. */
static void objects_revive(struct plan *plan, const json_t *undone)
{
	LIST_EACH (slot, &plan->model.slots, struct model_slot, link) {
		const struct model_file *file = slot->file[TIME_BEFORE];

		if (slot->is_selected || !file || model_is_dir(file) || slot->file[TIME_LAST] ||
		    !slot_is_object_in(plan, slot, undone))
			continue;
		slot->is_planned = true;
		slot->file[TIME_AFTER] = NULL;
	}
}

/* Git makes no second copy of an object, so a later step may rely on one without having touched it. */
static bool slot_has_needed_object(struct plan *plan, const struct model_slot *slot, const json_t *changed)
{
	return slot->file[TIME_AFTER] &&
	       (!slot->file[TIME_BEFORE] || slot->file[TIME_BEFORE] == slot->file[TIME_AFTER]) &&
	       slot_is_object_in(plan, slot, changed);
}

int plan_choose(struct plan *plan)
{
	AUTO(json_decref) json_t *changed = json_object(), *undone = json_object();

	if (!changed || !undone)
		return fault_set(plan->fault, -ENOMEM, "plan the undo");
	LIST_EACH (slot, &plan->model.slots, struct model_slot, link)
		if (slot->is_spared || slot_is_changed_later(slot))
			folders_note(plan, slot, changed);
	LIST_EACH (slot, &plan->model.slots, struct model_slot, link) {
		/* Someone else has put it into a folder that a step made. */
		if (slot->is_selected && slot->dir->is_born && slot->file[TIME_BEFORE]) {
			slot->file[TIME_BEFORE] = NULL;
			slot->has_gap |= !slot->dir->is_unfinished;
		}
		slot->is_planned = model_slot_differs(slot) && !slot->is_spared &&
				   !slot_has_needed_object(plan, slot, changed);
		if (slot->is_planned && model_is_dir(slot->file[TIME_BEFORE]))
			slot->file[TIME_BEFORE]->target = slot;
		else if (slot->is_planned && slot->file[TIME_BEFORE] && !model_slot_is_refreshed(slot))
			folders_note(plan, slot, undone);
	}
	objects_revive(plan, undone);
	PLAN_EACH (slot, plan)
		if (slot->file[TIME_BEFORE])
			folders_revive(slot);
	return 0;
}
