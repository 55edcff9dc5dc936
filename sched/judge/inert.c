/*
 * Finds the rules of settings.json that can have no effect. A denial that the sandbox keeps anyway, such as
 * one of writing to /etc, holds, and is not among them.
 */
#include "sched/judge/inert.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/glob.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "sched/judge/judge-private.h"
#include "sched/policy/settings.h"

/* What every job sees of the host, and has of its own. sched/init/plan.c builds them. */
static const char *const system_trees[] = { "/usr",   "/bin",    "/sbin", "/lib", "/lib32",
					    "/lib64", "/libx32", "/etc",  "/dev" };
static const char *const own_trees[] = {
	"/proc",    "/dev/null", "/dev/zero", "/dev/full",  "/dev/random", "/dev/urandom", "/dev/tty",
	"/dev/pts", "/dev/ptmx", "/dev/fd",   "/dev/stdin", "/dev/stdout", "/dev/stderr",  "/dev/shm",
};

void inert_add(struct inert_search *search, const char *file, const char *rule, const char *why_format, ...)
{
	char why[1024], shortened[400];
	va_list arguments;

	if (++search->count > INERT_RULES_MAX)
		return;
	va_start(arguments, why_format);
	vsnprintf(why, sizeof(why), why_format, arguments);
	va_end(arguments);
	snprintf(shortened, sizeof(shortened), "%s", rule);
	search->failed |=
		json_array_append_new(search->found, json_pack("{s:s, s:o, s:o}", "file", file, "rule",
							       jsonx_text(shortened, strlen(shortened)),
							       "why", jsonx_text(why, strlen(why)))) < 0;
}

/* Whether the pattern can match the path, a folder above it or something beneath it. */
static bool pattern_meets(const char *pattern, const char *path)
{
	struct glob glob;
	uint64_t state;

	if (!glob_compile(pattern, &glob))
		return true;
	state = glob_start(&glob);
	for (const char *at = path; state && !glob_accepts(&glob, state) && *(at += strspn(at, "/"));
	     at = strchrnul(at, '/'))
		state = glob_step(&glob, state, at);
	return state != 0;
}

static bool pattern_meets_any(const char *pattern, const char *const *paths, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (pattern_meets(pattern, paths[i]))
			return true;
	}
	return false;
}

static bool meets_shown_path(const struct config *config, const char *pattern)
{
	char real[PATH_MAX];

	if (pattern_meets_any(pattern, system_trees, COUNT_OF(system_trees)))
		return true;
	for (char **path = config->sandbox_paths; *path; path++) {
		if (pattern_meets(pattern, *path) || (realpath(*path, real) && pattern_meets(pattern, real)))
			return true;
	}
	return false;
}

/* A mask follows the host's links in the names before the first wildcard. */
static bool links_to_shown_path(const struct config *config, const char *pattern)
{
	size_t size = strcspn(pattern, "*?[\\");
	char start[PATH_MAX], real[PATH_MAX];

	while (size > 0 && pattern[size] && pattern[size] != '/')
		size--;
	snprintf(start, sizeof(start), "%.*s", (int)size, pattern);
	return realpath(start, real) && strcmp(start, real) != 0 && meets_shown_path(config, real);
}

static void check_file_denial(struct inert_search *search, const struct setting *rule)
{
	const char *pattern = rule->pattern;
	int in_view = setting_reaches_view(rule, search->volume_path);

	search->failed |= in_view < 0;
	if (in_view != 0)
		return;
	if ((path_beneath(pattern, "/proc") || path_beneath(pattern, "/dev")) &&
	    pattern_meets_any(pattern, own_trees, COUNT_OF(own_trees)))
		inert_add(search, SETTINGS_FILE, rule->text,
			  "a job has its own /proc and /dev, which programs need and no rule covers");
	else if (!meets_shown_path(search->config, pattern) &&
		 !(setting_is_masked(rule) && links_to_shown_path(search->config, pattern)))
		inert_add(
			search, SETTINGS_FILE, rule->text,
			"jobs see nothing at that path, unless a grant puts it there; a path in the context "
			"starts with " SETTINGS_WORKSPACE);
}

static void check_shell_allowance(struct inert_search *search, const struct setting *rule, size_t *compared)
{
	AUTO(judgement_clear) struct judgement judgement = { 0 };
	int r = judge_allow_rule(search->policy, rule, compared, &judgement);

	search->failed |= r < 0;
	if (r < 0 || judgement.decision == DECISION_ALLOW)
		return;
	if (judgement.decision == DECISION_DENY)
		inert_add(search, SETTINGS_FILE, rule->text, "all that it allows is denied by %.400s",
			  judgement.rule ?: "another rule");
	else
		inert_add(search, SETTINGS_FILE, rule->text, "it allows nothing: %s", judgement.why);
}

static void find_in_settings(struct inert_search *search)
{
	const struct settings *settings = search->policy->settings;
	size_t compared = 0;

	for (const struct setting *rule = settings->rules; rule < settings->rules + settings->count; rule++) {
		if (rule->kind == SETTING_FILE && !rule->denies)
			inert_add(
				search, SETTINGS_FILE, rule->text,
				"under \"allow\" a file rule opens nothing and lifts no denial: jobs may use "
				"all that they see, unless a rule denies it");
		else if (rule->kind == SETTING_NETWORK && !rule->denies)
			inert_add(search, SETTINGS_FILE, rule->text,
				  "under \"allow\" a network rule opens nothing: add the host to "
				  "web_access.allowed_domains in sources.json");
		else if (rule->flaw)
			inert_add(search, SETTINGS_FILE, rule->text, "%s", rule->flaw);
		else if (rule->kind == SETTING_FILE)
			check_file_denial(search, rule);
		else if (rule->kind == SETTING_SHELL && !rule->denies && rule->count > 0)
			check_shell_allowance(search, rule, &compared);
	}
}

json_t *policy_inert_rules(const struct policy *policy, const struct config *config, const char *volume_path)
{
	AUTO(json_decref) json_t *found = json_array();
	struct inert_search search = { policy, config, volume_path, found, .failed = !found };

	if (policy->settings && policy->settings->count > 0)
		find_in_settings(&search);
	if (policy->sources)
		inert_find_in_sources(&search);
	if (search.count > INERT_RULES_MAX) {
		char more[64];

		snprintf(more, sizeof(more), "each of %zu more rules", search.count - INERT_RULES_MAX);
		search.count = 0;
		inert_add(&search, "the policy", more, "correct those above to see them");
	}
	return search.failed ? NULL : TAKE(found);
}
