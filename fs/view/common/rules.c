#include "fs/view/common/rules.h"

#include <string.h>

#include "base/jsonx.h"

static unsigned denies_of(const json_t *access)
{
	static const struct {
		const char *name;
		unsigned denies;
	} kinds[] = { { "read", DENY_READ },
		      { "write", DENY_WRITE | DENY_DELETE },
		      { "delete", DENY_DELETE } };

	for (size_t i = 0; i < COUNT_OF(kinds); i++)
		if (json_string_length(access) == strlen(kinds[i].name) &&
		    strcmp(json_string_value(access), kinds[i].name) == 0)
			return kinds[i].denies;
	return 0;
}

static bool is_dots(const char *name)
{
	size_t length = strcspn(name, "/");

	return length <= 2 && strspn(name, ".") == length;
}

static int rule_parse(const json_t *object, struct rule *rule, struct fault *fault)
{
	rule->denies = denies_of(json_object_get(object, "access"));
	if (!rule->denies)
		return fault_say(fault, -EINVAL, "\"access\" must be \"read\", \"write\" or \"delete\"");
	if (jsonx_bytes_get(json_object_get(object, "pattern"), &rule->pattern) < 0)
		return fault_say(fault, -EINVAL, "\"pattern\" is missing or is not text");
	if (strlen(rule->pattern) > RULE_PATTERN_MAX || !glob_compile(rule->pattern, &rule->glob))
		return fault_say(fault, -EINVAL, "the pattern has more than %d bytes or %d names",
				 RULE_PATTERN_MAX, GLOB_NAMES_MAX);
	for (unsigned i = 0; i < rule->glob.count; i++)
		if (is_dots(rule->glob.names[i]))
			return fault_say(fault, -EINVAL,
					 "the pattern has \".\" or \"..\", which match nothing");
	return 0;
}

static int exempt_parse(const json_t *paths, struct rules *rules, struct fault *fault)
{
	rules->exempt = json_object();
	for (size_t i = 0; i < json_array_size(paths); i++) {
		AUTO(free) char *path = NULL;

		if (jsonx_bytes_get(json_array_get(paths, i), &path) < 0)
			return fault_say(fault, -EINVAL, "an exempt path is not text");
		if (json_object_set_nocheck(rules->exempt, path, json_true()) < 0)
			return fault_set(fault, -ENOMEM, "read the file rules");
	}
	return 0;
}

int rules_parse(const json_t *array, struct rules **ret, struct fault *fault)
{
	static atomic_uint last_generation;
	AUTO(rules_free) struct rules *rules = NULL;
	const json_t *exempt = json_object_get(json_array_get(array, json_array_size(array) - 1), "exempt");
	size_t count = json_array_size(array) - (exempt != NULL);

	if (!json_is_array(array) || count > RULES_MAX)
		return fault_say(fault, -EINVAL, "\"rules\" must be an array of at most %d", RULES_MAX);
	rules = calloc(1, sizeof(*rules) + count * sizeof(struct rule));
	if (!rules)
		return fault_set(fault, -ENOMEM, "read the file rules");
	rules->refs = 1;
	rules->generation = ++last_generation;
	rules->source = json_deep_copy(array);
	for (size_t i = 0; i < count; i++) {
		const json_t *object = json_array_get(array, i);
		const char *spelled = json_string_value(json_object_get(object, "rule"));

		if (rule_parse(object, &rules->items[rules->count++], fault) < 0)
			return fault_wrap(fault, "file rule %zu, \"%.200s\"", i + 1, spelled ?: "");
	}
	if (exempt && exempt_parse(exempt, rules, fault) < 0)
		return fault->code;
	*ret = count ? TAKE(rules) : NULL;
	return 0;
}

struct rules *rules_hold(struct rules *rules)
{
	if (rules)
		rules->refs++;
	return rules;
}

void rules_free(struct rules *rules)
{
	if (--rules->refs > 0)
		return;
	for (size_t i = 0; i < rules->count; i++)
		free(rules->items[i].pattern);
	json_decref(rules->source);
	json_decref(rules->exempt);
	free(rules);
}

static uint64_t state_settle(const struct rule *rule, uint64_t state)
{
	return glob_accepts(&rule->glob, state) ? RULE_COVERED : state;
}

uint64_t rule_step(const struct rule *rule, uint64_t state, const char *name)
{
	return state == RULE_COVERED ? state : state_settle(rule, glob_step(&rule->glob, state, name));
}

uint64_t rule_state(const struct rule *rule, const char *path)
{
	uint64_t state = state_settle(rule, glob_start(&rule->glob));

	for (const char *at = path; state && *(at += strspn(at, "/")); at = strchrnul(at, '/'))
		state = rule_step(rule, state, at);
	return state;
}

bool rules_deny_reading(const struct rules *rules)
{
	for (size_t i = 0; rules && i < rules->count; i++)
		if (rules->items[i].denies & DENY_READ)
			return true;
	return false;
}

unsigned rules_denied(const struct rules *rules, const char *path)
{
	unsigned denied = 0;

	for (const struct rule *rule = rules->items; rule < rules->items + rules->count; rule++)
		if ((rule->denies & ~denied) && rule_state(rule, path) == RULE_COVERED)
			denied |= rule->denies;
	return denied && json_object_get(rules->exempt, path) ? 0 : denied;
}
