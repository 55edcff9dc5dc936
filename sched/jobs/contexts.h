/* Operations on whole contexts. See scheduler.h for how callers are answered. */
#pragma once

#include "sched/jobs/scheduler.h"

/* Takes over settings, the keys to set in .context.json. Answers with the description. */
int contexts_change(struct scheduler *scheduler, const char *id, bool create, json_t *settings,
		    struct caller *caller, struct fault *fault);

int contexts_show(struct scheduler *scheduler, const char *id, struct caller *caller, struct fault *fault);
int contexts_list(struct scheduler *scheduler, struct caller *caller, struct fault *fault);
int contexts_delete(struct scheduler *scheduler, const char *id, struct caller *caller, struct fault *fault);
int contexts_recover(struct scheduler *scheduler, const char *id, struct caller *caller, struct fault *fault);
