#include "sched/policy/policy.h"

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

const struct masks *policy_masks(const struct policy *policy)
{
	static char *nothing[] = { NULL };
	static const struct masks none = { .programs = nothing, .paths = nothing };

	return policy->settings ? &policy->settings->masks : &none;
}
