/*
 * Rules in Claude Code's syntax, such as Bash(git log *) and Read(./.env). A file that was written for that
 * program should load here, so a rule that has no meaning in workfs is kept with the reason, to be reported.
 */
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/glob.h"
#include "sched/policy/settings.h"
#include "sched/shell/words.h"

#define OPERATOR_CHARACTERS "|&;<>()`"

static int out_of_memory(struct fault *fault)
{
	return fault_set(fault, -ENOMEM, "read a rule");
}

int setting_set_aside(struct setting *rule, const char *why, struct fault *fault)
{
	rule->kind = SETTING_UNUSED;
	rule->why_unused = strdup(why);
	return rule->why_unused ? 0 : out_of_memory(fault);
}

char *setting_space_out(const char *text, size_t size)
{
	char *spaced = malloc(2 * size + 3), *out = spaced;

	if (!spaced)
		return NULL;
	*out++ = ' ';
	for (size_t i = 0; i < size; i++) {
		bool continues_line = text[i] == '\\' && i + 1 < size && text[i + 1] == '\n';
		bool is_space = !text[i] || isspace((unsigned char)text[i]) || continues_line;
		bool is_operator = !is_space && strchr(OPERATOR_CHARACTERS, text[i]);

		if ((is_space || is_operator) && out[-1] != ' ')
			*out++ = ' ';
		if (!is_space)
			*out++ = text[i];
		if (is_operator)
			*out++ = ' ';
	}
	stpcpy(out, out[-1] == ' ' ? "" : " ");
	return spaced;
}

/* Bash */

/* Claude Code writes a parenthesis or a backslash in a rule with a backslash before it. */
static void unescape(char *text)
{
	for (const char *in = text;; in++) {
		in += in[0] == '\\' && in[1] && strchr("()\\", in[1]);
		*text++ = *in;
		if (!text[-1])
			return;
	}
}

static void mark_wildcards(const char *in, char *out)
{
	for (; *in; in++) {
		if (in[0] == '\\' && in[1] == '*')
			*out++ = *++in;
		else
			*out++ = *in == '*' ? WILDCARD : *in;
	}
	*out = 0;
}

/* Denies or asks wherever in a script the text stands. */
static int keep_phrase(const char *pattern, struct setting *rule, struct fault *fault)
{
	size_t size = strlen(pattern);
	AUTO(free) char *spaced = NULL;

	if (size > 2 && !strcmp(pattern + size - 2, " " WILDCARD_TEXT))
		size -= 2;
	spaced = setting_space_out(pattern, size);
	/* A first star can be no text, and then there is only one space there. */
	if (spaced &&
	    asprintf(&rule->phrase, WILDCARD_TEXT "%s" WILDCARD_TEXT, spaced + (spaced[1] == WILDCARD)) >= 0)
		return 0;
	rule->phrase = NULL;
	return out_of_memory(fault);
}

static int keep_joined(struct setting *rule, struct fault *fault)
{
	rule->pattern = setting_join_words(rule->words[0].text, rule->words + 1, rule->count - 1,
					   rule->list == DECISION_ALLOW, false);
	return rule->pattern ? 0 : out_of_memory(fault);
}

char *setting_join_words(const char *name, const struct shell_word *words, size_t count, bool keeps_apart,
			 bool has_more)
{
	size_t size = strlen(name) + sizeof(" $@");
	char *joined, *end;

	for (size_t i = 0; i < count; i++)
		size += strlen(words[i].text) + 1;
	end = joined = malloc(size);
	for (size_t i = 0; joined && i <= count; i++) {
		char *word = stpcpy(end, i > 0 ? " " : "");

		end = stpcpy(word, i > 0 ? words[i - 1].text : name);
		while (keeps_apart && (word = strchr(word, ' ')))
			*word = '\2';
	}
	if (joined && has_more)
		stpcpy(end, " $@");
	return joined;
}

static const char *find_text_flaw(const char *body, enum decision list)
{
	size_t size = strspn(body, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_");

	if (size > 0 && body[size] == ':')
		return body[size + 1] == '*' ? "\":*\" can only end a rule"
					     : "rules see a command, and not the parameters of a tool";
	if (list == DECISION_ALLOW && (strstr(body, "&&") || strpbrk(body, "|;")))
		return "each command of a list or a pipe needs a rule of its own";
	return NULL;
}

/* For a rule that is more than the words of one command: it has an operator, an assignment or a lone quote.
 */
static int parse_text(const char *body, const char *pattern, struct setting *rule, struct fault *fault)
{
	const char *flaw = find_text_flaw(body, rule->list);
	size_t size = strlen(pattern);

	setting_drop_words(rule);
	if (flaw)
		return setting_set_aside(rule, flaw, fault);
	rule->is_text = true;
	if (rule->list != DECISION_ALLOW)
		return keep_phrase(pattern, rule, fault);
	rule->is_prefix = size > 2 && !strcmp(pattern + size - 2, " " WILDCARD_TEXT);
	rule->pattern = strndup(pattern, rule->is_prefix ? size - 2 : size);
	return rule->pattern ? 0 : out_of_memory(fault);
}

static int parse_bash(char *body, struct setting *rule, struct fault *fault)
{
	char pattern[SETTINGS_RULE_SIZE_MAX + 1] = "", words[SETTINGS_RULE_SIZE_MAX + 1];
	size_t size;

	unescape(body);
	size = strlen(body);
	if (size == 0 || !strcmp(body, ":*"))
		return fault_say(fault, -EINVAL, "it names no command");
	rule->ends_in_colon = size > 2 && !strcmp(body + size - 2, ":*");
	if (rule->ends_in_colon)
		body[size - 2] = ' ';
	mark_wildcards(body, pattern);
	stpcpy(words, body);
	if (setting_parse_shell(words, rule, fault) < 0)
		return fault->code == -ENOMEM ? -ENOMEM : parse_text(body, pattern, rule, fault);
	if (rule->count == 0)
		return 0;
	size = strlen(pattern);
	if (rule->list != DECISION_ALLOW && pattern[0] == WILDCARD && pattern[size - 1] == WILDCARD &&
	    keep_phrase(pattern, rule, fault) < 0)
		return fault->code;
	return keep_joined(rule, fault);
}

/* Read and Edit */

/* As in .gitignore, a bare name is at any depth. Claude Code reads NAME/ with two stars so too. */
static bool is_at_any_depth(const char *path)
{
	const char *rest = strchrnul(path, '/');

	return rest > path && strncmp(path, "./", 2) != 0 && strcmp(path, ".") != 0 &&
	       (!rest[0] || !rest[1] || !strcmp(rest, "/**") || !strncmp(path, "**/", 3));
}

static int parse_path(char *text, struct setting *rule, struct fault *fault)
{
	char path[SETTINGS_RULE_SIZE_MAX + 32];
	size_t size = strlen(text);
	const char *body = text;
	struct fault cause;

	/* People carry it over from Bash rules, and no file's name ends so. */
	if (size > 2 && !strcmp(text + size - 2, ":*"))
		text[size - 2] = 0;
	if (!body[0] || !strcmp(body, "*"))
		body = "./";
	if (!strncmp(body, "//", 2) || body[0] == '~' || body[0] == '!' || body[0] == '$') {
		stpcpy(path, body + (body[0] == '/'));
	} else if (is_at_any_depth(body)) {
		stpcpy(stpcpy(path, SETTINGS_WORKSPACE "/**/"), body + (strncmp(body, "**/", 3) ? 0 : 3));
	} else {
		stpcpy(stpcpy(path, SETTINGS_WORKSPACE "/"), body);
		rule->is_in_worktrees = true;
	}
	if (setting_parse_path(path, rule, &cause) >= 0)
		return 0;
	return cause.code == -ENOMEM ? out_of_memory(fault) : setting_set_aside(rule, cause.text, fault);
}

/* A denial of Read keeps Claude Code from changing the file too. */
static int parse_read(char *body, struct setting *rule, struct fault *fault)
{
	rule->access = "*";
	return parse_path(body, rule, fault);
}

static int parse_edit(char *body, struct setting *rule, struct fault *fault)
{
	rule->access = "write";
	return parse_path(body, rule, fault);
}

/* WebFetch */

static int parse_fetch(char *body, struct setting *rule, struct fault *fault)
{
	struct fault cause;
	const char *star;

	if (strncmp(body, "domain:", strlen("domain:")) != 0)
		return setting_set_aside(rule, "the form is WebFetch(domain:HOST)", fault);
	if (setting_parse_host(body + strlen("domain:"), rule, &cause) < 0)
		return cause.code == -ENOMEM ? out_of_memory(fault)
					     : setting_set_aside(rule, cause.text, fault);
	/* The proxy's star is any text, so "example.*" would open hosts that anyone can register. */
	star = strrchr(rule->pattern, '*');
	if (rule->list == DECISION_ALLOW && star && (star != rule->pattern || (star[1] && star[1] != '.')))
		return setting_set_aside(rule, "a star opens hosts only as the whole first name", fault);
	return 0;
}

int settings_overrule_fetches(struct settings *settings, struct fault *fault)
{
	bool is_overruled = false;

	SETTINGS_EACH (rule, settings, SETTING_UNUSED)
		is_overruled |= rule->covers_fetching && rule->list != DECISION_ALLOW;
	for (size_t i = 0; is_overruled && i < settings->count; i++) {
		struct setting *rule = &settings->rules[i];

		if (rule->kind == SETTING_NETWORK && rule->is_claude_style && rule->list == DECISION_ALLOW &&
		    setting_set_aside(rule, "a deny or ask rule for all of WebFetch comes first", fault) < 0)
			return fault->code;
	}
	return 0;
}

static const struct tool {
	const char *names;
	int (*parse)(char *body, struct setting *rule, struct fault *fault);
	enum setting_kind kind;
	bool stands_alone; /* its bare name covers something that jobs do */
} tools[] = {
	{ "Bash", parse_bash, SETTING_SHELL, true },
	{ "Read", parse_read, SETTING_FILE, true },
	{ "Grep Glob LS NotebookRead", parse_read, SETTING_FILE, false },
	{ "Edit Write", parse_edit, SETTING_FILE, true },
	{ "MultiEdit NotebookEdit", parse_edit, SETTING_FILE, false },
	{ "WebFetch", parse_fetch, SETTING_NETWORK, false },
};

bool setting_is_claude_style(const char *text)
{
	text += strspn(text, " ");
	return isupper((unsigned char)text[0]) || text[0] == '*' || !strncmp(text, "mcp__", strlen("mcp__"));
}

/* A rule that is meant for workfs must not pass for one about a tool that workfs lacks. */
static int parse_other_tool(const char *name, struct setting *rule, struct fault *fault)
{
	static const char *const ours[] = { "shell", "file", "network", "Bash", "Read", "Edit", "Write" };

	for (size_t i = 0; i < COUNT_OF(ours); i++) {
		if (!strcasecmp(name, ours[i]))
			return fault_say(fault, -EINVAL, "letter case counts: write \"%s\"", ours[i]);
		if (rule->list != DECISION_ALLOW && isupper((unsigned char)ours[i][0]) &&
		    glob_stars_match(name, ours[i]))
			return fault_say(fault, -EINVAL,
					 "a star in a tool's name is not expanded: write a rule for each of "
					 "Bash, Read and Edit");
	}
	return setting_set_aside(rule, "workfs has no such tool", fault);
}

int setting_parse_claude(const char *name, char *body, struct setting *rule, struct fault *fault)
{
	rule->is_claude_style = true;
	rule->covers_fetching = glob_stars_match(name, "WebFetch") && (!body || !strcmp(body, "*"));
	for (const struct tool *tool = tools; tool < tools + COUNT_OF(tools); tool++) {
		if (!name_is_in(name, tool->names) || (!body && !tool->stands_alone))
			continue;
		rule->kind = tool->kind;
		return tool->parse(body ?: (char[]){ "*" }, rule, fault);
	}
	return parse_other_tool(name, rule, fault);
}
