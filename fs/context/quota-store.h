/*
 * A context's limits and usage, in its state folder. The limits are durable. The usage is kept by the views
 * that run, through usage-file.h. Safe beside other threads and nodes.
 */
#pragma once

#include "fs/context/usage-scan.h"

/* 0: no limit; -1: not set. */
struct limits {
	int64_t bytes, inodes;
};

/* -1: never counted. */
struct usage {
	struct limits limits;
	int64_t bytes, inodes;
};

/* -1 leaves one as it is. Waits a moment for views that are writing, so that a new limit holds on return. */
int quota_store_set_limits(struct context *context, const struct limits *limits, bool only_if_unset,
			   struct fault *fault);

int quota_store_read_limits(const struct context *context, struct limits *ret, struct fault *fault);

/* The same for a caller that keeps them. *version starts as 0, and saves reading a file that has not changed.
 */
int quota_store_update_limits(const struct context *context, struct limits *limits, uint64_t *version,
			      struct fault *fault);

/* Walks nothing, takes no lock and creates nothing. A context without a quota store has -1 throughout. */
int quota_store_read(struct volume *volume, const char *id, struct usage *ret, struct fault *fault);

/* Walks the context. Beside a view that is in use it can only raise the usage. */
int quota_store_recount(struct context *context, struct fault *fault);

/* Copies the usage to .context.json, if it can. */
void quota_store_tell(struct context *context);

/* Enters a change that did not pass a gate, and tells of it. If that fails, the next scan finds the change.
 */
void quota_store_adjust(struct context *context, struct amount before, struct amount after);
