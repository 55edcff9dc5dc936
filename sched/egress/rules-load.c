#include <string.h>

#include "sched/egress/rules-private.h"
#include "sched/net/git-request.h"

const struct rule_kind rule_kinds[KIND_COUNT] = {
	[KIND_DENIED] = { "denied", "network(outbound:", ")" },
	[KIND_NOT_FETCHED] = { "not_fetched", "WebFetch(domain:", ")" },
	[KIND_BLOCKED] = { "blocked", "web_access.blocked_domains: ", "" },
	[KIND_DOMAIN] = { "domains", "web_access.allowed_domains: ", "" },
	[KIND_FETCHED] = { "fetched", "WebFetch(domain:", ")" },
	[KIND_ENDPOINT] = { "endpoints", "web_access.allowed_endpoints: ", "" },
	[KIND_REGISTRY] = { "registries", "package_managers.registries: ", "" },
	[KIND_REMOTE] = { "remotes", "git.allowed_remotes: ", "" },
	[KIND_GRANTED] = { "granted", "grant: ", "" },
	[KIND_WITHDRAWN] = { "withdrawn", "withdrawn: ", "" },
};

/* As an endpoint, a remote is its origin. A path there would mean something else. */
static int parse_remote(struct rule *rule, struct fault *fault)
{
	const char *scheme = strstr(rule->text, "://");
	const char *path = strchrnul(scheme ? scheme + 3 : rule->text, '/');
	AUTO(free) char *origin = strndup(rule->text, (size_t)(path - rule->text));
	char decoded[ENDPOINT_TARGET_SIZE_MAX + 1];

	if (!endpoint_decode_path(path, decoded))
		decoded[0] = 0;
	git_path_trim(decoded);
	rule->repositories = strdup(decoded);
	if (!origin || !rule->repositories)
		return fault_set(fault, -ENOMEM, "keep a remote");
	return endpoint_parse(origin, &rule->endpoint, fault);
}

static int rule_parse(struct rule *rule, const char *text, struct fault *fault)
{
	if (!text)
		return fault_say(fault, -EINVAL, "\"%s\" must hold strings", rule_kinds[rule->kind].key);
	rule->text = strdup(text);
	if (!rule->text)
		return fault_set(fault, -ENOMEM, "keep a rule");
	if (rule->kind == KIND_WITHDRAWN)
		text += strcspn(text, " ");
	if (rule->kind == KIND_REMOTE && !strchr(text, ' '))
		return parse_remote(rule, fault);
	if (rule->kind > KIND_FETCHED)
		return endpoint_parse(text, &rule->endpoint, fault);
	return endpoint_parse_domain(text, rule->kind > KIND_BLOCKED ? ENDPOINT_WEB_PORTS : ENDPOINT_ANY_PORT,
				     &rule->endpoint, fault);
}

int net_rules_load(const json_t *plan, struct net_rules **ret, struct fault *fault)
{
	AUTO(net_rules_free) struct net_rules *rules = calloc(1, sizeof(*rules));
	size_t count = 0;

	for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
		const json_t *list = json_object_get(plan, rule_kinds[kind].key);

		if (!json_is_object(plan) || (list && !json_is_array(list)))
			return fault_say(fault, -EINVAL, "the network rules must be an object of arrays");
		count += json_array_size(list);
	}
	if (!rules || !(rules->items = calloc(count + 1, sizeof(struct rule))))
		return fault_set(fault, -ENOMEM, "load the network rules");
	for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
		const json_t *list = json_object_get(plan, rule_kinds[kind].key);

		for (size_t i = 0; i < json_array_size(list); i++) {
			struct rule *rule = &rules->items[rules->count++];

			rule->kind = kind;
			if (rule_parse(rule, json_string_value(json_array_get(list, i)), fault) < 0)
				return fault_wrap(fault, "load the network rules");
		}
	}
	rules->allows_public = json_is_true(json_object_get(plan, "allow_public"));
	rules->is_web_disabled = json_is_true(json_object_get(plan, "web_disabled"));
	rules->is_declared_only = json_is_true(json_object_get(plan, "declared_only"));
	*ret = TAKE(rules);
	return 0;
}

void net_rules_free(struct net_rules *rules)
{
	if (!rules)
		return;
	for (size_t i = 0; i < rules->count; i++) {
		free(rules->items[i].text);
		free(rules->items[i].repositories);
	}
	free(rules->items);
	free(rules->listeners);
	free(rules->locals);
	free(rules);
}

int net_rules_add_listener(struct net_rules *rules, const struct address *address, int port)
{
	struct listener *list = reallocarray(rules->listeners, rules->listener_count + 1, sizeof(*list));

	if (!list)
		return -ENOMEM;
	list[rules->listener_count++] = (struct listener){ *address, port };
	rules->listeners = list;
	return 0;
}

int net_rules_add_local(struct net_rules *rules, const struct address *address)
{
	struct address *list = reallocarray(rules->locals, rules->local_count + 1, sizeof(*list));

	if (!list)
		return -ENOMEM;
	list[rules->local_count++] = *address;
	rules->locals = list;
	return 0;
}
