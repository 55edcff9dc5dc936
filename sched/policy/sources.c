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
	free(sources->cargo_config);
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

const char *sources_cargo_config(const struct sources *sources)
{
	return sources ? sources->cargo_config : NULL;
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
