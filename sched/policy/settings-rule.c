/* One rule's text. Its author counts on it, so a malformed one is refused and a flaw is noted. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "sched/net/endpoint.h"
#include "sched/policy/settings.h"
#include "sched/shell/words.h"

#define PATTERN_NAMES_MAX 48 /* leaves room below GLOB_NAMES_MAX for the names that are put in front */

#define KEYWORDS                                                                                             \
	"! [[ ]] { } case coproc do done elif else esac fi for function if in select then until while"
#define OPERATORS "| || |& & && < << > >>"

#define REFUSE(fault, ...) fault_say(fault, -EINVAL, __VA_ARGS__)

static int out_of_memory(struct fault *fault)
{
	return fault_set(fault, -ENOMEM, "read a rule");
}

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

static char *trim(char *text)
{
	size_t size;

	text += strspn(text, " ");
	size = strlen(text);
	while (size > 0 && text[size - 1] == ' ')
		text[--size] = 0;
	return text;
}

/* Removes a final ":*", and tells whether there was one. */
static bool cut_wildcard(char *text)
{
	size_t size = strlen(text);

	if (size < 2 || strcmp(text + size - 2, ":*") != 0)
		return false;
	text[size - 2] = 0;
	return true;
}

/* Notes a character without quotes that does less in a rule than it seems to. word is what precedes it. */
static void check_character(const char *at, const char *word, struct setting *rule)
{
	size_t size = *at == '{' ? strcspn(at, "} ") : 0;

	if (at[size] == '}' && memchr(at, ',', size))
		rule->flaw = "braces in a rule are not expanded: write a rule for each word";
	if (*at == '*' && rule->is_prefix && word[0] == '-')
		rule->flaw = "with a final \":*\" a star is literal: leave that out to make it a wildcard";
}

/* Copies the word at *cursor without its quotes, and steps past it. */
static int read_word(const char **cursor, char *word, struct setting *rule, struct fault *fault)
{
	const char *in = *cursor;
	char quote = 0, *out = word;

	word[0] = 0;
	for (; *in && (quote || *in != ' '); in++) {
		if (!quote)
			check_character(in, word, rule);
		if (*in == quote)
			quote = 0;
		else if (!quote && (*in == '\'' || *in == '"'))
			quote = *in;
		else if (!quote && *in == '\\' && in[1])
			*out++ = *++in;
		else if (!quote && strchr(rule->is_claude_style ? "|&;<>()`" : "|&;<>()`$", *in))
			return REFUSE(fault, "a rule is the words of one command, so \"%c\" needs quotes",
				      *in);
		else if (!quote && starts_with(in, ":*"))
			return REFUSE(fault, "\":*\" can only end a rule");
		else if (*in == '*' && (rule->is_claude_style || (!quote && !rule->is_prefix)))
			out = out > word && out[-1] == WILDCARD ? out : stpcpy(out, WILDCARD_TEXT);
		else
			*out++ = *in;
	}
	*out = 0;
	*cursor = in;
	return quote ? REFUSE(fault, "a quote is never closed") : 0;
}

static int read_words(const char *cursor, struct setting *rule, struct fault *fault)
{
	char word[SETTINGS_RULE_SIZE_MAX + 1];

	rule->count = 0;
	rule->words = calloc(strlen(cursor) / 2 + 1, sizeof(*rule->words));
	if (!rule->words)
		return out_of_memory(fault);
	while (*(cursor += strspn(cursor, " "))) {
		char *copy;

		if (read_word(&cursor, word, rule, fault) < 0)
			return fault->code;
		copy = strdup(word);
		if (!copy)
			return out_of_memory(fault);
		rule->words[rule->count++] = word_literal(copy);
		if (rule->list != DECISION_ALLOW && name_is_in(word, OPERATORS))
			rule->flaw = "a rule sees one command's arguments, and no pipe, list or redirection";
	}
	if (rule->count == 0 || !*basename(rule->words[0].text))
		return REFUSE(fault, "it names no command");
	if (!rule->is_prefix && rule->words[rule->count - 1].text[0] && cursor[-1] == ':')
		return REFUSE(fault, "\"*\" is missing after the final \":\"");
	return 0;
}

/* Word by word, a deny rule goes by the last name alone, so this one would deny every command. */
static bool names_folder(const struct setting *rule)
{
	const char *path = rule->words[0].text;

	return strchr(path, '/') && !strcmp(basename(path), WILDCARD_TEXT);
}

static int check_program(struct setting *rule, struct fault *fault)
{
	const char *path = rule->words[0].text;

	if (strpbrk(path, ":*?=") && strcmp(path, ":") != 0)
		return REFUSE(fault, "it must start with a command's literal name, as in shell(git log:*)");
	if (strchr(path, WILDCARD) && rule->list == DECISION_ALLOW && !rule->is_claude_style)
		return REFUSE(fault,
			      "an allow rule must start with a command's literal name, as in shell(ls *)");
	if (names_folder(rule) && !rule->is_claude_style)
		return REFUSE(fault,
			      "a deny rule goes by a program's name, and can't cover a folder of programs");
	if (name_is_in(path, KEYWORDS))
		rule->flaw = "that is a keyword of the shell, and rules see only the commands within it";
	if (strchr(path, ' ') && !strchr(path, '/'))
		rule->flaw = "the quotes make several words into one program's name";
	rule->program = word_literal(basename(path));
	return 0;
}

int setting_parse_shell(char *body, struct setting *rule, struct fault *fault)
{
	rule->is_prefix = cut_wildcard(body);
	body = trim(body);
	if (!strcmp(body, "*")) {
		rule->is_prefix = true;
		return 0;
	}
	if (read_words(body, rule, fault) < 0)
		return fault->code;
	/* A final star of its own is any further words, as ":*" is. */
	while (rule->count > 0 && word_is(&rule->words[rule->count - 1], WILDCARD_TEXT)) {
		free((char *)rule->words[--rule->count].text);
		rule->is_prefix = true;
	}
	if (rule->count == 0)
		return 0;
	if (check_program(rule, fault) < 0)
		return fault->code;
	for (size_t i = 0; i < rule->count; i++)
		rule->has_wildcard |= strchr(rule->words[i].text, WILDCARD) != NULL;
	if (rule->list == DECISION_ALLOW || names_folder(rule))
		return 0;
	rule->arguments = calloc(rule->count + 1, sizeof(*rule->arguments));
	if (!rule->arguments)
		return out_of_memory(fault);
	arguments_read(rule->program.text, rule->words + 1, rule->count - 1, rule->arguments);
	return 0;
}

static int check_variables(const char *path, struct fault *fault)
{
	for (const char *at = path; (at = strchr(at, '$')); at++) {
		size_t size = strlen(SETTINGS_WORKSPACE);

		if (starts_with(at, SETTINGS_WORKSPACE) && (at != path || (at[size] && at[size] != '/')))
			return REFUSE(fault, SETTINGS_WORKSPACE " can only be the first name of a path");
		if (starts_with(at, SETTINGS_WORKSPACE) || starts_with(at, SETTINGS_CONTEXT_ID) ||
		    (at > path && at[-1] == '\\'))
			continue;
		if (at[1] == '{' || isalpha((unsigned char)at[1]))
			return REFUSE(fault, "the only variables are " SETTINGS_WORKSPACE
					     " and " SETTINGS_CONTEXT_ID);
	}
	return 0;
}

static int check_name(const char *name, struct fault *fault)
{
	const char *brace = strchr(name, '{');
	size_t size = strlen(name), backslashes = 0;

	if (!strcmp(name, ".."))
		return REFUSE(fault, "a path can't hold \"..\"");
	if (brace && (brace == name || !strchr("\\$", brace[-1])) && strchr(brace, ','))
		return REFUSE(fault, "braces are not expanded: write a rule for each name");
	while (backslashes < size && name[size - 1 - backslashes] == '\\')
		backslashes++;
	return backslashes % 2 ? REFUSE(fault, "a name ends in a backslash") : 0;
}

/* As in .gitignore, a slash at the end doesn't tie it to one folder. */
static bool is_plain_name(const char *path)
{
	size_t size = strcspn(path, "/");

	return !path[size + strspn(path + size, "/")] && (size != 1 || path[0] != '.');
}

static const char *find_path_flaw(const char *path)
{
	if (path[0] == '!')
		return "\"!\" makes no exception: it is taken as part of a name";
	if (path[0] == '~' && isalpha((unsigned char)path[1]) && strchr(path, '/'))
		return "jobs see no user's home but their own, which is \"~\"";
	if (strchr("'\"", path[0]) && path[strlen(path) - 1] == path[0])
		return "the quotes are taken as part of the path";
	for (const char *at = path; (at = strchr(at, '\\')) && at[1]; at += 2) {
		if (isalnum((unsigned char)at[1]))
			return "a backslash only quotes: separate names with \"/\"";
	}
	return NULL;
}

int setting_parse_path(char *path, struct setting *rule, struct fault *fault)
{
	char pattern[SETTINGS_RULE_SIZE_MAX + 64] = "", *end = pattern, *name;
	size_t count = 0;

	rule->flaw = find_path_flaw(path);
	if (check_variables(path, fault) < 0)
		return fault->code;
	if (!strcmp(path, "~") || starts_with(path, "~/")) {
		end = stpcpy(end, SETTINGS_WORKSPACE "/.home");
		path++;
	} else if (starts_with(path, SETTINGS_WORKSPACE)) {
		end = stpcpy(end, SETTINGS_WORKSPACE);
		path += strlen(SETTINGS_WORKSPACE);
	} else if (path[0] != '/' && !starts_with(path, "**/") && strcmp(path, "**") != 0) {
		end = stpcpy(end, is_plain_name(path) ? SETTINGS_WORKSPACE "/**" : SETTINGS_WORKSPACE);
	}
	while ((name = strsep(&path, "/"))) {
		if (!name[0] || !strcmp(name, "."))
			continue;
		if (check_name(name, fault) < 0)
			return fault->code;
		if (++count > PATTERN_NAMES_MAX)
			return REFUSE(fault, "a path has at most %d names", PATTERN_NAMES_MAX);
		end = stpcpy(stpcpy(end, "/"), name);
	}
	rule->pattern = strdup(pattern[0] ? pattern : "/**");
	return rule->pattern ? 0 : out_of_memory(fault);
}

static int parse_file(char *body, struct setting *rule, struct fault *fault)
{
	static const char *const accesses[] = { "read", "write", "delete", "*" };
	const char *access = trim(strsep(&body, ":"));

	for (size_t i = 0; i < COUNT_OF(accesses); i++) {
		if (!strcmp(access, accesses[i]))
			rule->access = accesses[i];
	}
	if (!rule->access || !body)
		return REFUSE(fault,
			      "the form is file(ACCESS:PATH), where ACCESS is read, write, delete or *");
	cut_wildcard(body);
	body = trim(body);
	if (!body[0])
		return REFUSE(fault, "it names no path");
	return setting_parse_path(strcmp(body, "*") != 0 ? body : (char[]){ "**" }, rule, fault);
}

int setting_parse_host(char *host, struct setting *rule, struct fault *fault)
{
	struct endpoint endpoint;

	host = trim(host);
	for (char *at = host; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	if (endpoint_parse_domain(host, ENDPOINT_ANY_PORT, &endpoint, fault) < 0)
		return REFUSE(fault, "a host is a name or address, such as example.org, *.example.org or *");
	rule->access = "outbound";
	rule->pattern = strdup(host);
	return rule->pattern ? 0 : out_of_memory(fault);
}

static int parse_network(char *body, struct setting *rule, struct fault *fault)
{
	const char *direction = trim(strsep(&body, ":"));

	if (strcmp(direction, "outbound") != 0 || !body)
		return REFUSE(fault, "the form is network(outbound:HOST)");
	cut_wildcard(body);
	return setting_parse_host(body, rule, fault);
}

static int check_text(const char *text, struct fault *fault)
{
	if (strlen(text) > SETTINGS_RULE_SIZE_MAX)
		return REFUSE(fault, "it is longer than %d bytes", SETTINGS_RULE_SIZE_MAX);
	for (const char *at = text; *at; at++) {
		if ((unsigned char)*at < ' ' || *at == 0x7f || starts_with(at, "\xc2\xa0"))
			return REFUSE(fault, "it holds a control character or a no-break space");
	}
	return 0;
}

static int parse_kind(const char *kind, char *body, struct setting *rule, struct fault *fault)
{
	static const struct {
		const char *name;
		int (*parse)(char *body, struct setting *rule, struct fault *fault);
	} kinds[] = {
		[SETTING_SHELL] = { "shell", setting_parse_shell },
		[SETTING_FILE] = { "file", parse_file },
		[SETTING_NETWORK] = { "network", parse_network },
	};

	for (size_t i = 0; i < COUNT_OF(kinds); i++) {
		if (strcmp(kind, kinds[i].name) != 0)
			continue;
		rule->kind = (enum setting_kind)i;
		if (rule->kind != SETTING_SHELL && rule->list == DECISION_ASK)
			return REFUSE(fault, "only a command can wait for approval: put it under \"deny\"");
		return kinds[i].parse(body, rule, fault);
	}
	return REFUSE(fault,
		      "unknown kind \"%.60s\": the kinds are shell, file and network, and Bash, Read, Edit, "
		      "Write and WebFetch",
		      kind);
}

int setting_parse(const char *text, struct setting *rule, struct fault *fault)
{
	bool is_claude_style = setting_is_claude_style(text), is_closed;
	char copy[SETTINGS_RULE_SIZE_MAX + 1], *body;
	const char *kind;

	rule->text = strdup(text);
	if (!rule->text)
		return out_of_memory(fault);
	/* Claude Code saves an approved script of any shape as a rule. To leave one out only asks more. */
	if (check_text(text, fault) < 0)
		return is_claude_style && rule->list == DECISION_ALLOW
			       ? setting_set_aside(rule, fault->text, fault)
			       : fault->code;
	stpcpy(copy, text);
	body = trim(copy);
	kind = trim(strsep(&body, "("));
	if (!body && is_claude_style)
		return setting_parse_claude(kind, NULL, rule, fault);
	is_closed = body && body[0] && body[strlen(body) - 1] == ')';
	if (!is_closed)
		return REFUSE(fault, "the form is KIND(...), as in shell(git log:*)");
	body[strlen(body) - 1] = 0;
	return (is_claude_style ? setting_parse_claude : parse_kind)(kind, trim(body), rule, fault);
}

void setting_drop_words(struct setting *rule)
{
	while (rule->count > 0)
		free((char *)rule->words[--rule->count].text);
	free(TAKE(rule->words));
	free(TAKE(rule->arguments));
	rule->flaw = NULL;
}

void setting_clear(struct setting *rule)
{
	setting_drop_words(rule);
	free(rule->text);
	free(rule->pattern);
	free(rule->phrase);
	free(rule->why_unused);
}
