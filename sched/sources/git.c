/*
 * Finds the remotes that a git command names. One that is named by a word, as "origin" is,
 * was checked when a command set it up.
 */
#include <fnmatch.h>
#include <string.h>

#include "sched/sources/check.h"

/* These name no remote, and an alias can't replace them. */
#define LOCAL_VERBS                                                                                          \
	"add am apply bisect blame branch cat-file checkout cherry-pick clean commit commit-tree config "    \
	"describe "                                                                                          \
	"diff format-patch grep init log ls-files ls-tree merge mv notes rebase reflog reset restore "       \
	"rev-list "                                                                                          \
	"rev-parse revert rm shortlog show stash status switch tag worktree"

/* Long options, of any of the verbs below, that take the next word. */
static const char *const valued_options[] = {
	"branch",
	"origin",
	"upload-pack",
	"receive-pack",
	"exec",
	"reference",
	"reference-if-able",
	"separate-git-dir",
	"depth",
	"deepen",
	"shallow-since",
	"shallow-exclude",
	"template",
	"jobs",
	"filter",
	"server-option",
	"push-option",
	"refmap",
	"negotiation-tip",
	"strategy",
	"strategy-option",
	"sort",
	"name",
	"track",
	"master",
	"prefix",
	"message",
	"revision",
	"ref-format",
	"cleanup",
	"format",
	"output",
};

static const struct verb {
	const char *name, *second;
	const char *valued_letters;
	int position; /* of the remote, among the words that are not options; -1: there is none */
	bool connects, adds;
} verbs[] = {
	{ "clone", "", "obucj", 0, true, true },
	{ "fetch", "", "jo", 0, true, true },
	{ "pull", "", "sXo", 0, true, true },
	{ "fetch-pack", "", "", 0, true, true },
	{ "push", "", "o", 0, true, false },
	{ "send-pack", "", "", 0, true, false },
	{ "ls-remote", "", "o", 0, true, false },
	{ "archive", "", "o", -1, false, false },
	{ "remote", "add", "tm", 2, false, true },
	{ "remote", "set-url", "", 2, false, false },
	{ "remote", "update", "", -1, true, true },
	{ "submodule", "add", "b", 1, true, true },
	{ "submodule", "set-url", "", 2, false, false },
	{ "submodule", "update", "j", -1, true, true },
	{ "subtree", "add pull push", "Pm", 1, true, true },
};

struct git_scan {
	struct source_check *check;
	const struct verb *verb;
	struct words words;
	size_t next;
	bool has_remote, has_address, has_many;
};

/* The proxy refuses a remote that is not declared, unless it lets a job reach any host. */
static void git_doubt(struct source_check *check, const char *cause)
{
	const struct sources *sources = check->sources;

	if (!check->invocation->subject->reaches_any_host)
		return;
	for (size_t i = 0; sources->is_git_enabled && i < sources->allowed_remotes.count; i++)
		if (!strcmp(sources_remote_pattern(sources->allowed_remotes.items[i]), "*"))
			return;
	source_check_raise(check, DECISION_ASK, "git",
			   sources->is_git_enabled ? "allowed_remotes" : "enabled",
			   "%s, so it can't be checked against " SOURCES_FILE, cause);
}

void source_check_remote(struct source_check *check, const char *url)
{
	const struct sources *sources = check->sources;
	struct remote remote;
	enum remote_kind kind = url ? remote_parse(url, &remote) : REMOTE_INVALID;

	if (!sources->has_git || kind == REMOTE_LOCAL)
		return;
	if (!url) {
		git_doubt(check, "a remote is computed");
	} else if (!sources->is_git_enabled) {
		source_check_raise(check, DECISION_DENY, "git", "enabled",
				   SOURCES_FILE " disables git's remotes");
	} else if (kind == REMOTE_INVALID) {
		source_check_raise(check, DECISION_DENY, "git", "allowed_remotes",
				   "a remote is malformed, holds \"..\" or names a helper program");
	} else {
		for (size_t i = 0; i < sources->allowed_remotes.count; i++)
			if (remote_matches(sources_remote_pattern(sources->allowed_remotes.items[i]),
					   &remote))
				return;
		source_check_raise(check, DECISION_DENY, "git", "allowed_remotes",
				   SOURCES_FILE " does not allow this remote on %s, over %s", remote.host,
				   remote.scheme);
	}
}

static bool key_matches(const char *key, const char *pattern)
{
	return fnmatch(pattern, key, FNM_CASEFOLD) == 0;
}

static void check_setting(struct source_check *check, const char *key, const char *value)
{
	if (!key)
		git_doubt(check, "a setting is computed");
	else if (key_matches(key, "url.*insteadof"))
		git_doubt(check, "a setting rewrites addresses");
	else if (key_matches(key, "remote.*url") || key_matches(key, "submodule.*.url") ||
		 key_matches(key, "branch.*remote") || key_matches(key, "remote.pushdefault"))
		source_check_remote(check, value);
}

/* KEY=VALUE. With is_indirect, VALUE names a variable. */
static void check_assignment(struct source_check *check, const char *text, bool is_indirect)
{
	const char *equals = text ? strchrnul(text, '=') : NULL;
	AUTO(free) char *key = text ? strndup(text, (size_t)(equals - text)) : NULL;

	if (key && (key_matches(key, "alias.*") || key_matches(key, "include*.path")))
		git_doubt(check, "a setting adds an alias or more settings");
	check_setting(check, key, !key || is_indirect ? NULL : equals + (*equals != 0));
}

static void judge_config(struct source_check *check, struct words words)
{
	for (size_t i = 0; i + 1 < words.count; i++) {
		const char *word = words.items[i];

		if (word_is_in(word, "get unset list --get --get-all --get-regexp --unset --unset-all"))
			return;
		if (word_is_in(word, "-f --file --type --comment")) {
			i++;
		} else if (!word || (word[0] != '-' && strchr(word, '.'))) {
			check_setting(check, word, words.items[i + 1]);
			return;
		}
	}
}

static void check_remote_word(struct git_scan *scan, const char *word)
{
	scan->has_remote = true;
	scan->has_address |= !word || strpbrk(word, "/:") || word[0] == '.';
	source_check_remote(scan->check, word);
}

static const char *take_value(struct git_scan *scan, const char *attached)
{
	return attached ?: scan->next < scan->words.count ? scan->words.items[scan->next++] : "";
}

/* git takes the start of a long option for the whole. */
static void scan_long_option(struct git_scan *scan, const char *name)
{
	size_t size = strcspn(name, "=");
	const char *attached = name[size] ? name + size + 1 : NULL;
	bool is_clone = !strcmp(scan->verb->name, "clone");

	if (is_clone && !strncmp(name, "recurs", 6))
		git_doubt(scan->check, "the repository names the remotes of its submodules");
	if (!strncmp(name, "repo", size) || !strncmp(name, "bundle-uri", size) ||
	    (!strcmp(scan->verb->name, "archive") && !strncmp(name, "remote", size))) {
		check_remote_word(scan, take_value(scan, attached));
	} else if (is_clone && !strncmp(name, "config", size)) {
		check_assignment(scan->check, take_value(scan, attached), false);
	} else if (!strncmp(name, "multiple", size)) {
		scan->has_many = true;
	} else {
		for (size_t i = 0; i < COUNT_OF(valued_options); i++) {
			if (!strncmp(name, valued_options[i], size)) {
				take_value(scan, attached);
				return;
			}
		}
	}
}

static void scan_letters(struct git_scan *scan, const char *letters)
{
	const char *letter = strpbrk(letters, scan->verb->valued_letters);
	const char *value = letter ? take_value(scan, letter[1] ? letter + 1 : NULL) : NULL;

	if (letter && *letter == 'c')
		check_assignment(scan->check, value, false);
	scan->has_many |= !letter && !strcmp(scan->verb->name, "fetch") && strchr(letters, 'm');
}

/* A URL counts wherever it stands, in case an option is missing above. "host:path" is also a refspec's form.
 */
static void scan_arguments(struct git_scan *scan)
{
	bool is_past_options = false;
	int position = 0;

	while (scan->next < scan->words.count) {
		const char *word = scan->words.items[scan->next++];

		if (!word || is_past_options || word[0] != '-') {
			if (position++ == scan->verb->position || scan->has_many ||
			    (word && strstr(word, "://") &&
			     (position < 4 || strcmp(scan->verb->second, "set-url") != 0)))
				check_remote_word(scan, word);
		} else if (word[1] != '-') {
			scan_letters(scan, word + 1);
		} else if (word[2]) {
			scan_long_option(scan, word + 2);
		} else {
			is_past_options = true;
		}
	}
}

static void judge_verb(struct source_check *check, const struct verb *verb, struct words words)
{
	struct git_scan scan = { .check = check, .verb = verb, .words = words };
	const struct invocation *invocation = check->invocation;

	scan_arguments(&scan);
	if (invocation->has_more && !scan.has_remote && verb->position >= 0)
		git_doubt(check, "arguments are added as it runs");
	if (!strcmp(verb->name, "submodule") && !strcmp(verb->second, "update"))
		git_doubt(check, "the repository names the remotes of its submodules");
	if (verb->connects && !scan.has_address && !check->sources->is_git_enabled)
		git_doubt(check, "the remote may be local or not");
	for (const char *const *entry = invocation->env; verb->connects && entry && *entry; entry++)
		if (!strncmp(*entry, "GIT_CONFIG", 10) && strncmp(*entry, "GIT_CONFIG_NOSYSTEM", 19) != 0)
			git_doubt(check, "a variable changes git's settings");
	if (verb->adds)
		source_check_cap(check, check->sources->max_clone_bytes);
}

/* Checks git's own options, and returns the words from the verb on. */
static struct words skip_options(struct source_check *check, struct words words)
{
	bool has_computed = false;
	size_t i = 0;

	for (; i < words.count && words.items[i] && words.items[i][0] == '-'; i++) {
		const char *word = words.items[i];

		if (!strncmp(word, "--config-env=", 13))
			check_assignment(check, word + 13, true);
		if (word_is_in(word, "-c --config-env") && i + 1 < words.count) {
			if (words.items[i + 1])
				check_assignment(check, words.items[i + 1], word[1] == '-');
			else
				has_computed = true;
		}
		i += word_is_in(
			word,
			"-c -C --config-env --git-dir --work-tree --namespace --super-prefix --attr-source");
	}
	if (has_computed && (i >= words.count || !word_is_in(words.items[i], LOCAL_VERBS)))
		git_doubt(check, "a setting is computed");
	return words_from(words, i);
}

void git_judge(struct source_check *check, struct words words)
{
	const char *name, *second = "";

	if (!check->sources->has_git)
		return;
	words = skip_options(check, words);
	name = words.count > 0 ? words.items[0] : check->invocation->has_more ? NULL : "";
	words = words_from(words, 1);
	for (size_t i = 0; i < words.count && second && !second[0]; i++) {
		if (word_is_in(words.items[i], "-P --prefix"))
			i++;
		else if (!words.items[i] || words.items[i][0] != '-')
			second = words.items[i];
	}
	if (!name || (!second && word_is_in(name, "remote submodule subtree"))) {
		git_doubt(check, "the subcommand is computed");
		source_check_cap(check, check->sources->max_clone_bytes);
	}
	if (word_is_in(name, "config"))
		judge_config(check, words);
	for (const struct verb *verb = verbs; verb < verbs + COUNT_OF(verbs); verb++)
		if (word_is_in(name, verb->name) && (!verb->second[0] || word_is_in(second, verb->second)))
			judge_verb(check, verb, words);
}
