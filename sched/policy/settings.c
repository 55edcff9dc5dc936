#include "sched/policy/settings.h"

#include <string.h>

#include "sched/config/reader.h"

static int read_rule(const struct reader *reader)
{
	const char *text = json_string_value(reader->value);
	struct settings *settings = reader->target;
	struct setting *rule;
	struct fault cause;

	if (!text || strlen(text) != json_string_length(reader->value))
		return REFUSE(reader, "a rule must be a string, such as \"shell(grep:*)\"");
	if (settings->count == SETTINGS_RULES_MAX)
		return REFUSE(reader, "there are more than %d rules", SETTINGS_RULES_MAX);
	rule = &settings->rules[settings->count++];
	*rule = (struct setting){ .denies = !strcmp(reader->name, "deny"), .offset = reader->offset };
	if (setting_parse(text, rule, &cause) >= 0)
		return 0;
	if (cause.code == -ENOMEM)
		return reader_check_memory(reader, false);
	return REFUSE(reader, "rule \"%.200s\": %s", text, cause.text);
}

static int read_rules(const struct reader *reader)
{
	struct settings *settings = reader->target;
	struct setting *rules = reallocarray(
		settings->rules, settings->count + json_array_size(reader->value) + 1, sizeof(*rules));

	if (!rules)
		return reader_check_memory(reader, false);
	settings->rules = rules;
	return read_array(reader);
}

/* The volume alone decides where a context is, so the value is not kept. */
static int check_workspace(const struct reader *reader)
{
	return json_is_string(reader->value) ? 0 : REFUSE(reader, "\"%s\" must be a string", reader->name);
}

static const struct key permission_keys[] = {
	{ "allow", read_rules, ITEMS(read_rule, "rules", 0) },
	{ "deny", read_rules, ITEMS(read_rule, "rules", 0) },
	{ 0 },
};

static const struct key top_keys[] = {
	{ "permissions", read_object, .keys = permission_keys },
	{ "context_workspace", .read = check_workspace },
	{ "$schema", .read = NULL },
	{ 0 },
};

/* On success it takes the file. */
static int settings_read(struct jsonfile **file, struct settings **ret, struct fault *fault)
{
	AUTO(settings_free) struct settings *settings = calloc(1, sizeof(*settings));

	if (settings && reader_read_file(*file, top_keys, settings, NULL, fault) < 0)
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
