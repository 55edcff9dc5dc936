/* Tells which program a command runs, and holds the checks of one package or address. */
#include <ctype.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "sched/egress/endpoint.h"
#include "sched/policy/sources-inquiry.h"

bool word_is_in(const char *word, const char *list)
{
	for (size_t size; word && list && *list; list += size + (list[size] != 0)) {
		size = strcspn(list, " ");
		if (!strncmp(word, list, size) && !word[size])
			return true;
	}
	return false;
}

void inquiry_raise(struct inquiry *inquiry, enum decision decision, const char *section, const char *key,
		   const char *format, ...)
{
	char rule[160], place[400] = "", why[1024];
	va_list arguments;

	snprintf(rule, sizeof(rule), "%s%s%s%s", section ?: "package_managers.",
		 section ? "" : inquiry->manager->name, key ? "." : "", key ?: "");
	if (inquiry->file && inquiry->line)
		snprintf(place, sizeof(place), "\"%.300s\", line %zu: ", inquiry->file, inquiry->line);
	else if (inquiry->file)
		snprintf(place, sizeof(place), "\"%.300s\": ", inquiry->file);
	va_start(arguments, format);
	vsnprintf(why, sizeof(why), format, arguments);
	va_end(arguments);
	if (judgement_raise(inquiry->judgement, decision, rule, inquiry->invocation->part, "%s%s", place,
			    why) < 0)
		inquiry->error = -ENOMEM;
}

void inquiry_doubt(struct inquiry *inquiry, const char *format, ...)
{
	char cause[800];
	va_list arguments;

	if (!inquiry->manager)
		return;
	va_start(arguments, format);
	vsnprintf(cause, sizeof(cause), format, arguments);
	va_end(arguments);
	inquiry_raise(inquiry, DECISION_ASK, NULL, NULL, "%s, so it can't be checked against " SOURCES_FILE,
		      cause);
}

void inquiry_cap(struct inquiry *inquiry, int64_t bytes)
{
	if (bytes > inquiry->judgement->max_added_bytes)
		inquiry->judgement->max_added_bytes = bytes;
}

static const char *find_match(const struct names *patterns, const char *name)
{
	for (size_t i = 0; name[0] && i < patterns->count; i++) {
		const char *pattern = patterns->items[i];

		if ((strchr(pattern, '*') ? fnmatch(pattern, name, 0) : strcmp(pattern, name)) == 0)
			return pattern;
	}
	return NULL;
}

void inquiry_check_package(struct inquiry *inquiry, const char *text)
{
	struct package package;

	if (!text) {
		inquiry_doubt(inquiry, "an argument is computed");
		return;
	}
	/* Python strips more kinds of space than ASCII has. */
	if ((unsigned char)text[strspn(text, " \t")] > '~' || (text[0] >= 0x1c && text[0] < ' '))
		inquiry_doubt(inquiry, "a name starts with an unusual character");
	package_parse(inquiry->ecosystem, text, &package);
	for (size_t i = 0; inquiry->manager && i < COUNT_OF(package.names); i++) {
		const char *blocked = find_match(&inquiry->manager->blocked, package.names[i]);

		if (blocked)
			inquiry_raise(inquiry, DECISION_DENY, NULL, "blocked_packages",
				      SOURCES_FILE " blocks the package %s", blocked);
	}
	if (package.url[0] && package.is_git)
		inquiry_check_remote(inquiry, package.url);
	else if (package.url[0])
		inquiry_check_download(inquiry, package.url);
}

/* Whether there is a remote to compare. Messages never repeat url, which may hold a password. */
static bool parse_address(struct inquiry *inquiry, const char *url, struct remote *ret)
{
	enum remote_kind kind = url ? remote_parse(url, ret) : REMOTE_LOCAL;

	if (!url)
		inquiry_doubt(inquiry, "an address is computed");
	if (inquiry->manager && kind == REMOTE_INVALID)
		inquiry_raise(inquiry, DECISION_DENY, NULL, "registries",
			      "an address is malformed or holds \"..\"");
	return inquiry->manager && kind == REMOTE_NETWORK;
}

static bool is_in_registry(const struct manager *manager, const struct remote *remote)
{
	for (size_t i = 0; i < manager->registry_count; i++)
		if (remote_is_beneath(manager->registries[i].url, remote))
			return true;
	return false;
}

void inquiry_check_index(struct inquiry *inquiry, const char *url)
{
	struct remote remote;

	if (parse_address(inquiry, url, &remote) && !is_in_registry(inquiry->manager, &remote))
		inquiry_raise(inquiry, DECISION_DENY, NULL, "registries",
			      SOURCES_FILE " does not declare this registry on %s", remote.host);
}

static bool has_domain(const struct names *domains, const struct remote *remote)
{
	struct endpoint endpoint;
	struct fault ignored;

	for (size_t i = 0; i < domains->count; i++)
		if (endpoint_parse_domain(domains->items[i], ENDPOINT_ANY_PORT, &endpoint, &ignored) == 0 &&
		    endpoint_covers(&endpoint, remote->host, remote->port))
			return true;
	return false;
}

static bool has_endpoint(const struct names *endpoints, const struct remote *remote)
{
	struct endpoint endpoint;
	struct fault ignored;

	for (size_t i = 0; i < endpoints->count; i++)
		if (endpoint_parse(endpoints->items[i], &endpoint, &ignored) == 0 &&
		    endpoint_covers(&endpoint, remote->host, remote->port))
			return true;
	return false;
}

void inquiry_check_download(struct inquiry *inquiry, const char *url)
{
	const struct sources *sources = inquiry->sources;
	struct remote remote;

	if (!parse_address(inquiry, url, &remote) || is_in_registry(inquiry->manager, &remote))
		return;
	if (has_domain(&sources->blocked_domains, &remote))
		inquiry_raise(inquiry, DECISION_DENY, "web_access", "blocked_domains",
			      SOURCES_FILE " blocks %s", remote.host);
	else if (!sources->is_web_enabled || !(has_domain(&sources->allowed_domains, &remote) ||
					       has_endpoint(&sources->allowed_endpoints, &remote)))
		inquiry_raise(inquiry, DECISION_DENY, "web_access", "allowed_domains",
			      SOURCES_FILE
			      " has neither a registry nor an allowed domain for this address on %s",
			      remote.host);
}

/* Finds the module of "python [OPTION...] -m MODULE", and leaves *words at what follows. "" if none is run.
 */
static const char *python_module(struct words *words)
{
	for (size_t i = 0; i < words->count && words->items[i] && words->items[i][0] == '-'; i++) {
		const char *word = words->items[i], *letter = word + strcspn(word, "cmWX");

		if (word[1] == '-' || !word[1]) {
			if (!word[1] || !word[2])
				break;
			i += !strcmp(word, "--check-hash-based-pycs");
		} else if (*letter == 'c') {
			break;
		} else if (*letter == 'm' && (letter[1] || i + 1 < words->count)) {
			const char *module = letter[1] ? letter + 1 : words->items[++i];

			*words = words_from(*words, i + 1);
			return word_is_in(module, "pip.__main__ pip._internal.cli.main") ? "pip" : module;
		} else {
			i += *letter && !letter[1];
		}
	}
	return "";
}

bool sources_is_python(const char *program)
{
	size_t size = strlen(program);

	while (size > 0 && strchr("0123456789.t", program[size - 1]))
		size--;
	return (size == 6 && !strncmp(program, "python", 6)) || (size == 4 && !strncmp(program, "pypy", 4));
}

/* A program that is named by another path would not install there. */
static bool uses_venv(const char *program)
{
	const char *found = strstr(program, ".venv/bin/");

	return !strchr(program, '/') || (found && (found == program || found[-1] == '/'));
}

static void judge_manager(struct inquiry *inquiry, const char *path, const char *program, struct words words)
{
	const char *family = sources_manager_of(program);
	const struct manager *manager = sources_find_manager(inquiry->sources, family ?: program);

	inquiry->manager = manager;
	if (manager && !manager->is_enabled)
		inquiry_raise(inquiry, DECISION_DENY, NULL, "enabled", SOURCES_FILE " disables %s",
			      manager->name);
	else if (!manager && family && inquiry->sources->has_managers)
		inquiry_raise(inquiry, DECISION_DENY, "package_managers", NULL,
			      SOURCES_FILE " lists its package managers, and %s is not among them", family);
	else if (family && installer_judge(inquiry, program, words) && uses_venv(path))
		inquiry->judgement->wants_venv = true;
	else if (!family && manager)
		inquiry_cap(inquiry, manager->max_install_bytes);
}

void inquiry_judge_command(struct inquiry *inquiry, struct words words)
{
	const char *path = words.items[0], *program = basename(path);

	words = words_from(words, 1);
	if (!strcmp(program, "git")) {
		git_judge(inquiry, words);
		return;
	}
	if (sources_is_python(program))
		program = python_module(&words);
	if (program)
		judge_manager(inquiry, path, program, words);
	else if (inquiry->sources->has_managers)
		inquiry_raise(inquiry, DECISION_ASK, "package_managers", NULL,
			      "the module that Python runs is computed, and may be pip");
}

static bool is_checked(const struct sources *sources, const char *program)
{
	if (!strcmp(program, "git"))
		return sources->has_git;
	return sources->has_managers &&
	       (sources_manager_of(program) || sources_find_manager(sources, program));
}

bool sources_are_named_in(const struct sources *sources, const char *text)
{
	while (sources && *text) {
		char word[64] = "";
		size_t size = 0;

		for (; isalnum((unsigned char)*text) || *text == '.' || *text == '_' || *text == '-'; text++)
			if (size < sizeof(word) - 1)
				word[size++] = (char)tolower((unsigned char)*text);
		if (size == 0)
			text++;
		else if (is_checked(sources, word))
			return true;
	}
	return false;
}

int sources_judge(const struct sources *sources, const struct invocation *invocation,
		  struct judgement *judgement, struct fault *fault)
{
	static const struct sources nothing_declared;
	struct inquiry inquiry = {
		.sources = sources ?: &nothing_declared,
		.invocation = invocation,
		.judgement = judgement,
		.folder = invocation->folder,
	};

	inquiry_judge_command(&inquiry, (struct words){ invocation->words, invocation->count });
	return inquiry.error < 0 ? fault_set(fault, inquiry.error, "judge a command by " SOURCES_FILE) : 0;
}
