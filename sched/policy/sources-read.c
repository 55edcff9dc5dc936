/* Reads sources.json. Each object has a table of its keys, and fills the struct that is its target. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/jsonfile.h"
#include "sched/config/config-view.h"
#include "sched/net/endpoint.h"
#include "sched/policy/sources-declared.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define MANAGERS_MAX 64
#define REGISTRIES_MAX 16
#define LIST_LENGTH_MAX 10000
#define YEAR_SECONDS (365 * 24 * 3600)

struct reader {
	const struct jsonfile *file;
	struct fault *fault;
	struct fault *cap_refusal; /* the sources' */
};

/* name is the member's key, or that of the array which it is in. */
typedef int read_fn(struct reader *reader, const char *name, const struct jsonfile_member *member,
		    void *target);

struct key {
	const char *name;
	read_fn *read;
	read_fn *read_item; /* instead, for an array */
	size_t field;
};

#define REFUSE(reader, member, ...)                                                                          \
	jsonfile_refuse((reader)->file, (member)->key_start, (reader)->fault, __VA_ARGS__)

static int check_memory(const struct reader *reader, bool is_enough)
{
	return is_enough ? 0 : fault_set(reader->fault, -ENOMEM, "read \"%s\"", reader->file->name);
}

static int read_array(struct reader *reader, const struct key *key, const struct jsonfile_member *member,
		      void *target)
{
	AUTO(jsonfile_member_clear) struct jsonfile_member item = jsonfile_enter(member->start);
	int r;

	if (!json_is_array(member->value) || json_array_size(member->value) > LIST_LENGTH_MAX)
		return REFUSE(reader, member, "\"%s\" must be an array of at most %d entries", key->name,
			      LIST_LENGTH_MAX);
	while ((r = jsonfile_next_element(reader->file, &item)) > 0)
		if (key->read_item(reader, key->name, &item, target) < 0)
			return reader->fault->code;
	return check_memory(reader, r == 0);
}

static int read_members(struct reader *reader, const struct key *keys, size_t offset, void *target)
{
	AUTO(jsonfile_member_clear) struct jsonfile_member member = jsonfile_enter(offset);
	int r;

	while ((r = jsonfile_next(reader->file, &member)) > 0) {
		const char *name = json_string_value(member.key);
		const struct key *key;

		if (name[0] == '_')
			continue;
		key = jsonfile_find_key(reader->file, &member, keys, sizeof(*keys), reader->fault);
		if (!key)
			return reader->fault->code;
		r = key->read ? key->read(reader, name, &member, (char *)target + key->field)
			      : read_array(reader, key, &member, (char *)target + key->field);
		if (r < 0)
			return r;
	}
	return check_memory(reader, r == 0);
}

static int read_object(struct reader *reader, const char *name, const struct jsonfile_member *member,
		       const struct key *keys, void *target)
{
	if (!json_is_object(member->value))
		return REFUSE(reader, member, "\"%s\" needs an object here", name);
	return read_members(reader, keys, member->start, target);
}

static int read_flag(struct reader *reader, const char *name, const struct jsonfile_member *member,
		     void *target)
{
	if (!json_is_boolean(member->value))
		return REFUSE(reader, member, "\"%s\" must be true or false", name);
	*(bool *)target = json_is_true(member->value);
	return 0;
}

static int read_megabytes(struct reader *reader, const char *name, const struct jsonfile_member *member,
			  void *target)
{
	double value = json_number_value(member->value);

	if (value < 0.001 || value > 1e9)
		return REFUSE(reader, member, "\"%s\" must be a number from 0.001 to 1000000000", name);
	*(int64_t *)target = (int64_t)(value * (1 << 20));
	return 0;
}

static int read_cap(struct reader *reader, const char *name, const struct jsonfile_member *member,
		    void *target)
{
	if (reader->cap_refusal->code == 0) {
		jsonfile_refuse(reader->file, member->key_start, reader->cap_refusal,
				BIND_SETTING " can't enforce \"%s\"", name);
		fault_remedy(reader->cap_refusal, "remove the key, " BIND_OR_FUSE);
	}
	return read_megabytes(reader, name, member, target);
}

static int read_seconds(struct reader *reader, const char *name, const struct jsonfile_member *member,
			void *target)
{
	double value = json_number_value(member->value);

	if (value < 0.001 || value > YEAR_SECONDS)
		return REFUSE(reader, member, "\"%s\" must be a number from 0.001 to %d", name, YEAR_SECONDS);
	*(int64_t *)target = ((int64_t)(value * 2000) + 1) / 2;
	return 0;
}

/* For a string that only describes. */
static int check_text(struct reader *reader, const char *name, const struct jsonfile_member *member,
		      void *target)
{
	const char *text = json_string_value(member->value);
	size_t size = 0;

	(void)target;
	while (text && text[size] && !iscntrl((unsigned char)text[size]))
		size++;
	if (size == 0 || text[size] || size >= REMOTE_SIZE_MAX)
		return REFUSE(reader, member,
			      "\"%s\" needs a string of 1 to %d bytes with no control character", name,
			      REMOTE_SIZE_MAX - 1);
	return 0;
}

static int read_text(struct reader *reader, const char *name, const struct jsonfile_member *member,
		     void *target)
{
	if (check_text(reader, name, member, NULL) < 0)
		return reader->fault->code;
	*(char **)target = strdup(json_string_value(member->value));
	return check_memory(reader, *(char **)target);
}

static int read_registry_url(struct reader *reader, const char *name, const struct jsonfile_member *member,
			     void *target)
{
	const char *url = json_string_value(member->value) ?: "";
	struct remote remote;
	bool is_web = remote_parse(url, &remote) == REMOTE_NETWORK &&
		      (!strcmp(remote.scheme, "https") || !strcmp(remote.scheme, "http"));

	if (strpbrk(url, " ,") || (!is_web && strncmp(url, "file:///", 8) != 0))
		return REFUSE(reader, member,
			      "\"url\" must be an https://, http:// or file:/// URL with no space or comma");
	if (remote.has_user)
		return REFUSE(reader, member, "\"url\" must hold no credentials: every job could read them");
	return read_text(reader, name, member, target);
}

/* pip can't trust a host for port 80 alone: it would stop checking that host's certificates too. */
static bool weakens_tls(const struct registry *plain, const struct registry *secure)
{
	struct remote one, other;

	return remote_parse(plain->url, &one) == REMOTE_NETWORK && !strcmp(one.scheme, "http") &&
	       remote_parse(secure->url, &other) == REMOTE_NETWORK && !strcmp(other.scheme, "https") &&
	       !strcmp(one.host, other.host) && (!one.has_port || one.port == other.port);
}

static int read_registry(struct reader *reader, const char *name, const struct jsonfile_member *item,
			 void *target)
{
	static const struct key keys[] = {
		{ "name", read_text, NULL, offsetof(struct registry, name) },
		{ "url", read_registry_url, NULL, offsetof(struct registry, url) },
		{ "trusted", read_flag, NULL, offsetof(struct registry, is_trusted) },
		{ 0 },
	};
	struct manager *manager = target;
	struct registry *registry;

	if (manager->registry_count == REGISTRIES_MAX)
		return REFUSE(reader, item, "there are more than %d registries", REGISTRIES_MAX);
	registry = &manager->registries[manager->registry_count++];
	if (read_object(reader, name, item, keys, registry) < 0)
		return reader->fault->code;
	if (!registry->url)
		return REFUSE(reader, item, "a registry needs a \"url\"");
	if (!registry->is_trusted && !strncasecmp(registry->url, "http:", 5))
		return REFUSE(reader, item, "a registry without TLS needs \"trusted\": true");
	for (struct registry *other = manager->registries; other < registry; other++)
		if (manager->ecosystem == ECOSYSTEM_PIP &&
		    (weakens_tls(other, registry) || weakens_tls(registry, other)))
			return REFUSE(
				reader, item,
				"one host is both an http and an https registry, so pip would not check "
				"its certificate");
	return 0;
}

static int read_blocked(struct reader *reader, const char *name, const struct jsonfile_member *item,
			void *target)
{
	struct manager *manager = target;
	const char *text = json_string_value(item->value) ?: "";
	size_t size = strspn(text, manager->ecosystem == ECOSYSTEM_NPM ? ALPHANUMERIC "-_.*@/"
								       : ALPHANUMERIC "-_.*");
	char normal[PACKAGE_NAME_MAX];

	if (manager->ecosystem == ECOSYSTEM_OTHER)
		return REFUSE(reader, item, "packages can be blocked for pip, npm and conda only");
	if (size == 0 || text[size] || size >= PACKAGE_NAME_MAX || strchr(text + 1, '@'))
		return REFUSE(reader, item, "\"%s\" must hold names without versions, not \"%.200s\"", name,
			      text);
	package_normalize(manager->ecosystem, text, size, normal);
	return check_memory(reader, names_add(&manager->blocked, "%s", normal) == 0);
}

static int check_manager_name(struct reader *reader, const struct jsonfile_member *member)
{
	const char *name = json_string_value(member->key), *family = sources_manager_of(name);
	size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.");

	if (size == 0 || name[size] || size > 64)
		return REFUSE(reader, member, "\"%.200s\" is not a program's name in lower case", name);
	if (family && strcmp(family, name) != 0)
		return REFUSE(reader, member, "\"%s\" has no entry of its own: it follows \"%s\"", name,
			      family);
	return 0;
}

static int read_manager(struct reader *reader, const struct jsonfile_member *member, struct manager *manager)
{
	static const char *const ecosystems[] = { "pip", "npm", "conda" };
	static const struct key keys[] = {
		{ "enabled", read_flag, NULL, offsetof(struct manager, is_enabled) },
		{ "registries", NULL, read_registry, 0 },
		{ "blocked_packages", NULL, read_blocked, 0 },
		{ "max_install_size_mb", read_cap, NULL, offsetof(struct manager, max_install_bytes) },
		{ 0 },
	};

	manager->is_enabled = true;
	manager->name = strdup(json_string_value(member->key));
	manager->registries = calloc(REGISTRIES_MAX, sizeof(struct registry));
	if (!manager->name || !manager->registries)
		return check_memory(reader, false);
	while (manager->ecosystem < COUNT_OF(ecosystems) &&
	       strcmp(ecosystems[manager->ecosystem], manager->name) != 0)
		manager->ecosystem++;
	return read_object(reader, manager->name, member, keys, manager);
}

static int read_managers(struct reader *reader, const char *name, const struct jsonfile_member *member,
			 void *target)
{
	AUTO(jsonfile_member_clear) struct jsonfile_member item = jsonfile_enter(member->start);
	struct sources *sources = target;
	int r;

	if (!json_is_object(member->value) || json_object_size(member->value) > MANAGERS_MAX)
		return REFUSE(reader, member, "\"%s\" must be an object of at most %d entries", name,
			      MANAGERS_MAX);
	sources->has_managers = true;
	sources->managers = calloc(json_object_size(member->value) + 1, sizeof(struct manager));
	if (!sources->managers)
		return check_memory(reader, false);
	while ((r = jsonfile_next(reader->file, &item)) > 0) {
		if (json_string_value(item.key)[0] == '_')
			continue;
		if (check_manager_name(reader, &item) < 0 ||
		    read_manager(reader, &item, &sources->managers[sources->manager_count++]) < 0)
			return reader->fault->code;
	}
	return check_memory(reader, r == 0);
}

static int read_domain(struct reader *reader, const char *name, const struct jsonfile_member *item,
		       void *target)
{
	const char *text = json_string_value(item->value) ?: "";
	size_t size = strlen(text);
	struct endpoint endpoint;
	struct fault cause;
	char lower[ENDPOINT_SIZE_MAX];

	if (endpoint_parse_domain(text, ENDPOINT_ANY_PORT, &endpoint, &cause) < 0) {
		REFUSE(reader, item, "\"%s\" must hold names like example.org or *.example.org: %s", name,
		       cause.text);
		return strstr(text, "://") ? fault_remedy(reader->fault, "a URL belongs in allowed_endpoints")
					   : reader->fault->code;
	}
	size -= size > 0 && text[size - 1] == '.';
	for (size_t i = 0; i < size; i++)
		lower[i] = (char)tolower((unsigned char)text[i]);
	return check_memory(reader, names_add(target, "%.*s", (int)size, lower) == 0);
}

static int read_endpoint(struct reader *reader, const char *name, const struct jsonfile_member *item,
			 void *target)
{
	const char *text = json_string_value(item->value) ?: "";
	struct endpoint endpoint;
	struct fault cause;

	if (endpoint_parse(text, &endpoint, &cause) < 0)
		return REFUSE(reader, item,
			      "\"%s\" must hold strings like \"GET https://example.org/v1\": %s", name,
			      cause.text);
	return check_memory(reader, names_add(target, "%s", text) == 0);
}

static int read_web(struct reader *reader, const char *name, const struct jsonfile_member *member,
		    void *target)
{
	static const struct key keys[] = {
		{ "enabled", read_flag, NULL, offsetof(struct sources, is_web_enabled) },
		{ "allowed_domains", NULL, read_domain, offsetof(struct sources, allowed_domains) },
		{ "allowed_endpoints", NULL, read_endpoint, offsetof(struct sources, allowed_endpoints) },
		{ "blocked_domains", NULL, read_domain, offsetof(struct sources, blocked_domains) },
		{ 0 },
	};
	struct sources *sources = target;

	sources->has_web = sources->is_web_enabled = true;
	return read_object(reader, name, member, keys, target);
}

static int read_remote(struct reader *reader, const char *name, const struct jsonfile_member *item,
		       void *target)
{
	const char *text = json_string_value(item->value) ?: "";
	struct remote remote;

	if (strchr(text, ' ') ||
	    (strcmp(text, "*") != 0 && remote_parse_pattern(text, &remote) != REMOTE_NETWORK))
		return REFUSE(
			reader, item,
			"\"%s\" must hold addresses like https://example.org/* or git@example.org:team/*",
			name);
	return check_memory(reader, names_add(target, "%s", text) == 0);
}

static int read_git(struct reader *reader, const char *name, const struct jsonfile_member *member,
		    void *target)
{
	static const struct key keys[] = {
		{ "enabled", read_flag, NULL, offsetof(struct sources, is_git_enabled) },
		{ "allowed_remotes", NULL, read_remote, offsetof(struct sources, allowed_remotes) },
		{ "max_clone_size_mb", read_cap, NULL, offsetof(struct sources, max_clone_bytes) },
		{ 0 },
	};
	struct sources *sources = target;

	sources->has_git = sources->is_git_enabled = true;
	return read_object(reader, name, member, keys, target);
}

static int read_interpreters(struct reader *reader, const char *name, const struct jsonfile_member *member,
			     void *target)
{
	AUTO(jsonfile_member_clear) struct jsonfile_member item = jsonfile_enter(member->start);
	int r;

	if (!json_is_object(member->value))
		return REFUSE(reader, member, "\"%s\" needs an object here", name);
	while ((r = jsonfile_next(reader->file, &item)) > 0) {
		const char *language = json_string_value(item.key), *path = json_string_value(item.value);

		if (language[0] == '_')
			continue;
		if (!path || path[0] != '/')
			return REFUSE(reader, &item, "\"%s\" must hold absolute paths", name);
		if (strcmp(language, "python") != 0 && !strcasecmp(language, "python"))
			return REFUSE(reader, &item, "\"%s\" must be in lower case", language);
		if (!strcmp(language, "python") && read_text(reader, language, &item, target) < 0)
			return reader->fault->code;
	}
	return check_memory(reader, r == 0);
}

static int read_runtime(struct reader *reader, const char *name, const struct jsonfile_member *member,
			void *target)
{
	static const struct key keys[] = {
		{ "languages", NULL, check_text, 0 },
		{ "interpreters", read_interpreters, NULL, offsetof(struct sources, python) },
		{ "max_execution_time_seconds", read_seconds, NULL, offsetof(struct sources, max_time_ms) },
		{ "max_memory_mb", read_megabytes, NULL, offsetof(struct sources, max_memory_bytes) },
		{ 0 },
	};

	return read_object(reader, name, member, keys, target);
}

static int sources_read(const struct jsonfile *file, struct sources **ret, struct fault *fault)
{
	static const struct key keys[] = {
		{ "agent_type", check_text, NULL, 0 }, { "package_managers", read_managers, NULL, 0 },
		{ "web_access", read_web, NULL, 0 },   { "git", read_git, NULL, 0 },
		{ "runtime", read_runtime, NULL, 0 },  { 0 },
	};
	struct reader reader = { .file = file, .fault = fault };
	struct sources *sources = calloc(1, sizeof(*sources));

	if (!sources)
		return check_memory(&reader, false);
	reader.cap_refusal = &sources->cap_refusal;
	if (read_members(&reader, keys, file->root, sources) < 0 ||
	    check_memory(&reader, sources_make_env(sources) == 0) < 0) {
		sources_free(sources);
		return fault->code;
	}
	*ret = sources;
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
