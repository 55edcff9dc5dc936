#include "sched/policy/settings.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "sched/config/reader.h"

#define NO_MODES "workfs has no modes"

/* NULL after a fault. */
static struct setting *rule_add(const struct reader *reader, enum decision list)
{
	struct settings *settings = reader->target;
	struct setting *rules = settings->rules;

	if (settings->count == SETTINGS_RULES_MAX) {
		REFUSE(reader, "there are more than %d rules", SETTINGS_RULES_MAX);
		return NULL;
	}
	if (settings->count % 64 == 0)
		rules = reallocarray(rules, settings->count + 64, sizeof(*rules));
	if (!rules) {
		reader_check_memory(reader, false);
		return NULL;
	}
	settings->rules = rules;
	rules[settings->count] = (struct setting){ .list = list, .offset = reader->offset };
	return &rules[settings->count++];
}

static int read_rule(const struct reader *reader)
{
	const char *text = json_string_value(reader->value);
	struct settings *settings = reader->target;
	enum decision list = DECISION_ALLOW;
	struct setting *rule;
	struct fault cause;

	if (!text || strlen(text) != json_string_length(reader->value))
		return REFUSE(reader, "a rule must be a string, such as \"shell(grep:*)\"");
	while (strcmp(decision_name(list), reader->name) != 0)
		list++;
	rule = rule_add(reader, list);
	if (!rule)
		return reader->fault->code;
	if (setting_parse(text, rule, &cause) < 0)
		return cause.code == -ENOMEM ? reader_check_memory(reader, false)
					     : REFUSE(reader, "rule \"%.200s\": %s", text, cause.text);
	if (rule->kind == SETTING_SHELL && list != DECISION_ALLOW)
		settings->restricts_commands = true;
	else if (rule->kind == SETTING_SHELL && rule->count == 0 && !rule->is_text)
		settings->allows_any_command = true;
	return 0;
}

static int key_set_aside(const struct reader *reader, const char *why)
{
	struct setting *rule = rule_add(reader, DECISION_DENY);

	if (!rule)
		return reader->fault->code;
	if (asprintf(&rule->text, "the key \"%.200s\"", reader->name) >= 0)
		return setting_set_aside(rule, why, reader->fault);
	rule->text = NULL;
	return reader_check_memory(reader, false);
}

static int read_unused(const struct reader *reader)
{
	return key_set_aside(reader, reader->key->what);
}

/* Claude Code has many keys, and gains more. One that may hold misplaced rules is refused all the same. */
static int read_other(const struct reader *reader)
{
	if (!strncasecmp(reader->name, "perm", strlen("perm")) || json_object_get(reader->value, "deny") ||
	    json_object_get(reader->value, "ask") || !strcasecmp(reader->name, "allow") ||
	    !strcasecmp(reader->name, "ask") || !strcasecmp(reader->name, "deny"))
		return REFUSE(reader, "unknown key \"%.200s\": the lists of rules belong in \"permissions\"",
			      reader->name);
	return key_set_aside(reader, "it is no setting of workfs");
}

/* The volume alone decides where a context is, so the value is not kept. */
static int check_workspace(const struct reader *reader)
{
	return json_is_string(reader->value) ? 0 : REFUSE(reader, "\"%s\" must be a string", reader->name);
}

static const struct key permission_keys[] = {
	{ "allow", read_array, ITEMS(read_rule, "rules", 0) },
	{ "ask", read_array, ITEMS(read_rule, "rules", 0) },
	{ "deny", read_array, ITEMS(read_rule, "rules", 0) },
	{ "defaultMode", read_unused,
	  .what = "a command that no rule matches always asks, and a change to a file never does" },
	{ "additionalDirectories", read_unused,
	  .what = "sandbox.paths in workfs.json shows jobs more folders" },
	{ "disableBypassPermissionsMode", read_unused, .what = NO_MODES },
	{ "disableAutoMode", read_unused, .what = NO_MODES },
	{ 0 },
};

static const struct key top_keys[] = {
	{ "permissions", read_object, .keys = permission_keys },
	{ "context_workspace", .read = check_workspace },
	{ "$schema", .read = NULL },
	{ "hooks", read_unused,
	  .what = "workfs runs no hooks, so nothing that they would refuse is refused" },
	{ "sandbox", read_unused,
	  .what = "every job has a sandbox, and what it may reach is set by file rules and sources.json" },
	{ NULL, .read = read_other },
};

/* On success it takes the file. */
static int settings_read(struct jsonfile **file, struct settings **ret, struct fault *fault)
{
	AUTO(settings_free) struct settings *settings = calloc(1, sizeof(*settings));

	if (settings && (reader_read_file(*file, top_keys, settings, NULL, fault) < 0 ||
			 settings_overrule_fetches(settings, fault) < 0))
		return fault->code;
	if (!settings || settings_find_masks(settings) < 0)
		return fault_set(fault, -ENOMEM, "read \"%s\"", (*file)->name);
	settings->file = TAKE(*file);
	*ret = TAKE(settings);
	return 0;
}

int settings_parse(const char *text, size_t size, struct settings **ret, struct fault *fault)
{
	AUTO(jsonfile_free) struct jsonfile *file = NULL;

	if (jsonfile_parse(SETTINGS_FILE, text, size, &file, fault) < 0)
		return fault->code;
	return settings_read(&file, ret, fault);
}

int settings_load(const char *dir, struct settings **ret, struct fault *fault)
{
	AUTO(jsonfile_free) struct jsonfile *file = NULL;

	if (jsonfile_load(dir, SETTINGS_FILE, &file, fault) < 0)
		return fault->code;
	if (!file) {
		*ret = NULL;
		return 0;
	}
	return settings_read(&file, ret, fault);
}

void settings_free(struct settings *settings)
{
	if (!settings)
		return;
	for (size_t i = 0; i < settings->count; i++)
		setting_clear(&settings->rules[i]);
	free(settings->rules);
	if (settings->file)
		jsonfile_free(settings->file);
	string_list_free(settings->masks.programs);
	string_list_free(settings->masks.paths);
	free(settings);
}

const struct setting *settings_next(const struct settings *settings, enum setting_kind kind,
				    const struct setting *after)
{
	if (!settings)
		return NULL;
	for (size_t i = after ? (size_t)(after - settings->rules) + 1 : 0; i < settings->count; i++) {
		if (settings->rules[i].kind == kind)
			return &settings->rules[i];
	}
	return NULL;
}

bool setting_denies_undeclared(const struct setting *rule)
{
	return rule->list == DECISION_DENY && !rule->is_claude_style &&
	       !rule->pattern[strspn(rule->pattern, "*")];
}
