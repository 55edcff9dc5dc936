/* Operations on whole contexts. See scheduler.h for how callers are answered. */
#pragma once

#include "fs/volume/ledger.h"
#include "sched/jobs/scheduler.h"

/* -1 leaves one as it is. */
struct context_settings {
	struct limits limits;
	int64_t ttl_days;
};

/* Answers with the description. */
int contexts_change(struct scheduler *scheduler, const char *id, bool create,
		    const struct context_settings *settings, struct caller *caller, struct fault *fault);

int contexts_show(struct scheduler *scheduler, const char *id, struct caller *caller, struct fault *fault);
int contexts_list(struct scheduler *scheduler, struct caller *caller, struct fault *fault);
int contexts_delete(struct scheduler *scheduler, const char *id, struct caller *caller, struct fault *fault);
int contexts_recover(struct scheduler *scheduler, const char *id, struct caller *caller, struct fault *fault);
