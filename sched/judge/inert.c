/*
 * Finds the rules of settings.json that can have no effect. A denial that the sandbox keeps anyway, such as
 * one of writing to /etc, holds, and is not among them.
 */
#include "sched/judge/inert.h"
#include "fs/context/context.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/glob.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "sched/judge/judge-private.h"
#include "sched/policy/settings.h"
#include "sched/policy/sources-declared.h"

/* What every job sees of the host, and has of its own. sched/init/plan.c builds them. */
static const char *const system_trees[] = {
	"/usr", "/bin", "/sbin", "/lib",       "/lib32",   "/lib64",    "/libx32",  "/etc",
	"/dev", "/run", "/sys",  "/var/cache", "/var/lib", "/var/lock", "/var/run",
};
static const char *const own_trees[] = {
	"/proc",    "/dev/null", "/dev/zero", "/dev/full",  "/dev/random", "/dev/urandom", "/dev/tty",
	"/dev/pts", "/dev/ptmx", "/dev/fd",   "/dev/stdin", "/dev/stdout", "/dev/stderr",  "/dev/shm",
};

static void entry_add(struct inert_search *search, const char *file, const char *rule, const char *effect,
		      const char *why)
{
	if (++search->count > INERT_RULES_MAX)
		return;
	search->failed |= json_array_append_new(search->found,
						json_pack("{s:s, s:o, s:s, s:o}", "file", file, "rule",
							  jsonx_text(rule, strnlen(rule, 399)), "effect",
							  effect, "why", jsonx_text(why, strlen(why)))) < 0;
}

void inert_add(struct inert_search *search, const char *file, const char *rule, const char *why_format, ...)
{
	char why[1024];
	va_list arguments;

	va_start(arguments, why_format);
	vsnprintf(why, sizeof(why), why_format, arguments);
	va_end(arguments);
	entry_add(search, file, rule, "has no effect", why);
}

static bool pattern_meets_any(const char *pattern, const char *const *paths, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (glob_meets(pattern, paths[i]))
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
		if (glob_meets(pattern, *path) || (realpath(*path, real) && glob_meets(pattern, real)))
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
	else if (!setting_is_masked(rule) &&
		 (path_beneath(pattern, "/run") || path_beneath(pattern, "/var/run") ||
		  path_beneath(pattern, "/var/lock")))
		inert_add(search, SETTINGS_FILE, rule->text,
			  "a job has its own /run, which only read rules cover");
	else if (meets_shown_path(search->config, pattern) ||
		 (setting_is_masked(rule) && links_to_shown_path(search->config, pattern)))
		return;
	else if (path_beneath(pattern, "/var/tmp"))
		inert_add(search, SETTINGS_FILE, rule->text,
			  "a job has its own /var/tmp, which a rule can name as " SETTINGS_WORKSPACE
			  "/" CONTEXT_VAR_TMP);
	else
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

static void check_fetch_allowance(struct inert_search *search, const struct setting *rule)
{
	const struct sources *sources = search->policy->sources;
	bool is_closed = sources && sources->has_web && !sources->is_web_enabled;

	SETTINGS_EACH (other, search->policy->settings, SETTING_NETWORK)
		is_closed |= setting_denies_undeclared(other);
	if (is_closed)
		inert_add(
			search, SETTINGS_FILE, rule->text,
			"it opens nothing while web_access is not enabled, or network(outbound:*) is denied");
}

static void check_allowance(struct inert_search *search, const struct setting *rule, size_t *compared)
{
	if (rule->kind == SETTING_FILE)
		inert_add(search, SETTINGS_FILE, rule->text,
			  "under \"allow\" a file rule opens nothing and lifts no denial: jobs may use "
			  "all that they see, unless a rule denies it");
	else if (rule->kind == SETTING_NETWORK && rule->is_claude_style)
		check_fetch_allowance(search, rule);
	else if (rule->kind == SETTING_NETWORK)
		inert_add(search, SETTINGS_FILE, rule->text,
			  "under \"allow\" a network rule opens nothing: add the host to "
			  "web_access.allowed_domains in sources.json");
	else if (rule->flaw)
		inert_add(search, SETTINGS_FILE, rule->text, "%s", rule->flaw);
	else if (rule->count > 0 && !strchr(rule->words[0].text, WILDCARD))
		check_shell_allowance(search, rule, compared);
}

static void check_restriction(struct inert_search *search, const struct setting *rule)
{
	size_t count = search->count;

	if (rule->flaw)
		inert_add(search, SETTINGS_FILE, rule->text, "%s", rule->flaw);
	else if (rule->kind == SETTING_FILE)
		check_file_denial(search, rule);
	if (search->count == count && rule->list == DECISION_ASK && rule->kind != SETTING_SHELL)
		entry_add(search, SETTINGS_FILE, rule->text, "denies instead of asking",
			  "only a command can wait for approval");
}

/* Allow rules come last, so that however many they are, they keep no other from the list. */
static void find_in_settings(struct inert_search *search, bool allows)
{
	const struct settings *settings = search->policy->settings;
	size_t compared = 0;

	for (size_t i = 0; settings && i < settings->count; i++) {
		const struct setting *rule = &settings->rules[i];

		if ((rule->list == DECISION_ALLOW) != allows)
			continue;
		if (rule->kind == SETTING_UNUSED)
			inert_add(search, SETTINGS_FILE, rule->text, "%s", rule->why_unused);
		else if (allows)
			check_allowance(search, rule, &compared);
		else
			check_restriction(search, rule);
	}
}

json_t *policy_inert_rules(const struct policy *policy, const struct config *config, const char *volume_path)
{
	AUTO(json_decref) json_t *found = json_array();
	struct inert_search search = { policy, config, volume_path, found, .failed = !found };

	find_in_settings(&search, false);
	find_in_settings(&search, true);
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
