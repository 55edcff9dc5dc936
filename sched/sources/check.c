/* Checks one package or address against sources.json, and raises the judgement. */
#include "sched/sources/check.h"

#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "sched/net/endpoint.h"

#define WORDS_COMPARED_MAX 4000000

void source_check_raise(struct source_check *check, enum decision decision, const char *section,
			const char *key, const char *format, ...)
{
	char rule[160], place[400] = "", why[1024];
	va_list arguments;

	snprintf(rule, sizeof(rule), "%s%s%s%s", section ?: "package_managers.",
		 section ? "" : check->manager->name, key ? "." : "", key ?: "");
	if (check->file && check->line)
		snprintf(place, sizeof(place), "\"%.300s\", line %zu: ", check->file, check->line);
	else if (check->file)
		snprintf(place, sizeof(place), "\"%.300s\": ", check->file);
	va_start(arguments, format);
	vsnprintf(why, sizeof(why), format, arguments);
	va_end(arguments);
	if (judgement_raise(check->judgement, decision, rule, check->invocation->part, "%s%s", place, why) <
	    0)
		check->error = -ENOMEM;
}

void source_check_ask(struct source_check *check, const char *format, ...)
{
	char cause[800];
	va_list arguments;

	if (!check->manager ||
	    (check->manager->blocked.count == 0 && !check->invocation->subject->reaches_any_host))
		return;
	va_start(arguments, format);
	vsnprintf(cause, sizeof(cause), format, arguments);
	va_end(arguments);
	source_check_raise(check, DECISION_ASK, NULL, NULL,
			   "%s, so it can't be checked against " SOURCES_FILE, cause);
}

void source_check_cap(struct source_check *check, int64_t bytes)
{
	if (bytes > check->judgement->max_added_bytes)
		check->judgement->max_added_bytes = bytes;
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

void source_check_package(struct source_check *check, const char *text)
{
	struct package package;

	if (!text) {
		source_check_ask(check, "an argument is computed");
		return;
	}
	/* Python strips more kinds of space than ASCII has. */
	if ((unsigned char)text[strspn(text, " \t")] > '~' || (text[0] >= 0x1c && text[0] < ' '))
		source_check_ask(check, "a name starts with an unusual character");
	package_parse(check->ecosystem, text, &package);
	for (size_t i = 0; check->manager && i < COUNT_OF(package.names); i++) {
		const char *blocked = find_match(&check->manager->blocked, package.names[i]);

		if (blocked)
			source_check_raise(check, DECISION_DENY, NULL, "blocked_packages",
					   SOURCES_FILE " blocks the package %s", blocked);
	}
	if (package.url[0] && package.is_git)
		source_check_remote(check, package.url);
	else if (package.url[0])
		source_check_download(check, package.url);
}

/* Copies the next word, cut short if need be, and returns where it ends. NULL at the end of the text. */
static const char *word_next(const char *at, const char *end, char word[PACKAGE_NAME_MAX])
{
	static const char breaks[] = " \t\r\n'\"`;&|()<>{},=\\";
	size_t size;

	while (at < end && strchr(breaks, *at))
		at++;
	if (at == end)
		return NULL;
	size = strcspn(at, breaks);
	snprintf(word, PACKAGE_NAME_MAX, "%.*s", (int)size, at);
	return at + size;
}

static bool words_name_blocked(const struct manager *manager, const char *text, const char *end)
{
	char word[PACKAGE_NAME_MAX];
	struct package package;
	size_t compared = 0;

	while (manager->blocked.count > 0 && (text = word_next(text, end, word))) {
		package_parse(manager->ecosystem, word, &package);
		compared += manager->blocked.count;
		if (compared > WORDS_COMPARED_MAX || find_match(&manager->blocked, package.names[0]) ||
		    find_match(&manager->blocked, package.names[1]))
			return true;
	}
	return false;
}

bool sources_forbid_words(const struct sources *sources, const char *text, size_t size)
{
	bool was_searched[ECOSYSTEM_OTHER + 1] = { false };
	char word[PACKAGE_NAME_MAX];

	for (const char *at = text; sources->has_managers && (at = word_next(at, text + size, word));) {
		const char *family = sources_manager_of(basename(word));
		const struct manager *manager = family ? sources_find_manager(sources, family) : NULL;

		if (!family || (manager && was_searched[manager->ecosystem]))
			continue;
		if (!manager || !manager->is_enabled || words_name_blocked(manager, text, text + size))
			return true;
		was_searched[manager->ecosystem] = true;
	}
	return false;
}

/* Whether there is a remote to compare. Messages never repeat url, which may hold a password. */
static bool parse_address(struct source_check *check, const char *url, struct remote *ret)
{
	enum remote_kind kind = url ? remote_parse(url, ret) : REMOTE_LOCAL;

	if (!url && check->invocation->subject->reaches_any_host)
		source_check_ask(check, "an address is computed");
	if (check->manager && kind == REMOTE_INVALID)
		source_check_raise(check, DECISION_DENY, NULL, "registries",
				   "an address is malformed or holds \"..\"");
	return check->manager && kind == REMOTE_NETWORK;
}

static bool is_in_registry(const struct manager *manager, const struct remote *remote)
{
	for (size_t i = 0; i < manager->registry_count; i++)
		if (remote_is_beneath(manager->registries[i].url, remote))
			return true;
	return false;
}

void source_check_index(struct source_check *check, const char *url)
{
	struct remote remote;

	if (parse_address(check, url, &remote) && !is_in_registry(check->manager, &remote))
		source_check_raise(check, DECISION_DENY, NULL, "registries",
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

void source_check_download(struct source_check *check, const char *url)
{
	const struct sources *sources = check->sources;
	struct remote remote;

	if (!parse_address(check, url, &remote) || is_in_registry(check->manager, &remote))
		return;
	if (has_domain(&sources->blocked_domains, &remote))
		source_check_raise(check, DECISION_DENY, "web_access", "blocked_domains",
				   SOURCES_FILE " blocks %s", remote.host);
	else if (!sources->is_web_enabled || !(has_domain(&sources->allowed_domains, &remote) ||
					       has_endpoint(&sources->allowed_endpoints, &remote)))
		source_check_raise(check, DECISION_DENY, "web_access", "allowed_domains",
				   SOURCES_FILE
				   " has neither a registry nor an allowed domain for this address on %s",
				   remote.host);
}
