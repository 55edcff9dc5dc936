/* A context's steps at one moment: which of them are in effect, and which ones a request means. */
#pragma once

#include "fs/history/store.h"

struct history_step {
	struct step_name name;
	int fd; /* of a journal that is not closed, whose name will change; or -1 */
	bool is_running, is_selected;
	bool is_cut_off;                      /* later steps were pruned while it ran */
	const struct history_step *undone_by; /* an undo that is in effect, or NULL */
	struct amount restored;               /* of its kept files, by the present undo */
	json_t *label;                        /* NULL until it is read */
};

/* Starts zeroed. */
struct history_steps {
	const struct context *context;
	struct history_step *items; /* by when they began */
	size_t count;
};

int history_steps_load(const struct context *context, struct history_steps *steps, struct fault *fault);
void auto_history_steps_clear(struct history_steps *steps);

/* At the journal's start. Sets errno on failure. */
FILE *history_step_open(const struct history_steps *steps, const struct history_step *step);

/* An empty object if it can't be read. */
const json_t *history_step_label(const struct history_steps *steps, struct history_step *step);

static inline bool history_step_is_lost(const struct history_step *step)
{
	return (step->name.flags & STEP_IS_LOST) || step->is_cut_off;
}

/* Why one is. */
const char *history_step_loss(const struct history_steps *steps, struct history_step *step);

/* NULL if there is none that people see. For no id, see the next. */
struct history_step *history_steps_find(const struct history_steps *steps, const char *id);

/*
 * Selects a step, or for NULL the newest that has ended, is in effect and is no undo; with since, all later
 * ones too. -ENOENT: there is none. -ENODATA: one of them was not kept whole.
 */
int history_steps_select(struct history_steps *steps, const char *id, bool since, struct history_step **ret,
			 struct fault *fault);

/* Whether the step is an undo of the one with this id. */
bool history_step_undoes(const struct history_step *step, const char *id);

/* The ids of the selected steps that people see. */
json_t *history_steps_selected(const struct history_steps *steps);

/* Its journal has every record, and says how the step left each file. */
static inline bool history_step_is_whole(const struct history_step *step)
{
	return step->name.end_us && !(step->name.flags & (STEP_IS_LOST | STEP_IS_INTERRUPTED));
}
