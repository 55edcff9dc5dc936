/*
 * Reads the command lines of pip, npm, conda and their kin, from a table for each.
 *
 * The tables need not be whole. The value of an option that they lack is taken for a package,
 * which errs on the strict side.
 */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "sched/sources/check.h"

enum role {
	ROLE_INDEX,
	ROLE_DOWNLOAD,
	ROLE_REQUIREMENTS,
	ROLE_PACKAGE,
	ROLE_FOLDER,
	ROLE_OTHER, /* it takes a value that does not matter here */
	ROLE_NONE,
};

/* Each string is a list for word_is_in. */
struct tool {
	const char *programs;
	enum ecosystem ecosystem;
	const char *variable_prefix;    /* of variables that stand for options */
	const char *options[ROLE_NONE]; /* without dashes */
	const char *groups;             /* verbs that another follows */
	const char *installs;           /* verbs that packages follow */
	const char *fetches;            /* one package follows, and then its arguments */
	const char *runs;               /* a command follows */
	const char *reads;              /* files follow, or are implied */
	const char *others;
};

/* The last is for any other name of pip. */
static const struct tool tools[] = {
	{
		.programs = "uv uvx",
		.ecosystem = ECOSYSTEM_PIP,
		.variable_prefix = "UV_",
		.options[ROLE_INDEX] = "i index index-url extra-index-url default-index",
		.options[ROLE_DOWNLOAD] = "f find-links",
		.options[ROLE_REQUIREMENTS] = ("r c b requirement requirements constraint constraints "
					       "override overrides with-requirements"),
		.options[ROLE_PACKAGE] = "e editable w with with-editable from",
		.options[ROLE_FOLDER] = "directory",
		.options[ROLE_OTHER] = ("p python target prefix project cache-dir config-file extra group "
					"no-binary only-binary o output-file"),
		.groups = "pip tool",
		.installs = "install add upgrade",
		.runs = "run",
		.reads = "sync",
		.others = ("list show freeze tree check uninstall remove venv init lock compile cache python "
			   "help version"),
	},
	{
		.programs = "pipx",
		.ecosystem = ECOSYSTEM_PIP,
		.variable_prefix = "PIP_",
		.options[ROLE_INDEX] = "i index-url extra-index-url",
		.options[ROLE_DOWNLOAD] = "find-links",
		.options[ROLE_REQUIREMENTS] = "r requirement",
		.options[ROLE_PACKAGE] = "spec preinstall",
		.options[ROLE_OTHER] = "python suffix",
		.installs = "install inject upgrade reinstall runpip",
		.fetches = "run",
		.others = "list uninstall uninject ensurepath",
	},
	{
		.programs = "npm npx yarn yarnpkg pnpm pnpx",
		.ecosystem = ECOSYSTEM_NPM,
		.variable_prefix = "NPM_CONFIG_",
		.options[ROLE_INDEX] = "registry",
		.options[ROLE_PACKAGE] = "package",
		.options[ROLE_FOLDER] = "C prefix cwd dir",
		.options[ROLE_OTHER] = "cache tag workspace filter omit include loglevel userconfig c call",
		.groups = "global workspace",
		.installs = ("install i in ins inst insta instal isnt isnta isntal isntall add install-test "
			     "it update up upgrade udpate link ln pack"),
		.fetches = "exec x dlx",
		.reads = "ci clean-install ic install-clean isntall-clean install-ci-test cit",
		.others = ("run run-script test t start build ls list view info uninstall remove rm init "
			   "publish help audit"),
	},
	{
		.programs = "conda mamba micromamba",
		.ecosystem = ECOSYSTEM_CONDA,
		.variable_prefix = "CONDA_",
		.options[ROLE_INDEX] = "c channel channels",
		.options[ROLE_REQUIREMENTS] = "f file",
		.options[ROLE_FOLDER] = "cwd",
		.options[ROLE_OTHER] = "n name p prefix r root-prefix",
		.groups = "env",
		.installs = "install create update upgrade",
		.runs = "run",
		.others = "list info search remove uninstall activate deactivate clean export",
	},
	{
		.programs = "pip",
		.ecosystem = ECOSYSTEM_PIP,
		.variable_prefix = "PIP_",
		.options[ROLE_INDEX] = "i index-url extra-index-url pypi-url",
		.options[ROLE_DOWNLOAD] = "f find-links",
		.options[ROLE_REQUIREMENTS] = "r c requirement constraint build-constraint",
		.options[ROLE_PACKAGE] = "e editable",
		.options[ROLE_OTHER] =
			("t d w C target dest wheel-dir prefix root src python log cache-dir proxy cert "
			 "client-cert timeout retries trusted-host platform python-version implementation "
			 "abi root-user-action use-feature use-deprecated keyring-provider "
			 "no-binary only-binary upgrade-strategy report progress-bar config-settings "
			 "global-option install-option hash exists-action"),
		.installs = "install download wheel",
		.others = ("list show freeze uninstall check search cache index hash help debug inspect "
			   "completion"),
	},
};

struct scan {
	struct source_check *check;
	const struct tool *tool;
	struct words words;
	size_t next;
	bool is_past_options;
	bool may_be_value; /* the word before was an option that the table lacks */
	bool has_package_option;
};

static enum role role_of(const struct tool *tool, const char *name)
{
	enum role role = 0;

	while (role < ROLE_NONE && !word_is_in(name, tool->options[role]))
		role++;
	return role;
}

/* pip, npm and conda take the start of a long option for the whole. */
static enum role role_of_long(const struct tool *tool, const char *name)
{
	enum role role = name[0] && name[1] ? role_of(tool, name) : ROLE_NONE;
	size_t size = strlen(name);

	if (tool->ecosystem == ECOSYSTEM_NPM && name[0] == '@' && strstr(name, ":registry"))
		return ROLE_INDEX;
	if (role != ROLE_NONE || size == 0 || word_is_in(name, "pre dev"))
		return role;
	for (role = 0; role < ROLE_OTHER; role++)
		for (const char *at = tool->options[role]; at && *at; at += strspn(at, " ")) {
			size_t length = strcspn(at, " ");

			if (length > size && !strncmp(at, name, size))
				return role;
			at += length;
		}
	return ROLE_NONE;
}

static void check_value(struct scan *scan, enum role role, const char *value)
{
	struct source_check *check = scan->check;
	const char *equals = value ? value + strcspn(value, "=:/") : NULL;

	if (role == ROLE_INDEX) /* uv's may be NAME=URL */
		source_check_index(check, equals && *equals == '=' ? equals + 1 : value);
	else if (role == ROLE_DOWNLOAD)
		source_check_download(check, value);
	else if (role == ROLE_REQUIREMENTS && value && scan->tool->ecosystem == ECOSYSTEM_CONDA &&
		 (strcasestr(value, ".yml") || strcasestr(value, ".yaml")))
		source_check_ask(check, "\"%.300s\" is YAML", value);
	else if (role == ROLE_REQUIREMENTS)
		source_check_requirements(check, value);
	else if (role == ROLE_PACKAGE)
		source_check_package(check, value);
	else if (role == ROLE_FOLDER)
		check->folder = NULL;
}

static void scan_option(struct scan *scan, const char *word)
{
	enum role role = ROLE_NONE;
	const char *value = NULL;
	char name[256] = "";

	if (word[1] == '-') {
		snprintf(name, sizeof(name), "%.*s", (int)strcspn(word + 2, "="), word + 2);
		role = role_of_long(scan->tool, name);
		value = strchr(word, '=') ? strchr(word, '=') + 1 : NULL;
	}
	for (size_t i = 1; word[1] != '-' && word[i] && role == ROLE_NONE; i++) {
		name[0] = word[i];
		role = role_of(scan->tool, name);
		value = word[i + 1] ? word + i + 1 + (word[i + 1] == '=') : NULL;
	}
	scan->may_be_value =
		role == ROLE_NONE && !strchr(word, '=') && !word_is_in(word, "-y --yes -q --quiet");
	if (!strcmp(name, "pip-args"))
		source_check_ask(scan->check, "options are passed on to pip");
	if (role == ROLE_NONE || (!value && scan->next == scan->words.count))
		return;
	scan->has_package_option |= word_is_in(name, "package from spec");
	check_value(scan, role, value ?: scan->words.items[scan->next++]);
}

/* Checks the options before the next other word, and steps past that. False if there is none. */
static bool scan_next(struct scan *scan, const char **ret)
{
	scan->may_be_value = false;
	while (scan->next < scan->words.count) {
		const char *word = scan->words.items[scan->next++];

		if (!word || scan->is_past_options || word[0] != '-' || !word[1]) {
			*ret = word;
			return true;
		}
		if (!strcmp(word, "--"))
			scan->is_past_options = true;
		else
			scan_option(scan, word);
	}
	return false;
}

void installer_judge_options(struct source_check *check, struct words words)
{
	struct scan scan = { .check = check, .tool = &tools[COUNT_OF(tools) - 1], .words = words };

	for (const char *word; scan_next(&scan, &word);)
		source_check_package(check, word);
}

static void check_list(struct scan *scan, enum role role, const char *list)
{
	AUTO(free) char *copy = list ? strdup(list) : NULL;
	char *rest = copy;

	if (!copy)
		check_value(scan, role, NULL);
	for (char *value; (value = strsep(&rest, scan->tool->ecosystem == ECOSYSTEM_CONDA ? ", " : " \t\n"));)
		if (value[0])
			check_value(scan, role, value);
}

/* The role of a setting such as INDEX_URL, global.index-url or @scope:registry. */
static enum role role_of_setting(const struct tool *tool, const char *key)
{
	char name[64] = "";
	size_t size = 0;

	for (; *key && *key != '='; key++) {
		if (*key == '.' || *key == ':')
			size = 0;
		else if (size < sizeof(name) - 1)
			name[size++] = (char)(*key == '_' ? '-' : tolower((unsigned char)*key));
		name[size] = 0;
	}
	return size > 1 ? role_of(tool, name) : ROLE_NONE;
}

static void scan_variables(struct scan *scan)
{
	size_t size = strlen(scan->tool->variable_prefix);

	for (const char *const *entry = scan->check->invocation->env; entry && *entry; entry++) {
		const char *equals = strchr(*entry, '=');

		if (!strncasecmp(*entry, scan->tool->variable_prefix, size))
			check_list(scan, role_of_setting(scan->tool, *entry + size),
				   equals ? equals + 1 : NULL);
	}
}

/* "config set KEY VALUE", or KEY=VALUE. */
static void scan_settings(struct scan *scan)
{
	for (const char *word; scan_next(scan, &word);) {
		enum role role = word ? role_of_setting(scan->tool, word) : ROLE_NONE;

		if (role > ROLE_PACKAGE)
			continue;
		if (strchr(word, '='))
			check_list(scan, role, strchr(word, '=') + 1);
		else if (scan_next(scan, &word))
			check_list(scan, role, word);
	}
}

/* NULL if there is none, or it is computed. *ret_group is the verb before it, or "". */
static const char *scan_verb(struct scan *scan, const char **ret_group)
{
	const struct tool *tool = scan->tool;

	for (const char *word; scan_next(scan, &word);) {
		if (!word) {
			source_check_ask(scan->check, "the subcommand is computed");
			if (scan->check->manager)
				source_check_cap(scan->check, scan->check->manager->max_install_bytes);
			return NULL;
		}
		if (word_is_in(word, tool->groups))
			*ret_group = word;
		else if (word_is_in(word, tool->installs) || word_is_in(word, tool->fetches) ||
			 word_is_in(word, tool->runs) || word_is_in(word, tool->reads) ||
			 (!scan->may_be_value &&
			  (word_is_in(word, tool->others) || word_is_in(word, "config set"))))
			return word;
	}
	return NULL;
}

/* What follows is a command, and with is_package its name is that of a package too. */
static void scan_command(struct scan *scan, bool is_package)
{
	const char *word;
	struct source_check inner;

	do {
		if (!scan_next(scan, &word))
			return;
		if (!word || (is_package && !scan->has_package_option))
			source_check_package(scan->check, word);
	} while (word && scan->may_be_value && !sources_manager_of(basename(word)));
	inner = *scan->check;
	if (++inner.depth > SOURCE_CHECK_DEPTH_MAX)
		source_check_ask(&inner, "commands are nested more than %d deep", SOURCE_CHECK_DEPTH_MAX);
	else if (word)
		source_check_command(&inner, words_from(scan->words, scan->next - 1));
	scan->check->error = inner.error;
}

static void scan_packages(struct scan *scan, const char *verb)
{
	bool is_reading = word_is_in(verb, scan->tool->reads), has_words = false;

	for (const char *word; scan_next(scan, &word); has_words = true)
		check_value(scan, is_reading ? ROLE_REQUIREMENTS : ROLE_PACKAGE, word);
	if (!has_words && scan->tool->ecosystem == ECOSYSTEM_NPM)
		source_check_package_json(scan->check);
}

bool installer_judge(struct source_check *check, const char *program, struct words words)
{
	const struct tool *tool = tools, *pip = &tools[COUNT_OF(tools) - 1];
	struct scan scan = { .check = check, .words = words };
	const char *verb, *group = "";
	bool is_runner = word_is_in(program, "npx pnpx uvx");

	while (tool != pip && !word_is_in(program, tool->programs))
		tool++;
	scan.tool = tool;
	check->ecosystem = tool->ecosystem;
	scan_variables(&scan);
	verb = is_runner ? "" : scan_verb(&scan, &group);
	if (!verb && words.count == 0 && word_is_in(program, "yarn yarnpkg"))
		verb = "install";
	if (is_runner || word_is_in(verb, tool->fetches) || word_is_in(verb, tool->runs)) {
		scan_command(&scan, !word_is_in(verb, tool->runs) || !strcmp(group, "tool"));
	} else if (word_is_in(verb, tool->installs) || word_is_in(verb, tool->reads)) {
		scan_packages(&scan, verb);
	} else if (word_is_in(verb, "config set")) {
		scan_settings(&scan);
		return false;
	} else if (verb || !check->invocation->has_more) {
		for (const char *word; tool == pip && scan_next(&scan, &word);)
			continue;
		return false;
	}
	if (check->invocation->has_more)
		source_check_ask(check, "arguments are added as it runs");
	if (check->manager)
		source_check_cap(check, check->manager->max_install_bytes);
	return tool == pip && word_is_in(verb, "install");
}
