/* Tells each package manager of its registries, in the way that it reads them. */
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "base/jsonx.h"
#include "sched/policy/sources-declared.h"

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

static int env_add_pip(struct names *env, const struct manager *pip)
{
	const struct registry *first = pip->registries;
	size_t count = pip->registry_count;

	if (env_add_urls(env, "PIP_INDEX_URL", "", first, 1) < 0 ||
	    env_add_urls(env, "PIP_EXTRA_INDEX_URL", " ", first + 1, count - 1) < 0 ||
	    env_add_urls(env, "UV_INDEX_URL", "", first, 1) < 0 ||
	    env_add_urls(env, "UV_EXTRA_INDEX_URL", " ", first + 1, count - 1) < 0)
		return -ENOMEM;
	return env_add_plain_hosts(env, "PIP_TRUSTED_HOST", pip);
}

/* npm, pnpm before and from 11 on, Yarn 1, and Yarn from 2 on each have a name of their own. */
static int env_add_npm(struct names *env, const char *url)
{
	static const char *const names[] = { "npm_config_registry", "pnpm_config_registry", "YARN_REGISTRY",
					     "YARN_NPM_REGISTRY_SERVER" };
	int length = (int)strlen(url) - (url[strlen(url) - 1] == '/'), r = 0;
	struct remote remote;

	for (size_t i = 0; r == 0 && i < COUNT_OF(names); i++)
		r = names_add(env, "%s=%s", names[i], url);
	if (r == 0 && remote_parse(url, &remote) == REMOTE_NETWORK && !strcmp(remote.scheme, "http"))
		r = names_add(env, "YARN_UNSAFE_HTTP_WHITELIST=%s", remote.host);
	return r ?: names_add(env, "COREPACK_NPM_REGISTRY=%.*s", length, url);
}

/* No variable can replace crates.io. An index is a git repository if it is named like one, or local. */
static int make_cargo_config(struct sources *sources, const char *url)
{
	size_t size = strlen(url);
	bool is_git = !strncmp(url, "file:", strlen("file:")) || !strcmp(url + size - strlen(".git"), ".git");
	AUTO(json_decref)
	json_t *index = json_sprintf("%s%s%s", is_git ? "" : "sparse+", url,
				     is_git || url[size - 1] == '/' ? "" : "/");
	AUTO(free) char *quoted = index ? json_dumps(index, JSON_ENCODE_ANY) : NULL;

	if (!quoted ||
	    asprintf(&sources->cargo_config,
		     "[source.crates-io]\nreplace-with = \"workfs\"\n[source.workfs]\nregistry = %s\n",
		     quoted) < 0) {
		sources->cargo_config = NULL;
		return -ENOMEM;
	}
	return 0;
}

static int add_manager(struct sources *sources, const struct manager *manager)
{
	const struct registry *first = manager->registries;
	size_t count = manager->registry_count;

	if (!manager->is_enabled || count == 0)
		return 0;
	if (manager->ecosystem == ECOSYSTEM_PIP)
		return env_add_pip(&sources->env, manager);
	if (manager->ecosystem == ECOSYSTEM_NPM)
		return env_add_npm(&sources->env, first->url);
	if (manager->ecosystem == ECOSYSTEM_CONDA)
		return env_add_urls(&sources->env, "CONDA_CHANNELS", ",", first, count);
	if (!strcmp(manager->name, "go"))
		return env_add_urls(&sources->env, "GOPROXY", ",", first, count);
	return strcmp(manager->name, "cargo") == 0 ? make_cargo_config(sources, first->url) : 0;
}

int sources_make_env(struct sources *sources)
{
	int r = 0;

	for (size_t i = 0; r == 0 && i < sources->manager_count; i++)
		r = add_manager(sources, &sources->managers[i]);
	return r;
}
