/* What a node does for the contexts that it uses: it records the use, and prunes their old receipts. */
#pragma once

#include "sched/context/active-context.h"

/* On a worker: context_note_use for a context that may not be open, or not exist. */
void context_note_use_by_id(const struct node *node, const char *id);

/* Records the use of each context that has a running job, so that a crash doesn't forget a long one. */
void active_contexts_note_use(struct active_contexts *contexts);

/* After a job. Each step is a task of its own in the lane, so the next job waits for one at most. */
void prune_receipts(struct active_context *active);

/* clock_record_update, for as long as the settings keep receipts and packed contexts. It blocks. */
void prune_record_clock(struct volume *volume, const struct config *config);
