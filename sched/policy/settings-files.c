/* Turns deny rules into what a view enforces and what a sandbox masks. */
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/glob.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "sched/config/config.h"
#include "sched/policy/settings.h"
#include "worktree/layout.h"

/* A pattern's names, and at which of them a match can stand. Bit count means that it is complete. */
struct progress {
	const char *names[GLOB_NAMES_MAX + 1]; /* each with all that follows it */
	size_t count;
	uint64_t places;
};

#define PLACE(index) ((uint64_t)1 << (index))

static char *replace_context(const char *pattern, const char *replacement)
{
	AUTO(buffer_clear) struct buffer out = { 0 };
	const char *at;

	while ((at = strstr(pattern, SETTINGS_CONTEXT_ID))) {
		if (buffer_append(&out, pattern, (size_t)(at - pattern)) < 0 ||
		    buffer_append(&out, replacement, strlen(replacement)) < 0)
			return NULL;
		pattern = at + strlen(SETTINGS_CONTEXT_ID);
	}
	return buffer_append(&out, pattern, strlen(pattern) + 1) < 0 ? NULL : strdup(buffer_front(&out));
}

static char *quote_literal(const char *text)
{
	char *quoted = malloc(strlen(text) * 2 + 1), *out = quoted;

	if (!quoted)
		return NULL;
	for (; *text; text++) {
		if (strchr("*?[]\\", *text))
			*out++ = '\\';
		*out++ = *text;
	}
	*out = 0;
	return quoted;
}

static bool starts_with_any_depth(const char *pattern)
{
	return !strncmp(pattern, "**", 2) && (!pattern[2] || pattern[2] == '/');
}

static bool first_name_matches(const char *pattern, const char *path)
{
	char pattern_name[PATH_MAX], name[NAME_MAX + 1];

	snprintf(pattern_name, sizeof(pattern_name), "%.*s", (int)strcspn(pattern, "/"), pattern);
	snprintf(name, sizeof(name), "%.*s", (int)strcspn(path, "/"), path);
	return fnmatch(pattern_name, name, 0) == 0;
}

/* Steps over the first name of path. A complete match stays so: a folder's rule covers what is in it. */
static void progress_step(struct progress *progress, const char *path)
{
	uint64_t next = progress->places & PLACE(progress->count);

	for (size_t i = 0; i < progress->count; i++) {
		if (!(progress->places & PLACE(i)))
			continue;
		if (starts_with_any_depth(progress->names[i])) {
			next |= PLACE(i);
			progress->places |= PLACE(i + 1);
		} else if (first_name_matches(progress->names[i], path)) {
			next |= PLACE(i + 1);
		}
	}
	progress->places = next;
}

static int add_rule(json_t *rules, const struct setting *rule, const char *start, const char *rest)
{
	static const char *const accesses[] = { "read", "write", "delete" };
	AUTO(free) char *pattern = NULL;

	if (asprintf(&pattern, "%s%s%s", start, start[0] && rest[0] ? "/" : "", rest) < 0)
		return -ENOMEM;
	for (size_t i = 0; i < COUNT_OF(accesses); i++) {
		if (strcmp(rule->access, "*") != 0 && strcmp(rule->access, accesses[i]) != 0)
			continue;
		if (json_array_append_new(rules,
					  json_pack("{s:s, s:o, s:s}", "access", accesses[i], "pattern",
						    jsonx_string(pattern), "rule", rule->text)) < 0)
			return -ENOMEM;
	}
	return 0;
}

/* Adds what is left of an absolute pattern beneath the folder, which the view has at start. */
static int add_rebased(json_t *rules, const struct setting *rule, const char *pattern, const char *folder,
		       const char *start, const char *context)
{
	struct progress progress = { .places = PLACE(0) };

	for (const char *at = pattern; (at = strchr(at, '/')) && progress.count < GLOB_NAMES_MAX;)
		progress.names[progress.count++] = ++at;
	while (*(folder += strspn(folder, "/"))) {
		progress_step(&progress, folder);
		folder += strcspn(folder, "/");
	}
	if (progress.places & PLACE(progress.count))
		return add_rule(rules, rule, start, "**");
	for (size_t i = 0; i < progress.count; i++) {
		const char *rest = progress.names[i];
		bool is_in_view = start[0] || !context || first_name_matches(rest, context) ||
				  first_name_matches(rest, ".repos");

		if ((progress.places & PLACE(i)) && is_in_view && add_rule(rules, rule, start, rest) < 0)
			return -ENOMEM;
	}
	return 0;
}

static int add_in_workspace(json_t *rules, const struct setting *rule, const char *id, const char *path)
{
	AUTO(free) char *worktrees = path_join(id, WORKTREES_DIR "/*");

	if (!worktrees || add_rule(rules, rule, id, path) < 0)
		return -ENOMEM;
	return rule->is_in_worktrees && path[0] ? add_rule(rules, rule, worktrees, path) : 0;
}

/* A NULL context stands for any. */
static int add_denial(json_t *rules, const struct setting *rule, const char *volume_path, const char *context)
{
	AUTO(free) char *id = context ? quote_literal(context) : strdup("*");
	AUTO(free) char *pattern = id ? replace_context(rule->pattern, id) : NULL;
	AUTO(free) char *scratch = id ? path_join(id, ".scratch") : NULL;

	if (!pattern || !scratch)
		return -ENOMEM;
	if (pattern[0] != '/')
		return add_in_workspace(rules, rule, id, path_beneath(pattern, SETTINGS_WORKSPACE));
	if (starts_with_any_depth(pattern + 1))
		return add_rule(rules, rule, "", pattern + 1);
	if (add_rebased(rules, rule, pattern, volume_path, "", context) < 0)
		return -ENOMEM;
	/* A volume beneath /tmp covers that part of scratch. */
	if (strcmp(volume_path, "/tmp") != 0 && path_beneath(pattern, volume_path))
		return 0;
	return add_rebased(rules, rule, pattern, "/tmp", scratch, context);
}

/*
 * A rule that names a former id and denies reading guards contents, which this context has too. One that
 * denies changes guards the other context's files, such as a template's, and stays with those.
 */
static int add_inherited(json_t *rules, const struct setting *rule, const char *volume_path,
			 const char *context, const char *former_id)
{
	AUTO(free) char *id = quote_literal(context), *folder = path_join(volume_path, former_id);
	AUTO(free) char *pattern = replace_context(rule->pattern, former_id);
	struct setting reading = *rule;

	if (!setting_is_masked(rule) || starts_with_any_depth(rule->pattern + 1))
		return 0;
	reading.access = "read";
	return id && folder && pattern ? add_rebased(rules, &reading, pattern, folder, id, context) : -ENOMEM;
}

/* Several former ids may give the same rule, and a view checks each that it is given. */
static void drop_repeats(json_t *rules, size_t first)
{
	for (size_t i = first; i < json_array_size(rules); i++) {
		for (size_t later = json_array_size(rules) - 1; later > i; later--) {
			if (json_equal(json_array_get(rules, i), json_array_get(rules, later)))
				json_array_remove(rules, later);
		}
	}
}

json_t *settings_file_rules(const struct settings *settings, const char *volume_path, const char *context,
			    const json_t *former_ids)
{
	AUTO(json_decref) json_t *rules = json_array();

	SETTINGS_EACH (rule, settings, SETTING_FILE) {
		size_t first = json_array_size(rules);

		if (rule->list != DECISION_ALLOW && add_denial(rules, rule, volume_path, context) < 0)
			return NULL;
		for (size_t i = 0; rule->list != DECISION_ALLOW && i < json_array_size(former_ids); i++) {
			if (add_inherited(rules, rule, volume_path, context,
					  json_string_value(json_array_get(former_ids, i))) < 0)
				return NULL;
			drop_repeats(rules, first);
		}
	}
	return TAKE(rules);
}

int setting_reaches_view(const struct setting *rule, const char *volume_path)
{
	AUTO(json_decref) json_t *rules = json_array();

	return add_denial(rules, rule, volume_path, NULL) < 0 ? -ENOMEM : json_array_size(rules) > 0;
}

int settings_check_binds(const struct settings *settings, const char *volume_path, struct fault *fault)
{
	SETTINGS_EACH (rule, settings, SETTING_FILE) {
		int r = rule->list != DECISION_ALLOW ? setting_reaches_view(rule, volume_path) : 0;

		if (r < 0)
			return fault_set(fault, r, "check the file rules");
		if (r == 0)
			continue;
		jsonfile_refuse(settings->file, rule->offset, fault,
				"rule \"%.200s\": " BIND_SETTING
				" can't enforce a file rule in the volume or /tmp",
				rule->text);
		return fault_remedy(fault, "remove the rule, " BIND_OR_FUSE);
	}
	return 0;
}

bool setting_is_masked(const struct setting *rule)
{
	return rule->kind == SETTING_FILE && (!strcmp(rule->access, "read") || !strcmp(rule->access, "*")) &&
	       rule->pattern[0] == '/' && !path_beneath(rule->pattern, "/proc");
}

int settings_find_masks(struct settings *settings)
{
	char **program = calloc(settings->count + 1, sizeof(char *));
	char **path = calloc(settings->count + 1, sizeof(char *));

	settings->masks = (struct masks){ .programs = program, .paths = path };
	if (!program || !path)
		return -ENOMEM;
	for (size_t i = 0; i < settings->count; i++) {
		const struct setting *rule = &settings->rules[i];

		/* Claude Code's rules are about the commands of a script, and not what those start in turn.
		 */
		if (rule->list == DECISION_DENY && rule->count == 1 && rule->is_prefix &&
		    !rule->has_wildcard && !rule->is_claude_style) {
			*program = strdup(rule->program.text);
			if (!*program++)
				return -ENOMEM;
		} else if (rule->list != DECISION_ALLOW && setting_is_masked(rule)) {
			*path = replace_context(rule->pattern, "*");
			if (!*path++)
				return -ENOMEM;
		}
	}
	return 0;
}
