#include "sched/policy/settings.h"

#include <string.h>

#include "base/jsonfile.h"

struct reader {
	const struct jsonfile *file;
	struct settings *settings;
	struct fault *fault;
};

#define REFUSE(reader, member, ...)                                                                          \
	jsonfile_refuse((reader)->file, (member)->key_start, (reader)->fault, __VA_ARGS__)

static int out_of_memory(const struct reader *reader)
{
	return fault_set(reader->fault, -ENOMEM, "read \"%s\"", reader->file->name);
}

static int read_rule(struct reader *reader, const struct jsonfile_member *item, bool denies)
{
	const char *text = json_string_value(item->value);
	struct settings *settings = reader->settings;
	struct setting *rule;
	struct fault cause;

	if (!text || strlen(text) != json_string_length(item->value))
		return REFUSE(reader, item, "a rule must be a string, such as \"shell(grep:*)\"");
	if (settings->count == SETTINGS_RULES_MAX)
		return REFUSE(reader, item, "there are more than %d rules", SETTINGS_RULES_MAX);
	rule = &settings->rules[settings->count++];
	*rule = (struct setting){ .denies = denies, .offset = item->key_start };
	if (setting_parse(text, rule, &cause) >= 0)
		return 0;
	if (cause.code == -ENOMEM)
		return out_of_memory(reader);
	return REFUSE(reader, item, "rule \"%.200s\": %s", text, cause.text);
}

static int read_rules(struct reader *reader, const struct jsonfile_member *member, bool denies)
{
	AUTO(jsonfile_member_clear) struct jsonfile_member item = jsonfile_enter(member->start);
	struct settings *settings = reader->settings;
	struct setting *rules;
	int r;

	if (!json_is_array(member->value))
		return REFUSE(reader, member, "\"%s\" must be an array of rules",
			      json_string_value(member->key));
	rules = reallocarray(settings->rules, settings->count + json_array_size(member->value) + 1,
			     sizeof(*rules));
	if (!rules)
		return out_of_memory(reader);
	settings->rules = rules;
	while ((r = jsonfile_next_element(reader->file, &item)) > 0) {
		if (read_rule(reader, &item, denies) < 0)
			return reader->fault->code;
	}
	return r < 0 ? out_of_memory(reader) : 0;
}

static int refuse_key(struct reader *reader, const struct jsonfile_member *member, const char *known)
{
	REFUSE(reader, member, "unknown key \"%.200s\"", json_string_value(member->key));
	return fault_remedy(reader->fault, "the keys here are %s", known);
}

static int read_permissions(struct reader *reader, const struct jsonfile_member *permissions)
{
	AUTO(jsonfile_member_clear) struct jsonfile_member member = jsonfile_enter(permissions->start);
	int r;

	if (!json_is_object(permissions->value))
		return REFUSE(reader, permissions, "\"permissions\" must be an object");
	while ((r = jsonfile_next(reader->file, &member)) > 0) {
		const char *name = json_string_value(member.key);

		if (name[0] == '_')
			continue;
		if (strcmp(name, "allow") != 0 && strcmp(name, "deny") != 0)
			return refuse_key(reader, &member, "allow, deny");
		if (read_rules(reader, &member, name[0] == 'd') < 0)
			return reader->fault->code;
	}
	return r < 0 ? out_of_memory(reader) : 0;
}

static int read_member(struct reader *reader, const struct jsonfile_member *member)
{
	const char *name = json_string_value(member->key);

	if (name[0] == '_' || !strcmp(name, "$schema"))
		return 0;
	if (!strcmp(name, "permissions"))
		return read_permissions(reader, member);
	if (strcmp(name, "context_workspace") != 0)
		return refuse_key(reader, member, "permissions, context_workspace");
	/* The volume alone decides where a context is. */
	if (!json_is_string(member->value))
		return REFUSE(reader, member, "\"context_workspace\" must be a string");
	return 0;
}

/* On success it takes the file. */
static int settings_read(struct jsonfile **given, struct settings **ret, struct fault *fault)
{
	const struct jsonfile *file = *given;
	AUTO(jsonfile_member_clear) struct jsonfile_member member = jsonfile_enter(file->root);
	AUTO(settings_free) struct settings *settings = calloc(1, sizeof(*settings));
	struct reader reader = { file, settings, fault };
	int r;

	if (!settings)
		return out_of_memory(&reader);
	while ((r = jsonfile_next(file, &member)) > 0) {
		if (read_member(&reader, &member) < 0)
			return fault->code;
	}
	if (r < 0 || settings_find_masks(settings) < 0)
		return out_of_memory(&reader);
	settings->file = TAKE(*given);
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

static void list_free(char **list)
{
	for (char **item = list; item && *item; item++)
		free(*item);
	free(list);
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
	list_free(settings->masks.programs);
	list_free(settings->masks.paths);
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
