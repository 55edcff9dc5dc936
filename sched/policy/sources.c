#include "sched/policy/sources-declared.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

int names_add(struct names *names, const char *format, ...)
{
	char **items = reallocarray(names->items, names->count + 2, sizeof(*items));
	va_list arguments;
	int r;

	if (!items)
		return -ENOMEM;
	names->items = items;
	va_start(arguments, format);
	r = vasprintf(&items[names->count], format, arguments);
	va_end(arguments);
	names->count += r >= 0;
	items[names->count] = NULL;
	return r < 0 ? -ENOMEM : 0;
}

void names_clear(struct names *names)
{
	for (size_t i = 0; i < names->count; i++)
		free(names->items[i]);
	free(names->items);
	*names = (struct names){ 0 };
}

static void manager_clear(struct manager *manager)
{
	for (size_t i = 0; i < manager->registry_count; i++) {
		free(manager->registries[i].name);
		free(manager->registries[i].url);
	}
	free(manager->registries);
	free(manager->name);
	names_clear(&manager->blocked);
}

void sources_free(struct sources *sources)
{
	if (!sources)
		return;
	for (size_t i = 0; i < sources->manager_count; i++)
		manager_clear(&sources->managers[i]);
	free(sources->managers);
	names_clear(&sources->allowed_domains);
	names_clear(&sources->blocked_domains);
	names_clear(&sources->allowed_endpoints);
	names_clear(&sources->allowed_remotes);
	names_clear(&sources->env);
	free(sources->python);
	free(sources);
}

const char *sources_python(const struct sources *sources)
{
	return sources ? sources->python : NULL;
}

char *const *sources_env(const struct sources *sources)
{
	static char *const none[] = { NULL };

	return sources && sources->env.items ? sources->env.items : none;
}

const struct manager *sources_find_manager(const struct sources *sources, const char *name)
{
	for (size_t i = 0; i < sources->manager_count; i++)
		if (!strcmp(sources->managers[i].name, name))
			return &sources->managers[i];
	return NULL;
}

const char *sources_manager_of(const char *program)
{
	static const char *const programs[][2] = {
		{ "uv", "pip" },   { "uvx", "pip" },     { "pipx", "pip" },    { "npm", "npm" },
		{ "npx", "npm" },  { "yarn", "npm" },    { "yarnpkg", "npm" }, { "pnpm", "npm" },
		{ "pnpx", "npm" }, { "conda", "conda" }, { "mamba", "conda" }, { "micromamba", "conda" },
	};

	if (!strncmp(program, "pip", 3) && !program[3 + strspn(program + 3, "0123456789.")])
		return "pip";
	for (size_t i = 0; i < COUNT_OF(programs); i++)
		if (!strcmp(program, programs[i][0]))
			return programs[i][1];
	return NULL;
}

/* Starts the variable, or lengthens it if it was the last to be added. */
static int env_append(struct names *env, const char *name, const char *separator, const char *value)
{
	size_t size = strlen(name);
	AUTO(free) char *last = NULL;

	if (env->count == 0 || strncmp(env->items[env->count - 1], name, size) != 0 ||
	    env->items[env->count - 1][size] != '=')
		return names_add(env, "%s=%s", name, value);
	last = env->items[--env->count];
	return names_add(env, "%s%s%s", last, separator, value);
}

static int env_add_urls(struct names *env, const char *name, const char *separator,
			const struct registry *registries, size_t count)
{
	int r = 0;

	for (size_t i = 0; r == 0 && i < count; i++)
		r = env_append(env, name, separator, registries[i].url);
	return r;
}

/* pip checks no certificate of a trusted host, so only those of plain http registries are named. */
static int env_add_plain_hosts(struct names *env, const char *name, const struct manager *pip)
{
	int r = 0;

	for (size_t i = 0; r == 0 && i < pip->registry_count; i++) {
		struct remote remote;
		char host[sizeof(remote.host) + 16];

		if (remote_parse(pip->registries[i].url, &remote) != REMOTE_NETWORK ||
		    strcmp(remote.scheme, "http") != 0)
			continue;
		if (remote.has_port)
			snprintf(host, sizeof(host), "%s:%d", remote.host, remote.port);
		r = env_append(env, name, " ", remote.has_port ? host : remote.host);
	}
	return r;
}

static int env_add_manager(struct names *env, const struct manager *manager)
{
	const struct registry *first = manager->registries;
	size_t count = manager->registry_count;

	if (!manager->is_enabled || count == 0 || manager->ecosystem == ECOSYSTEM_OTHER)
		return 0;
	if (manager->ecosystem == ECOSYSTEM_NPM)
		return env_add_urls(env, "npm_config_registry", "", first, 1);
	if (manager->ecosystem == ECOSYSTEM_CONDA)
		return env_add_urls(env, "CONDA_CHANNELS", ",", first, count);
	if (env_add_urls(env, "PIP_INDEX_URL", "", first, 1) < 0 ||
	    env_add_urls(env, "PIP_EXTRA_INDEX_URL", " ", first + 1, count - 1) < 0 ||
	    env_add_urls(env, "UV_INDEX_URL", "", first, 1) < 0 ||
	    env_add_urls(env, "UV_EXTRA_INDEX_URL", " ", first + 1, count - 1) < 0)
		return -ENOMEM;
	return env_add_plain_hosts(env, "PIP_TRUSTED_HOST", manager);
}

int sources_make_env(struct sources *sources)
{
	int r = 0;

	for (size_t i = 0; r == 0 && i < sources->manager_count; i++)
		r = env_add_manager(&sources->env, &sources->managers[i]);
	return r;
}
