/* What sources.json declares, once read. docs/reference/policy.md has the keys. Nothing here changes. */
#pragma once

#include "sched/policy/package.h"
#include "sched/policy/sources.h"

#define SOURCES_FILE "sources.json"

struct names {
	char **items; /* NULL follows the last, unless there are none */
	size_t count;
};

struct registry {
	char *name;      /* or NULL */
	char *url;       /* https, http or file, as written, without credentials */
	bool is_trusted; /* it may be plain http. Never a reason to skip the check of a certificate. */
};

struct manager {
	char *name;
	enum ecosystem ecosystem;
	bool is_enabled;
	struct registry *registries;
	size_t registry_count;
	struct names blocked; /* normalised; "*" stands for any text */
	int64_t max_install_bytes;
};

/* A size or time of 0, or a NULL string, was not given. */
struct sources {
	bool has_managers; /* the section is there, so a manager that it lacks is disabled */
	struct manager *managers;
	size_t manager_count;

	bool has_web, is_web_enabled;
	struct names allowed_domains, blocked_domains; /* lower case, without a final dot */
	struct names allowed_endpoints;                /* for endpoint_parse */

	bool has_git, is_git_enabled;
	struct names allowed_remotes; /* each may start with a git limit: see sources_remote_pattern */
	int64_t max_clone_bytes;

	char *python;
	int64_t max_time_ms, max_memory_bytes;

	struct names env;
	char *cargo_config;
	struct fault cap_refusal; /* if there is a size cap: what a node without FUSE says to the first */
};

/* As sources_load, for the file's text. */
int sources_parse(const char *text, size_t size, struct sources **ret, struct fault *fault);

/* The declared manager of this name, or NULL. */
const struct manager *sources_find_manager(const struct sources *sources, const char *name);

/* "pip", "npm" or "conda" for each of their programs, such as "pip3.11" or "yarn"; otherwise NULL. */
const char *sources_manager_of(const char *program);

/* An entry of allowed_remotes without its git limit, for remote_matches. */
const char *sources_remote_pattern(const char *entry);

/* Fills sources->env and cargo_config from the registries. 0 or -ENOMEM. */
int sources_make_env(struct sources *sources);

/* 0 or -ENOMEM. */
PRINTF_LIKE(2) int names_add(struct names *names, const char *format, ...);
void names_clear(struct names *names);

static inline void auto_names_clear(struct names *names)
{
	names_clear(names);
}
