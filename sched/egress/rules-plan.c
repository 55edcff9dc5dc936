/* Turns the policy into lists of patterns. rules.c reads them by the same keys. */
#include <stdio.h>
#include <string.h>

#include "sched/config/config.h"
#include "sched/egress/rules.h"
#include "sched/policy/settings.h"
#include "sched/policy/sources-declared.h"

static bool append(json_t *plan, const char *key, const char *text)
{
	if (!json_object_get(plan, key) && json_object_set_new(plan, key, json_array()) < 0)
		return false;
	return json_array_append_new(json_object_get(plan, key), json_string(text)) == 0;
}

static bool append_names(json_t *plan, const char *key, const struct names *names)
{
	for (size_t i = 0; i < names->count; i++)
		if (!append(plan, key, names->items[i]))
			return false;
	return true;
}

/* An address that is not HTTP's, such as ssh's or a folder's, opens nothing. */
static bool append_url(json_t *plan, const char *key, const char *url, bool has_path)
{
	char text[3 * REMOTE_SIZE_MAX + 512];
	struct endpoint endpoint;
	struct remote remote;
	struct fault ignored;

	if (remote_parse_pattern(url, &remote) != REMOTE_NETWORK)
		return true;
	snprintf(text, sizeof(text), "%s://%s:%d", remote.scheme, remote.host, remote.port);
	if (endpoint_parse(text, &endpoint, &ignored) < 0)
		return true;
	/* Written anew, so that a user and password stay out of the plan. */
	if (!remote.has_port)
		*strrchr(text, ':') = 0;
	if (has_path)
		endpoint_encode_path(remote.path, text + strlen(text), sizeof(text) - strlen(text));
	return append(plan, key, text);
}

static bool append_remote(json_t *plan, const char *entry)
{
	const char *pattern = sources_remote_pattern(entry);
	char secure[ENDPOINT_SIZE_MAX + 1], plain[ENDPOINT_SIZE_MAX + 1];
	int limit_size = (int)(pattern - entry);

	if (strcmp(pattern, "*") != 0)
		return limit_size ? append(plan, "remotes", entry) : append_url(plan, "remotes", entry, true);
	snprintf(secure, sizeof(secure), "%.*shttps://*:*/*", limit_size, entry);
	snprintf(plain, sizeof(plain), "%.*shttp://*:*/*", limit_size, entry);
	return append(plan, "remotes", secure) && append(plan, "remotes", plain);
}

static bool append_sources(json_t *plan, const struct sources *sources)
{
	bool ok = append_names(plan, "blocked", &sources->blocked_domains);

	if (sources->is_web_enabled)
		ok = ok && append_names(plan, "domains", &sources->allowed_domains) &&
		     append_names(plan, "endpoints", &sources->allowed_endpoints);
	for (size_t i = 0; i < sources->manager_count; i++) {
		const struct manager *manager = &sources->managers[i];

		for (size_t j = 0; manager->is_enabled && j < manager->registry_count; j++)
			ok = ok && append_url(plan, "registries", manager->registries[j].url, false);
	}
	for (size_t i = 0; sources->is_git_enabled && i < sources->allowed_remotes.count; i++)
		ok = ok && append_remote(plan, sources->allowed_remotes.items[i]);
	return ok;
}

json_t *net_rules_plan(const struct policy *policy, const struct network_config *network,
		       const json_t *granted)
{
	const struct sources *sources = policy->sources;
	bool is_web_disabled = sources && sources->has_web && !sources->is_web_enabled;
	AUTO(json_decref)
	json_t *plan =
		json_pack("{sbsb}", "allow_public", network->allows_public, "web_disabled", is_web_disabled);
	bool ok = plan && (!sources || append_sources(plan, sources));

	SETTINGS_EACH (rule, policy->settings, SETTING_NETWORK) {
		if (rule->is_claude_style)
			ok = ok && append(plan, rule->list == DECISION_ALLOW ? "fetched" : "not_fetched",
					  rule->pattern);
		else if (setting_denies_undeclared(rule))
			ok = ok && json_object_set_new(plan, "declared_only", json_true()) == 0;
		else if (rule->list == DECISION_DENY)
			ok = ok && append(plan, "denied", rule->pattern);
	}
	for (size_t i = 0; i < json_array_size(granted); i++)
		ok = ok && append(plan, "granted", json_string_value(json_array_get(granted, i)));
	return ok ? TAKE(plan) : NULL;
}
