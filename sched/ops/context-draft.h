/* What an import and a fork share: a new context is drafted out of sight, and appears whole or not at all. */
#pragma once

#include "fs/context/pack.h"
#include "sched/context/volume-task.h"
#include "sched/ops/contexts.h"

/*
 * Fills the pack's tree, and opens it with import_open_draft. *ret has "warnings", and as "context_id" the id
 * that the files had.
 */
typedef int draft_filler(struct volume_task *task, const struct pack *pack, struct context **ret_draft,
			 json_t **ret);

/* From work in the new context's lane. The result is its description, with "warnings". */
int draft_make_context(struct volume_task *task, const struct context_settings *settings, draft_filler *fill);

/* What a draft's files may take under the limits, or where one is -1, the node's. */
struct amount draft_job_limit(const struct config *config, const struct limits *limits);
