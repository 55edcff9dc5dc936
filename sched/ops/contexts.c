#include "sched/ops/contexts.h"

#include <pwd.h>
#include <stdio.h>

#include "sched/context/volume-task.h"
#include "sched/ops/job-query.h"

struct change {
	struct volume_task task;
	bool create;
	struct context_settings settings;
};

struct listing {
	struct volume_task task; /* whose context is the cursor */
	size_t limit;
	char only[CONTEXT_ID_MAX + 1]; /* the one context that the caller may see, or "" */
};

struct recovery {
	struct volume_task task;
	uid_t uid;
	struct principal principal;
};

static struct volume *task_volume(const struct volume_task *task)
{
	return task->node->volume;
}

static int show_work(struct volume_task *task)
{
	return context_describe(task_volume(task), task->context, &task->result, &task->fault);
}

int contexts_show(struct scheduler *scheduler, const char *id, struct caller *caller, struct fault *fault)
{
	return volume_task_start(&scheduler->node, caller, id, show_work, fault);
}

static int list_work(struct volume_task *task)
{
	const struct listing *listing = CONTAINER_OF(task, struct listing, task);

	return context_list(task_volume(task), task->context, listing->only, listing->limit, &task->result,
			    &task->fault);
}

int contexts_list(struct scheduler *scheduler, const char *cursor, int64_t limit, struct caller *caller,
		  struct fault *fault)
{
	struct listing *listing;

	if (cursor && context_check_id(cursor, fault) < 0)
		return fault_say(fault, -EINVAL, "the cursor is not one that a page of contexts gave");
	if (page_check_limit(limit, fault) < 0)
		return fault->code;
	listing = volume_task_new(sizeof(*listing), &scheduler->node, caller, cursor, fault);
	if (!listing)
		return fault->code;
	listing->limit = limit < 0 ? PAGE_LIMIT_MAX : limit;
	snprintf(listing->only, sizeof(listing->only), "%s", caller->principal.context);
	volume_task_send(&listing->task, list_work, NULL);
	return 0;
}

static json_t *settings_keys(const struct context_settings *settings)
{
	json_t *author =
		settings->sets_author ? jsonx_string(settings->author[0] ? settings->author : NULL) : NULL;

	return json_pack("{s:o*, s:o*}", "ttl_days",
			 settings->ttl_days < 0 ? NULL : json_integer(settings->ttl_days), AUTHOR_KEY,
			 author);
}

static int change_apply(struct context *context, const struct context_settings *settings, struct fault *fault)
{
	AUTO(json_decref) json_t *keys = settings_keys(settings);
	struct usage usage;

	if (((!keys || json_object_size(keys) > 0) && context_update(context, keys, fault) < 0) ||
	    quota_store_set_limits(context, &settings->limits, false, fault) < 0 ||
	    quota_store_read(context->volume, context->id, &usage, fault) < 0)
		return fault->code;
	return usage.bytes < 0 ? quota_store_recount(context, fault) : 0;
}

static int change_work(struct volume_task *task)
{
	struct change *change = CONTAINER_OF(task, struct change, task);
	const struct context_defaults *defaults = &task->node->config->context_defaults;
	AUTO(context_close) struct context *context = NULL;
	struct fault *fault = &task->fault;

	if ((change->create && context_create(task_volume(task), task->context, defaults, fault) < 0) ||
	    context_open(task_volume(task), task->context, &context, fault) < 0 ||
	    change_apply(context, &change->settings, fault) < 0)
		return fault->code;
	context_note_use(context, defaults);
	return show_work(task);
}

int contexts_check_settings(const struct scheduler *scheduler, const struct context_settings *settings,
			    struct fault *fault)
{
	if (!scheduler->node.config->binds || (settings->limits.bytes <= 0 && settings->limits.inodes <= 0))
		return 0;
	fault_say(fault, -EINVAL, BIND_SETTING " can't enforce a quota");
	return fault_remedy(fault, "leave it out and limit the volume itself, " BIND_OR_FUSE);
}

int contexts_change(struct scheduler *scheduler, const char *id, bool create,
		    const struct context_settings *settings, struct caller *caller, struct fault *fault)
{
	struct change *change =
		volume_task_new_in_lane(sizeof(*change), &scheduler->contexts, caller, id, fault);

	if (!change)
		return fault->code;
	change->create = create;
	change->settings = *settings;
	volume_task_send(&change->task, change_work, NULL);
	return 0;
}

static int recover_work(struct volume_task *task)
{
	const struct recovery *recovery = CONTAINER_OF(task, struct recovery, task);
	uid_t uid = recovery->uid;
	struct context_state *state = &task->active->state;
	struct passwd entry, *user = NULL;
	char names[2048], decided_by[512];
	json_t *freed;

	getpwuid_r(uid, &entry, names, sizeof(names), &user);
	snprintf(decided_by, sizeof(decided_by), "%s (uid %u) on %s", user ? user->pw_name : "a user", uid,
		 task->node->name);
	if (recovery->principal.name[0])
		snprintf(decided_by, sizeof(decided_by), "%s on %s", recovery->principal.name,
			 task->node->name);
	if (context_state_open(state, 0, &task->fault) < 0 ||
	    context_state_recover(state, decided_by, &freed, &task->fault) < 0)
		return task->fault.code;
	context_note_use(state->context, &task->node->config->context_defaults);
	task->result = json_pack("{s:s, s:o}", "context_id", task->context, "recovered", freed);
	return 0;
}

int contexts_recover(struct scheduler *scheduler, const char *id, struct caller *caller, struct fault *fault)
{
	struct recovery *recovery =
		volume_task_new_in_lane(sizeof(*recovery), &scheduler->contexts, caller, id, fault);

	if (!recovery)
		return fault->code;
	recovery->uid = caller->uid;
	recovery->principal = caller->principal;
	volume_task_need_lease(&recovery->task, 0, false);
	volume_task_send(&recovery->task, recover_work, NULL);
	return 0;
}
