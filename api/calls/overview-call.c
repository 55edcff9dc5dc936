/* What an agent should know of a context before its first command. */
#include "api/calls/call.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "sched/config/credential.h"
#include "sched/context/volume-task.h"
#include "sched/egress/rules.h"
#include "sched/jobs/grant.h"
#include "sched/jobs/judge.h"
#include "sched/policy/policy.h"
#include "worktree/manifest.h"

struct overview {
	struct volume_task task;
	struct policy *policy; /* NULL for a principal that runs no job */
};

static int granted_read(const struct config *config, const struct context *context, json_t *endpoints,
			struct fault *fault)
{
	AUTO(json_decref) json_t *standing = NULL, *stored = NULL, *grants = json_array();
	const json_t *grant;
	size_t i;

	if (grant_standing(config, context->id, &standing, fault) < 0 ||
	    grants_read(context, &stored, fault) < 0)
		return fault->code;
	json_array_append(grants, standing);
	json_array_extend(grants, stored);
	json_array_foreach (grants, i, grant) {
		AUTO(json_decref) json_t *implied = NULL;

		if (grant_is_revoked(grant))
			continue;
		implied = credentials_endpoints(config->credentials, json_object_get(grant, "credentials"));
		json_array_extend(endpoints, json_object_get(grant, "endpoints"));
		json_array_extend(endpoints, implied);
	}
	return 0;
}

/* The patterns under these keys of the plan, each once. A key may be NULL. */
static json_t *patterns_gather(const json_t *plan, const char *const *keys, size_t count)
{
	AUTO(json_decref) json_t *seen = json_object();
	json_t *patterns = json_array(), *pattern;
	size_t at;

	for (size_t i = 0; i < count; i++) {
		const json_t *list = keys[i] ? json_object_get(plan, keys[i]) : NULL;

		json_array_foreach (list, at, pattern) {
			if (!json_object_get(seen, json_string_value(pattern)) &&
			    json_object_set(seen, json_string_value(pattern), json_true()) == 0)
				json_array_append(patterns, pattern);
		}
	}
	return patterns;
}

static json_t *jobs_describe(const struct config *config, const struct policy *policy, const json_t *granted)
{
	static const char *const closed[] = { "denied", "blocked", "not_fetched" };
	AUTO(json_decref) json_t *plan = net_rules_plan(policy, &config->network, granted);
	bool takes_others = !json_is_true(json_object_get(plan, "declared_only"));
	bool has_web = takes_others && !json_is_true(json_object_get(plan, "web_disabled"));
	const char *const open[] = { "registries",
				     "remotes",
				     "domains",
				     "endpoints",
				     takes_others ? "granted" : NULL,
				     has_web ? "fetched" : NULL };

	return json_pack("{s:f, s:f, s:f, s:b, s:o, s:o}", "timeout_seconds",
			 (double)job_default_timeout_ms(config, policy, false) / 1000, "max_timeout_seconds",
			 (double)job_max_timeout_ms(config, policy, false) / 1000, "max_background_seconds",
			 (double)job_max_timeout_ms(config, policy, true) / 1000, "reaches_public",
			 has_web && config->network.allows_public, "hosts",
			 patterns_gather(plan, open, COUNT_OF(open)), "blocked_hosts",
			 patterns_gather(plan, closed, COUNT_OF(closed)));
}

static int overview_work(struct volume_task *task)
{
	const struct policy *policy = CONTAINER_OF(task, struct overview, task)->policy;
	AUTO(json_decref) json_t *manifest = NULL, *granted = json_array();
	AUTO(context_close) struct context *context = NULL;
	const struct config *config = task->node->config;
	struct volume *volume = task->node->volume;
	AUTO(free) char *path = path_join(volume->path, task->context);

	if (context_open_state(volume, task->context, &context, &task->fault) < 0 ||
	    manifest_peek(volume, task->context, &manifest, &task->fault) < 0 ||
	    (policy && granted_read(config, context, granted, &task->fault) < 0))
		return task->fault.code;
	task->result = json_pack("{s:o, s:b, s:o*}", "path", jsonx_string(path), "has_worktrees",
				 json_object_size(json_object_get(manifest, "worktrees")) > 0, "jobs",
				 policy ? jobs_describe(config, policy, granted) : NULL);
	return 0;
}

static void overview_done(struct volume_task *task)
{
	policy_unref(CONTAINER_OF(task, struct overview, task)->policy);
	volume_task_answer(task);
}

int context_overview_call(const struct call *call, struct fault *fault)
{
	struct node *node = &call->scheduler->node;
	struct overview *overview =
		volume_task_new(sizeof(*overview), node, call->caller, call->params->context, fault);
	struct fault ignored;

	if (!overview)
		return fault->code;
	if (access_check_role(&call->caller->principal, ROLE_AGENT, call->name, &ignored) >= 0)
		overview->policy = policy_ref(node_policy(node));
	volume_task_send(&overview->task, overview_work, overview_done);
	return 0;
}
