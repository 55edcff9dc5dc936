/* settings.json: the rules, as read. Nothing changes once it is loaded. */
#pragma once

#include "sched/policy/arguments.h"
#include "sched/policy/policy.h"

#define SETTINGS_FILE "settings.json"
#define SETTINGS_RULES_MAX 4096
#define SETTINGS_RULE_SIZE_MAX 4096
#define SETTINGS_WORDS_MAX (SETTINGS_RULE_SIZE_MAX / 2)
#define SETTINGS_WORKSPACE "${WORKSPACE}"
#define SETTINGS_CONTEXT_ID "${CONTEXT_ID}"

enum setting_kind {
	SETTING_SHELL,
	SETTING_FILE,
	SETTING_NETWORK,
	SETTING_UNUSED, /* a rule or a key of Claude Code's that means nothing here */
};

/* One rule. */
struct setting {
	enum setting_kind kind;
	enum decision list; /* that it is in. A file or network rule can't ask, and denies instead. */
	bool is_claude_style;
	bool covers_fetching; /* it is about all of WebFetch, and not one host */
	char *why_unused;
	char *text;       /* as spelled */
	size_t offset;    /* in the file */
	const char *flaw; /* NULL, or why its spelling keeps it from matching what its author means */

	/* Shell rules. One with no words matches every command, unless is_text. */
	struct shell_word *words; /* literal, but for WILDCARD */
	size_t count;
	bool is_prefix, has_wildcard;
	struct shell_word program;  /* the last name of the first word */
	struct argument *arguments; /* of a deny or ask rule: one for each word after the first */

	/* Bash(...) rules, whose pattern is their words joined, or if is_text their text. */
	bool is_text;       /* it is more than the words of one command */
	bool ends_in_colon; /* and a star */
	char *phrase;       /* NULL, or a pattern for a whole script, after setting_space_out */

	const char *access;   /* "read", "write", "delete" or "*" for files; "outbound" for the network */
	char *pattern;        /* a path that starts with "/" or with ${WORKSPACE}; or a host, in lower case */
	bool is_in_worktrees; /* the path after ${WORKSPACE} is also meant in each worktree */
};

struct settings {
	struct setting *rules; /* in the file's order */
	size_t count;
	bool allows_any_command, restricts_commands; /* by shell(*); by a deny or ask rule */
	struct masks masks;
	struct jsonfile *file; /* for messages */
};

/* Reads dir/settings.json. If that is missing, *ret is NULL. */
int settings_load(const char *dir, struct settings **ret, struct fault *fault);
int settings_parse(const char *text, size_t size, struct settings **ret, struct fault *fault);

void settings_free(struct settings *settings);
DEFINE_AUTO(settings, settings_free)

/* The next rule of a kind, or with after NULL the first. NULL at the end, and if settings is NULL. */
const struct setting *settings_next(const struct settings *settings, enum setting_kind kind,
				    const struct setting *after);

#define SETTINGS_EACH(rule, settings, kind)                                                                  \
	for (const struct setting *(rule) = settings_next(settings, kind, NULL); (rule);                     \
	     (rule) = settings_next(settings, kind, rule))

/* Whether a network rule is the denial of "*", which leaves what sources.json declares. */
bool setting_denies_undeclared(const struct setting *rule);

/* settings-rule.c. Fills a rule that is zeroed but for list and offset. It is to be cleared also after a
 * fault. */
int setting_parse(const char *text, struct setting *rule, struct fault *fault);
void setting_clear(struct setting *rule);

/* Parts of setting_parse, for settings-claude.c. Each may write to its text. */
int setting_parse_shell(char *body, struct setting *rule, struct fault *fault);
int setting_parse_path(char *path, struct setting *rule, struct fault *fault);
int setting_parse_host(char *host, struct setting *rule, struct fault *fault);
void setting_drop_words(struct setting *rule);

/* settings-claude.c. body is NULL for a tool's bare name. */
bool setting_is_claude_style(const char *text);
int setting_parse_claude(const char *name, char *body, struct setting *rule, struct fault *fault);

/* A deny or ask rule for all of WebFetch comes before those that allow a host, and sets them aside. */
int settings_overrule_fetches(struct settings *settings, struct fault *fault);

/* Makes it SETTING_UNUSED. */
int setting_set_aside(struct setting *rule, const char *why, struct fault *fault);

/*
 * The malloc'd texts that Bash(...) rules are compared with. The first is a command's words. With
 * keeps_apart, a space within one differs from a space between two. The second has one space around each word
 * and operator.
 */
char *setting_join_words(const char *name, const struct shell_word *words, size_t count, bool keeps_apart,
			 bool has_more);
char *setting_space_out(const char *text, size_t size);

/* settings-files.c. See policy_file_rules, policy_check_binds and policy_masks. */
json_t *settings_file_rules(const struct settings *settings, const char *volume_path, const char *context,
			    const json_t *former_ids);
int settings_check_binds(const struct settings *settings, const char *volume_path, struct fault *fault);
int settings_find_masks(struct settings *settings);

/* For a file rule. 1 if it can match in some context's view, otherwise 0; or -ENOMEM. */
int setting_reaches_view(const struct setting *rule, const char *volume_path);

/* Whether a sandbox masks what it matches of the host. */
bool setting_is_masked(const struct setting *rule);
