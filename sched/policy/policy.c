#include "sched/policy/policy.h"

#include <string.h>

#include "sched/policy/settings.h"
#include "sched/policy/sources-declared.h"

int policy_load(const char *dir, struct policy **ret, struct fault *fault)
{
	AUTO(policy_unref) struct policy *policy = calloc(1, sizeof(*policy));

	if (!policy)
		return fault_set(fault, -ENOMEM, "load the policy");
	policy->references = 1;
	if (dir && (settings_load(dir, &policy->settings, fault) < 0 ||
		    sources_load(dir, &policy->sources, fault) < 0))
		return fault->code;
	if (policy->sources) {
		policy->max_time_ms = policy->sources->max_time_ms;
		policy->max_memory_bytes = policy->sources->max_memory_bytes;
	}
	*ret = TAKE(policy);
	return 0;
}

int policy_check_binds(const struct policy *policy, const char *volume_path, struct fault *fault)
{
	if (!policy->sources || policy->sources->cap_refusal.code == 0)
		return settings_check_binds(policy->settings, volume_path, fault);
	*fault = policy->sources->cap_refusal;
	return fault->code;
}

struct policy *policy_ref(struct policy *policy)
{
	policy->references++;
	return policy;
}

void policy_unref(struct policy *policy)
{
	if (!policy || --policy->references > 0)
		return;
	settings_free(policy->settings);
	sources_free(policy->sources);
	free(policy);
}

json_t *policy_file_rules(const struct policy *policy, const char *volume_path, const char *context,
			  const json_t *former_ids)
{
	return settings_file_rules(policy->settings, volume_path, context, former_ids);
}

static bool is_any_host(const char *domain)
{
	return strcspn(domain, ":") == strspn(domain, "*");
}

bool policy_reaches_any_host(const struct policy *policy, bool allows_public)
{
	const struct sources *sources = policy->sources;
	bool is_declared_only = false;

	if (sources && sources->has_web && !sources->is_web_enabled)
		return false;
	for (size_t i = 0; sources && i < sources->allowed_domains.count; i++) {
		if (is_any_host(sources->allowed_domains.items[i]))
			return true;
	}
	SETTINGS_EACH (rule, policy->settings, SETTING_NETWORK) {
		is_declared_only |= setting_denies_undeclared(rule);
		allows_public |=
			rule->is_claude_style && rule->list == DECISION_ALLOW && is_any_host(rule->pattern);
	}
	return allows_public && !is_declared_only;
}

const struct masks *policy_masks(const struct policy *policy)
{
	static char *nothing[] = { NULL };
	static const struct masks none = { .programs = nothing, .paths = nothing };

	return policy->settings ? &policy->settings->masks : &none;
}
