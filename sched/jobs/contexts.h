/* Operations on whole contexts. See scheduler.h for how callers are answered. */
#pragma once

#include "fs/volume/expiry.h"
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
int contexts_delete(struct scheduler *scheduler, const char *id, struct caller *caller, struct fault *fault);
int contexts_recover(struct scheduler *scheduler, const char *id, struct caller *caller, struct fault *fault);

/* Answers with a page of context_list. The first cursor is NULL, and a limit of -1 is the default. */
int contexts_list(struct scheduler *scheduler, const char *cursor, int64_t limit, struct caller *caller,
		  struct fault *fault);

struct expiry_outcome {
	struct expiry expiry;
	const char *obstacle; /* if any: "in_use", "reserved", "unpublished" or "failed" */
	struct fault fault;   /* which explains it */
	bool is_error;
};

/* contexts_delete, if the context is due and provably free. Calls back once, perhaps before it returns. */
void contexts_expire(struct scheduler *scheduler, const char *id, bool is_dry_run,
		     void (*on_outcome)(void *data, const struct expiry_outcome *outcome), void *data);
