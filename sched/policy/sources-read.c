/* Reads sources.json. Each object has a table of its keys, and fills the struct that is its target. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "sched/config/config.h"
#include "sched/config/reader.h"
#include "sched/net/endpoint.h"
#include "sched/policy/sources-declared.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define MANAGERS_MAX 64
#define REGISTRIES_MAX 16
#define LIST_LENGTH_MAX 10000
#define YEAR_MS (365LL * 24 * 3600 * 1000)
#define FIELD(member) AT(sources, member)
#define LIST(read, what) ITEMS(read, what, LIST_LENGTH_MAX)

/* It may be an element of an array, which the refusal has to fit too. */
static int read_section(const struct reader *reader, const struct key *keys, void *target)
{
	if (!json_is_object(reader->value))
		return REFUSE(reader, "\"%s\" needs an object here", reader->name);
	return reader_fill(reader, keys, target);
}

static int read_megabytes(const struct reader *reader)
{
	double value = json_number_value(reader->value);

	if (value < 0.001 || value > 1e9)
		return REFUSE(reader, "\"%s\" must be a number from 0.001 to 1000000000", reader->name);
	*(int64_t *)reader->target = (int64_t)(value * (1 << 20));
	return 0;
}

static int read_cap(const struct reader *reader)
{
	struct fault *cap_refusal = reader->state;

	if (cap_refusal->code == 0) {
		jsonfile_refuse(reader->file, reader->offset, cap_refusal,
				BIND_SETTING " can't enforce \"%s\"", reader->name);
		fault_remedy(cap_refusal, "remove the key, " BIND_OR_FUSE);
	}
	return read_megabytes(reader);
}

/* For a string that only describes. */
static int check_text(const struct reader *reader)
{
	if (!reader_text(reader, REMOTE_SIZE_MAX - 1)[0])
		return REFUSE(reader, "\"%s\" needs a string of 1 to %d bytes with no control character",
			      reader->name, REMOTE_SIZE_MAX - 1);
	return 0;
}

static int read_text(const struct reader *reader)
{
	return check_text(reader) < 0 ? reader->fault->code
				      : reader_keep(reader, json_string_value(reader->value));
}

static int read_registry_url(const struct reader *reader)
{
	const char *url = json_string_value(reader->value) ?: "";
	struct remote remote;
	bool is_web = remote_parse(url, &remote) == REMOTE_NETWORK &&
		      (!strcmp(remote.scheme, "https") || !strcmp(remote.scheme, "http"));

	if (strpbrk(url, " ,") || (!is_web && strncmp(url, "file:///", 8) != 0))
		return REFUSE(reader,
			      "\"url\" must be an https://, http:// or file:/// URL with no space or comma");
	if (remote.has_user)
		return REFUSE(reader, "\"url\" must hold no credentials: every job could read them");
	return read_text(reader);
}

/* pip can't trust a host for port 80 alone: it would stop checking that host's certificates too. */
static bool weakens_tls(const struct registry *plain, const struct registry *secure)
{
	struct remote one, other;

	return remote_parse(plain->url, &one) == REMOTE_NETWORK && !strcmp(one.scheme, "http") &&
	       remote_parse(secure->url, &other) == REMOTE_NETWORK && !strcmp(other.scheme, "https") &&
	       !strcmp(one.host, other.host) && (!one.has_port || one.port == other.port);
}

static int read_registry(const struct reader *reader)
{
	static const struct key keys[] = {
		{ "name", read_text, AT(registry, name) },
		{ "url", read_registry_url, AT(registry, url) },
		{ "trusted", read_flag, AT(registry, is_trusted) },
		{ 0 },
	};
	struct manager *manager = reader->target;
	struct registry *registry;

	if (manager->registry_count == REGISTRIES_MAX)
		return REFUSE(reader, "there are more than %d registries", REGISTRIES_MAX);
	registry = &manager->registries[manager->registry_count++];
	if (read_section(reader, keys, registry) < 0)
		return reader->fault->code;
	if (!registry->url)
		return REFUSE(reader, "a registry needs a \"url\"");
	if (!registry->is_trusted && !strncasecmp(registry->url, "http:", 5))
		return REFUSE(reader, "a registry without TLS needs \"trusted\": true");
	for (struct registry *other = manager->registries; other < registry; other++)
		if (manager->ecosystem == ECOSYSTEM_PIP &&
		    (weakens_tls(other, registry) || weakens_tls(registry, other)))
			return REFUSE(
				reader,
				"one host is both an http and an https registry, so pip would not check "
				"its certificate");
	return 0;
}

static int read_blocked(const struct reader *reader)
{
	struct manager *manager = reader->target;
	const char *text = json_string_value(reader->value) ?: "";
	size_t size = strspn(text, manager->ecosystem == ECOSYSTEM_NPM ? ALPHANUMERIC "-_.*@/"
								       : ALPHANUMERIC "-_.*");
	char normal[PACKAGE_NAME_MAX];

	if (manager->ecosystem == ECOSYSTEM_OTHER)
		return REFUSE(reader, "packages can be blocked for pip, npm and conda only");
	if (size == 0 || text[size] || size >= PACKAGE_NAME_MAX || strchr(text + 1, '@'))
		return REFUSE(reader, "\"%s\" must hold names without versions, not \"%.200s\"", reader->name,
			      text);
	package_normalize(manager->ecosystem, text, size, normal);
	return reader_check_memory(reader, names_add(&manager->blocked, "%s", normal) == 0);
}

static int read_manager(const struct reader *reader)
{
	static const char *const ecosystems[] = { "pip", "npm", "conda" };
	static const struct key keys[] = {
		{ "enabled", read_flag, AT(manager, is_enabled) },
		{ "registries", read_array, LIST(read_registry, "objects") },
		{ "blocked_packages", read_array, LIST(read_blocked, "names") },
		{ "max_install_size_mb", read_cap, AT(manager, max_install_bytes) },
		{ 0 },
	};
	const char *program = reader->name, *family = sources_manager_of(program);
	size_t size = strspn(program, "abcdefghijklmnopqrstuvwxyz0123456789-_.");
	struct sources *sources = reader->target;
	struct manager *manager;

	if (size == 0 || program[size] || size > 64)
		return REFUSE(reader, "\"%.200s\" is not a program's name in lower case", program);
	if (family && strcmp(family, program) != 0)
		return REFUSE(reader, "\"%s\" has no entry of its own: it follows \"%s\"", program, family);
	manager = &sources->managers[sources->manager_count++];
	manager->is_enabled = true;
	manager->name = strdup(program);
	manager->registries = calloc(REGISTRIES_MAX, sizeof(struct registry));
	if (!manager->name || !manager->registries)
		return reader_check_memory(reader, false);
	while (manager->ecosystem < COUNT_OF(ecosystems) &&
	       strcmp(ecosystems[manager->ecosystem], program) != 0)
		manager->ecosystem++;
	return read_section(reader, keys, manager);
}

static int read_managers(const struct reader *reader)
{
	struct sources *sources = reader->target;

	sources->has_managers = true;
	sources->managers = calloc(MANAGERS_MAX, sizeof(struct manager));
	return sources->managers ? read_map(reader) : reader_check_memory(reader, false);
}

static int read_domain(const struct reader *reader)
{
	const char *text = json_string_value(reader->value) ?: "";
	size_t size = strlen(text);
	struct endpoint endpoint;
	struct fault cause;
	char lower[ENDPOINT_SIZE_MAX];

	if (endpoint_parse_domain(text, ENDPOINT_ANY_PORT, &endpoint, &cause) < 0) {
		REFUSE(reader, "\"%s\" must hold names like example.org or *.example.org: %s", reader->name,
		       cause.text);
		return strstr(text, "://") ? fault_remedy(reader->fault, "a URL belongs in allowed_endpoints")
					   : reader->fault->code;
	}
	size -= size > 0 && text[size - 1] == '.';
	for (size_t i = 0; i < size; i++)
		lower[i] = (char)tolower((unsigned char)text[i]);
	return reader_check_memory(reader, names_add(reader->target, "%.*s", (int)size, lower) == 0);
}

static int read_endpoint(const struct reader *reader)
{
	const char *text = json_string_value(reader->value) ?: "";
	struct endpoint endpoint;
	struct fault cause;

	if (endpoint_parse(text, &endpoint, &cause) < 0)
		return REFUSE(reader, "\"%s\" must hold strings like \"GET https://example.org/v1\": %s",
			      reader->name, cause.text);
	return reader_check_memory(reader, names_add(reader->target, "%s", text) == 0);
}

static int read_web(const struct reader *reader)
{
	static const struct key keys[] = {
		{ "enabled", read_flag, FIELD(is_web_enabled) },
		{ "allowed_domains", read_array, FIELD(allowed_domains), LIST(read_domain, "domains") },
		{ "allowed_endpoints", read_array, FIELD(allowed_endpoints),
		  LIST(read_endpoint, "endpoints") },
		{ "blocked_domains", read_array, FIELD(blocked_domains), LIST(read_domain, "domains") },
		{ 0 },
	};
	struct sources *sources = reader->target;

	sources->has_web = sources->is_web_enabled = true;
	return read_section(reader, keys, sources);
}

const char *sources_remote_pattern(const char *entry)
{
	const char *space = strrchr(entry, ' ');

	return space ? space + 1 : entry;
}

static int check_git_limit(const struct reader *reader, const char *text, const char *pattern)
{
	char whole[ENDPOINT_SIZE_MAX + 2];
	bool is_any = !strcmp(pattern, "*");
	struct endpoint endpoint;
	struct fault cause;

	if (!is_any && strncasecmp(pattern, "https://", 8) != 0 && strncasecmp(pattern, "http://", 7) != 0)
		return REFUSE(reader,
			      "\"%s\" can limit only https:// and http:// addresses, since the proxy can't "
			      "read others",
			      reader->name);
	snprintf(whole, sizeof(whole), "%.*s%s", (int)(pattern - text), text,
		 is_any ? "https://*:*/*" : pattern);
	if (endpoint_parse(whole, &endpoint, &cause) < 0)
		return REFUSE(reader, "\"%s\": %s", reader->name, cause.text);
	if (!endpoint.has_git_limit)
		return REFUSE(reader, "in \"%s\", only fetch or push:REF may stand before an address",
			      reader->name);
	return 0;
}

static int read_remote(const struct reader *reader)
{
	const char *text = json_string_value(reader->value) ?: "", *pattern = sources_remote_pattern(text);
	struct remote remote;

	if (strcmp(pattern, "*") != 0 && remote_parse_pattern(pattern, &remote) != REMOTE_NETWORK)
		return REFUSE(
			reader,
			"\"%s\" must hold addresses like https://example.org/* or git@example.org:team/*",
			reader->name);
	if (pattern != text && check_git_limit(reader, text, pattern) < 0)
		return reader->fault->code;
	return reader_check_memory(reader, names_add(reader->target, "%s", text) == 0);
}

static int read_git(const struct reader *reader)
{
	static const struct key keys[] = {
		{ "enabled", read_flag, FIELD(is_git_enabled) },
		{ "allowed_remotes", read_array, FIELD(allowed_remotes), LIST(read_remote, "remotes") },
		{ "max_clone_size_mb", read_cap, FIELD(max_clone_bytes) },
		{ 0 },
	};
	struct sources *sources = reader->target;

	sources->has_git = sources->is_git_enabled = true;
	return read_section(reader, keys, sources);
}

static int read_interpreter(const struct reader *reader)
{
	const char *language = reader->name, *path = json_string_value(reader->value);

	if (!path || path[0] != '/')
		return REFUSE(reader, "\"%s\" must hold absolute paths", reader->key->name);
	if (strcasecmp(language, "python") != 0)
		return 0;
	if (strcmp(language, "python") != 0)
		return REFUSE(reader, "\"%s\" must be in lower case", language);
	return read_text(reader);
}

static const struct key runtime_keys[] = {
	{ "languages", read_array, LIST(check_text, "names") },
	{ "interpreters", read_map, FIELD(python), ITEMS(read_interpreter, "absolute paths", 0) },
	{ "max_execution_time_seconds", read_seconds, FIELD(max_time_ms), RANGE(1, YEAR_MS) },
	{ "max_memory_mb", read_megabytes, FIELD(max_memory_bytes) },
	{ 0 },
};

static const struct key top_keys[] = {
	{ "agent_type", .read = check_text },
	{ "package_managers", read_managers, ITEMS(read_manager, "programs", MANAGERS_MAX) },
	{ "web_access", .read = read_web },
	{ "git", .read = read_git },
	{ "runtime", read_object, .keys = runtime_keys },
	{ 0 },
};

static int sources_read(const struct jsonfile *file, struct sources **ret, struct fault *fault)
{
	AUTO(sources_free) struct sources *sources = calloc(1, sizeof(*sources));

	if (sources && reader_read_file(file, top_keys, sources, &sources->cap_refusal, fault) < 0)
		return fault->code;
	if (!sources || sources_make_env(sources) < 0)
		return fault_set(fault, -ENOMEM, "read \"%s\"", file->name);
	*ret = TAKE(sources);
	return 0;
}

int sources_parse(const char *text, size_t size, struct sources **ret, struct fault *fault)
{
	AUTO(jsonfile_free) struct jsonfile *file = NULL;

	if (jsonfile_parse(SOURCES_FILE, text, size, &file, fault) < 0)
		return fault->code;
	return sources_read(file, ret, fault);
}

int sources_load(const char *dir, struct sources **ret, struct fault *fault)
{
	AUTO(jsonfile_free) struct jsonfile *file = NULL;

	if (jsonfile_load(dir, SOURCES_FILE, &file, fault) < 0)
		return fault->code;
	if (!file) {
		*ret = NULL;
		return 0;
	}
	return sources_read(file, ret, fault);
}
