#include "fs/history/steps.h"

#include <fcntl.h>
#include <string.h>

#include "base/path.h"
#include "fs/history/journal.h"

#define LIST_ATTEMPTS 8

void auto_history_steps_clear(struct history_steps *steps)
{
	for (size_t i = 0; i < steps->count; i++) {
		fd_close(&steps->items[i].fd);
		json_decref(steps->items[i].label);
	}
	free(TAKE(steps->items));
	steps->count = 0;
}

FILE *history_step_open(const struct history_steps *steps, const struct history_step *step)
{
	char path[48];

	if (step->fd < 0)
		return step_open(steps->context, &step->name);
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", step->fd);
	return fopen(path, "re");
}

static json_t *label_read(FILE *file)
{
	AUTO(free) struct record *record = malloc(sizeof(*record));
	AUTO(free) char *text = NULL;

	if (!file || !record || journal_next(file, record) <= 0 || record->head.type != RECORD_LABEL)
		return NULL;
	text = malloc(record->head.data_size + 1);
	if (!text || journal_read(fileno(file), record->data_at, record->head.data_size,
				  &record->head.data_sum, text) < 0)
		return NULL;
	return json_loadb(text, record->head.data_size, JSON_ALLOW_NUL, NULL);
}

const json_t *history_step_label(const struct history_steps *steps, struct history_step *step)
{
	AUTO(fclose) FILE *file = step->label ? NULL : history_step_open(steps, step);

	if (!step->label)
		step->label = label_read(file) ?: json_object();
	return step->label;
}

bool history_step_undoes(const struct history_step *step, const char *id)
{
	const char *target =
		json_string_value(json_object_get(json_object_get(step->label, "undoes"), "step"));

	return target && strcmp(target, id) == 0;
}

/* From the newest down, since an undo that has itself been undone counts for nothing. */
static void undone_mark(struct history_steps *steps)
{
	for (size_t i = steps->count; i-- > 0;) {
		struct history_step *undo = &steps->items[i];
		bool since;

		if (!(undo->name.flags & STEP_IS_UNDO))
			continue;
		since = json_is_true(
			json_object_get(json_object_get(history_step_label(steps, undo), "undoes"), "since"));
		for (size_t k = i; !undo->undone_by && k-- > 0;) {
			struct history_step *step = &steps->items[k];
			bool is_target = history_step_undoes(undo, step->name.id);

			if ((since || is_target) && !step->undone_by)
				step->undone_by = undo;
			if (is_target)
				break;
		}
	}
}

/* -ENOENT: a journal was closed meanwhile. */
static int steps_list(struct history_steps *steps)
{
	AUTO(free) struct step_name *names = NULL;
	size_t count;
	int r = history_store_list(steps->context, &names, &count);

	if (r < 0)
		return r;
	history_store_refresh_files(steps->context);
	steps->items = calloc(count + 1, sizeof(*steps->items));
	for (size_t i = 0; steps->items && i < count; i++) {
		struct history_step step = { .name = names[i], .fd = -1 };

		for (size_t k = steps->count;
		     (names[i].flags & STEP_IS_PRUNED) && k > 0 && !steps->items[k - 1].is_cut_off; k--)
			steps->items[k - 1].is_cut_off = true;
		if (names[i].flags & STEP_IS_PRUNED)
			continue;
		if (!names[i].end_us) {
			step.is_running = step_is_running(steps->context, &names[i]);
			step.fd = open_beneath(steps->context->state_fd, STEP_PATH(&names[i]), O_RDONLY, 0);
			if (step.fd < 0)
				return step.fd;
		}
		steps->items[steps->count++] = step;
	}
	return steps->items ? 0 : -ENOMEM;
}

int history_steps_load(const struct context *context, struct history_steps *steps, struct fault *fault)
{
	int r = -ENOENT;

	steps->context = context;
	for (int attempt = 0; attempt < LIST_ATTEMPTS && (r == -ENOENT || r == -ESTALE); attempt++) {
		auto_history_steps_clear(steps);
		r = steps_list(steps);
	}
	if (r == -EPROTO) {
		fault_say(fault, r, "a newer version of workfs wrote the history of context \"%s\"",
			  context->id);
		return fault_remedy(fault, "upgrade this node");
	}
	if (r < 0)
		return fault_set(fault, r, "list \"%s/" HISTORY_STEPS "\"", context->state_path);
	undone_mark(steps);
	return 0;
}

struct history_step *history_steps_find(const struct history_steps *steps, const char *id)
{
	for (size_t i = steps->count; i-- > 0;) {
		struct history_step *step = &steps->items[i];

		if (step->name.flags & STEP_IS_UNLISTED)
			continue;
		if (id ? strcmp(step->name.id, id) == 0
		       : !step->is_running && !step->undone_by && !(step->name.flags & STEP_IS_UNDO))
			return step;
	}
	return NULL;
}

static int missing_explain(const struct history_steps *steps, const char *id, struct fault *fault)
{
	if (id)
		fault_say(fault, -ENOENT,
			  "context \"%s\" has no step \"%.64s\": it changed nothing, or it has left the "
			  "history",
			  steps->context->id, id);
	else
		fault_say(fault, -ENOENT, "context \"%s\" has no step left that is in effect",
			  steps->context->id);
	return fault_remedy(fault, "list the steps with: workfs history %s", steps->context->id);
}

const char *history_step_loss(const struct history_steps *steps, struct history_step *step)
{
	if (!(step->name.flags & STEP_IS_LOST))
		return STEP_CUT_OFF_REASON;
	return json_string_value(json_object_get(history_step_label(steps, step), "reason"))
		       ?: "its records could not be written";
}

int history_steps_select(struct history_steps *steps, const char *id, bool since, struct history_step **ret,
			 struct fault *fault)
{
	struct history_step *first = history_steps_find(steps, id), *end;

	if (!first)
		return missing_explain(steps, id, fault);
	end = since ? steps->items + steps->count : first + 1;
	for (struct history_step *step = first; step < end; step++) {
		if (history_step_is_lost(step))
			return fault_say(
				fault, -ENODATA, "step %s was not kept whole: %s", step->name.id,
				history_step_loss(steps, history_steps_find(steps, step->name.id) ?: step));
		step->is_selected = true;
	}
	*ret = first;
	return 0;
}

json_t *history_steps_selected(const struct history_steps *steps)
{
	json_t *ids = json_array();

	for (size_t i = 0; i < steps->count; i++)
		if (steps->items[i].is_selected && !(steps->items[i].name.flags & STEP_IS_UNLISTED))
			json_array_append_new(ids, json_string(steps->items[i].name.id));
	return ids;
}
