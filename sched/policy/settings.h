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
};

/* One rule. */
struct setting {
	enum setting_kind kind;
	bool denies;
	char *text;       /* as spelled */
	size_t offset;    /* in the file */
	const char *flaw; /* NULL, or why its spelling keeps it from matching what its author means */

	/* Shell rules. One with no words matches every command. */
	struct shell_word *words; /* literal, but for WILDCARD */
	size_t count;
	bool is_prefix, has_wildcard;
	struct shell_word program;  /* the last name of the first word */
	struct argument *arguments; /* of a deny rule: one for each word after the first */

	const char *access; /* "read", "write", "delete" or "*" for files; "outbound" for the network */
	char *pattern;      /* a path that starts with "/" or with ${WORKSPACE}; or a host, in lower case */
};

struct settings {
	struct setting *rules; /* in the file's order */
	size_t count;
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

/* settings-rule.c. Fills a rule that is zeroed but for denies and offset. It is to be cleared also after a
 * fault. */
int setting_parse(const char *text, struct setting *rule, struct fault *fault);
void setting_clear(struct setting *rule);

/* settings-files.c. See policy_file_rules, policy_check_binds and policy_masks. */
json_t *settings_file_rules(const struct settings *settings, const char *volume_path, const char *context,
			    const json_t *former_ids);
int settings_check_binds(const struct settings *settings, const char *volume_path, struct fault *fault);
int settings_find_masks(struct settings *settings);

/* For a file rule. 1 if it can match in some context's view, otherwise 0; or -ENOMEM. */
int setting_reaches_view(const struct setting *rule, const char *volume_path);

/* Whether a sandbox masks what it matches of the host. */
bool setting_is_masked(const struct setting *rule);
