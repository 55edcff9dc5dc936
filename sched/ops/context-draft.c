#include "sched/ops/context-draft.h"

#include "base/clock.h"
#include "base/log.h"
#include "fs/context/former-ids.h"
#include "sched/context/worktree-transfer.h"
#include "sched/ops/context-delete.h"

static int64_t limit_choose(int64_t given, int64_t usual, int64_t archived)
{
	if (given >= 0)
		return given;
	return archived > 0 && (usual == 0 || archived < usual) ? archived : usual;
}

struct amount draft_job_limit(const struct config *config, const struct limits *limits)
{
	return (struct amount){ limit_choose(limits->bytes, config->quota_bytes, 0) ?: AMOUNT_MAX,
				limit_choose(limits->inodes, config->quota_inodes, 0) ?: AMOUNT_MAX };
}

/* Gives the tree its new id, limits and time of use while it is still out of sight. */
static int draft_adapt(const struct config *config, const struct context_settings *given,
		       struct context *draft, const json_t *filled, struct fault *fault)
{
	const struct context_defaults *usual = &config->context_defaults;
	const char *old_id = json_string_value(json_object_get(filled, "context_id"));
	char now[CLOCK_TEXT_SIZE];
	AUTO(json_decref)
	json_t *keys = json_pack("{s:s, s:s, s:o*}", "context_id", draft->id, "last_accessed_at",
				 clock_format(clock_wall_us(), now), "ttl_days",
				 given->ttl_days < 0 ? NULL : json_integer(given->ttl_days));
	struct limits limits;

	/* One that can't be parsed stays as it is, as in any context. */
	if ((context_update(draft, keys, fault) < 0 && fault->code != -EINVAL) ||
	    quota_store_read_limits(draft, &limits, fault) < 0)
		return fault->code;
	limits.bytes = limit_choose(given->limits.bytes, usual->quota_bytes, limits.bytes);
	limits.inodes = limit_choose(given->limits.inodes, usual->quota_inodes, limits.inodes);
	if (quota_store_set_limits(draft, &limits, false, fault) < 0 ||
	    quota_store_recount(draft, fault) < 0 ||
	    former_ids_add(draft, old_id, json_object_get(filled, "warnings"), fault) < 0)
		return fault->code;
	return worktree_transfer_prepare(draft, old_id, fault);
}

static int draft_commit(struct volume_task *task, const struct context_settings *settings, draft_filler *fill,
			json_t **ret)
{
	AUTO(context_close) struct context *draft = NULL;
	AUTO(pack_close) struct pack pack = PACK_CLOSED;
	struct fault *fault = &task->fault;
	int r = import_begin(&pack, task->node->volume, task->context, fault);

	if (r >= 0)
		r = fill(task, &pack, &draft, ret);
	if (r >= 0)
		r = draft_adapt(task->node->config, settings, draft, *ret, fault);
	/* A direct writer may have made the folder meanwhile. A later failure would delete it with ours. */
	if (r >= 0)
		r = import_check_free(pack.volume, pack.id, fault);
	if (r >= 0)
		return unpack_commit(&pack, fault);
	import_abandon(&pack);
	return r;
}

/* Opening the state connects the worktrees. */
int draft_make_context(struct volume_task *task, const struct context_settings *settings, draft_filler *fill)
{
	struct volume *volume = task->node->volume;
	struct context_state *state = &task->active->state;
	AUTO(json_decref) json_t *filled = NULL;
	struct fault *fault = &task->fault, later;
	json_t *warnings;

	context_state_close(state);
	if (draft_commit(task, settings, fill, &filled) < 0)
		return fault->code;
	warnings = json_object_get(filled, "warnings");
	if (context_state_open(state, 0, fault) < 0 && fault->code != -EREMOTE) {
		context_state_close(state);
		fault->remedy[0] = 0;
		if (context_delete(volume, task->context, &later) < 0)
			log_fault(&later);
		delete_traces(task, NULL);
		return fault->code;
	}
	if (context_describe(volume, task->context, &task->result, fault) < 0)
		task->result = json_pack("{s:s}", "context_id", task->context);
	json_array_extend(warnings, json_object_get(state->imported, "warnings"));
	json_object_set_new(task->result, "warnings", json_deep_copy(warnings));
	json_array_clear(warnings);
	return 0;
}
