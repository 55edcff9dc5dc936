/* Operations on whole contexts. */
#pragma once

#include "fs/context/author.h"
#include "fs/context/expiry.h"
#include "fs/context/quota-store.h"
#include "sched/ops/scheduler.h"

/* -1 leaves one as it is. */
struct context_settings {
	struct limits limits;
	int64_t ttl_days;
	bool sets_author;
	char author[AUTHOR_MAX + 1]; /* checked, or "" for none */
};

/* Refuses what this node could not enforce. */
int contexts_check_settings(const struct scheduler *scheduler, const struct context_settings *settings,
			    struct fault *fault);

/* Answers with the description. */
int contexts_change(struct scheduler *scheduler, const char *id, bool create,
		    const struct context_settings *settings, struct caller *caller, struct fault *fault);

int contexts_show(struct scheduler *scheduler, const char *id, struct caller *caller, struct fault *fault);
int contexts_delete(struct scheduler *scheduler, const char *id, struct caller *caller, struct fault *fault);
int contexts_recover(struct scheduler *scheduler, const char *id, struct caller *caller, struct fault *fault);

/* The archive is the caller's output. Answers with "context_id", "bytes" and "warnings". */
int contexts_export(struct scheduler *scheduler, const char *id, struct caller *caller, struct fault *fault);

/* The archive is the caller's input. Answers with the description, and "warnings". */
int contexts_import(struct scheduler *scheduler, const char *id, const struct context_settings *settings,
		    struct caller *caller, struct fault *fault);

/* Makes the context id as a copy of source_id. Answers with the description, and "warnings". */
int contexts_fork(struct scheduler *scheduler, const char *source_id, const char *id,
		  const struct context_settings *settings, struct caller *caller, struct fault *fault);

/* Unpacks the context of the caller's retry, and then runs that. */
int contexts_unpack(struct scheduler *scheduler, struct caller *caller, struct fault *fault);

/* Answers with a page of context_list. The first cursor is NULL, and a limit of -1 is the default. */
int contexts_list(struct scheduler *scheduler, const char *cursor, int64_t limit, struct caller *caller,
		  struct fault *fault);

struct expiry_outcome {
	struct expiry expiry;
	const char *obstacle; /* if any: "in_use", "reserved", "unpublished" or "failed" */
	struct fault fault;   /* which explains it */
	bool is_error;
};

/* Packs or purges the context, if that is due and it is provably free. Calls back once, perhaps at once. */
void contexts_expire(struct scheduler *scheduler, const char *id, bool is_dry_run,
		     void (*on_outcome)(void *data, const struct expiry_outcome *outcome), void *data);
