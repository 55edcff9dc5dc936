/* Finds the entries of sources.json that can have no effect. */
#include <stdio.h>
#include <string.h>

#include "base/glob.h"
#include "sched/judge/inert.h"
#include "sched/net/endpoint.h"
#include "sched/policy/settings.h"
#include "sched/policy/sources-declared.h"
#include "sched/sources/program.h"

/* Pairs of hosts. Past it, an entry is not compared with the others. */
#define COMPARISONS_MAX 4000000

/* The hosts and ports that a rule names. */
struct host {
	const char *list, *text; /* for messages */
	struct endpoint endpoint;
};

struct hosts {
	struct host *items;
	size_t count;
};

struct review {
	struct inert_search *search;
	struct hosts refused, open;
	size_t comparisons;
};

static void auto_review_clear(struct review *review)
{
	free(review->refused.items);
	free(review->open.items);
}

static void add_entry(struct review *review, const char *list, const char *text, const char *why,
		      const struct host *cause)
{
	char rule[400];

	snprintf(rule, sizeof(rule), "%s%s%s", list, text ? ": " : "", text ?: "");
	if (cause)
		inert_add(review->search, SOURCES_FILE, rule, "%s \"%.400s\" in %s", why, cause->text,
			  cause->list);
	else
		inert_add(review->search, SOURCES_FILE, rule, "%s", why);
}

static void add_entries(struct review *review, const char *list, const struct names *names, const char *why)
{
	for (size_t i = 0; i < names->count; i++)
		add_entry(review, list, names->items[i], why, NULL);
}

/* There is room for it. */
static void hosts_add(struct hosts *hosts, const char *list, const char *text, const char *domain, int ports)
{
	struct host *host = &hosts->items[hosts->count];
	struct fault ignored;

	host->list = list;
	host->text = text;
	hosts->count += endpoint_parse_domain(domain, ports, &host->endpoint, &ignored) == 0;
}

static bool has_ports(const struct endpoint *outer, const struct endpoint *inner)
{
	if (inner->port == ENDPOINT_ANY_PORT || inner->port == ENDPOINT_WEB_PORTS)
		return outer->port == ENDPOINT_ANY_PORT || outer->port == inner->port;
	return endpoint_has_port(outer, inner->port);
}

/* A star in the inner host is matched only by one in the outer. */
static bool includes(const struct endpoint *outer, const struct endpoint *inner)
{
	if (!has_ports(outer, inner))
		return false;
	if (outer->is_address)
		return inner->is_address && inner->bits >= outer->bits &&
		       endpoint_has_address(outer, &inner->address);
	if (inner->is_address && inner->bits < 128)
		return !strcmp(outer->host, "*");
	return glob_stars_match(outer->host, inner->host);
}

static const struct host *hosts_find(struct review *review, const struct hosts *hosts,
				     const struct endpoint *endpoint)
{
	for (size_t i = 0; i < hosts->count && review->comparisons++ < COMPARISONS_MAX; i++) {
		if (includes(&hosts->items[i].endpoint, endpoint))
			return &hosts->items[i];
	}
	return NULL;
}

/* Returns whether the entry opens anything. */
static bool check_refusals(struct review *review, const char *list, const char *text,
			   const struct endpoint *endpoint)
{
	const struct host *refusal = hosts_find(review, &review->refused, endpoint);

	if (refusal)
		add_entry(review, list, text, "its host is refused by", refusal);
	return !refusal;
}

/* Whether the URL is one that the proxy would see. */
static bool url_to_endpoint(const char *url, struct endpoint *ret)
{
	struct remote remote;
	char origin[sizeof(remote.scheme) + sizeof(remote.host) + 16];
	struct fault ignored;

	if (remote_parse_pattern(url, &remote) != REMOTE_NETWORK)
		return false;
	snprintf(origin, sizeof(origin), "%s://%s:%d", remote.scheme, remote.host, remote.port);
	return endpoint_parse(origin, ret, &ignored) == 0;
}

static void check_registries(struct review *review, const struct manager *manager)
{
	char list[128];

	snprintf(list, sizeof(list), "package_managers.%s.registries", manager->name);
	for (size_t i = 0; i < manager->registry_count; i++) {
		struct host *host = &review->open.items[review->open.count];

		host->list = "the registries";
		host->text = manager->registries[i].url;
		if (!manager->is_enabled)
			add_entry(review, list, host->text, "that package manager is not enabled", NULL);
		else if (url_to_endpoint(host->text, &host->endpoint))
			review->open.count += check_refusals(review, list, host->text, &host->endpoint);
	}
}

static void check_manager(struct review *review, const struct manager *manager)
{
	char key[128];

	check_registries(review, manager);
	snprintf(key, sizeof(key), "package_managers.%s", manager->name);
	if (!strcmp(manager->name, "git") || sources_is_python(manager->name))
		add_entry(review, key, NULL, "that is no package manager: use the \"git\" or \"pip\" section",
			  NULL);
	snprintf(key, sizeof(key), "package_managers.%s.max_install_size_mb", manager->name);
	if (!manager->is_enabled && manager->max_install_bytes > 0)
		add_entry(review, key, NULL, "that package manager is not enabled", NULL);
	snprintf(key, sizeof(key), "package_managers.%s.blocked_packages", manager->name);
	for (size_t i = 0; i < manager->blocked.count; i++) {
		const char *name = manager->blocked.items[i], *slash = strchr(name, '/');

		if (!strchr(name, '*') && (name[0] == '@' ? !slash || !slash[1] : slash != NULL))
			add_entry(review, key, name,
				  "no package has such a name: write NAME, @SCOPE/NAME or @SCOPE/*", NULL);
	}
}

static void check_web(struct review *review, const struct sources *sources)
{
	static const char domains[] = "web_access.allowed_domains",
			  endpoints[] = "web_access.allowed_endpoints";
	struct endpoint endpoint;
	struct fault ignored;

	if (!sources->is_web_enabled) {
		add_entries(review, domains, &sources->allowed_domains, "web_access is not enabled");
		add_entries(review, endpoints, &sources->allowed_endpoints, "web_access is not enabled");
		return;
	}
	for (size_t i = 0; i < sources->allowed_domains.count; i++) {
		const char *text = sources->allowed_domains.items[i];

		if (endpoint_parse_domain(text, ENDPOINT_WEB_PORTS, &endpoint, &ignored) == 0 &&
		    check_refusals(review, domains, text, &endpoint))
			review->open.items[review->open.count++] = (struct host){ domains, text, endpoint };
	}
	for (size_t i = 0; i < sources->allowed_endpoints.count; i++) {
		const char *text = sources->allowed_endpoints.items[i];
		const struct host *open;

		if (endpoint_parse(text, &endpoint, &ignored) < 0 ||
		    !check_refusals(review, endpoints, text, &endpoint) || !endpoint_is_limited(&endpoint) ||
		    endpoint.has_git_limit)
			continue;
		open = hosts_find(review, &review->open, &endpoint);
		if (open)
			add_entry(review, endpoints, text,
				  "it limits nothing, since the whole host is opened by", open);
	}
}

static void check_git(struct review *review, const struct sources *sources)
{
	static const char list[] = "git.allowed_remotes";

	if (!sources->is_git_enabled) {
		add_entries(review, list, &sources->allowed_remotes, "git is not enabled");
		return;
	}
	for (size_t i = 0; i < sources->allowed_remotes.count; i++) {
		const char *text = sources->allowed_remotes.items[i];
		struct endpoint endpoint;
		struct remote remote;

		if (remote_parse_pattern(text, &remote) == REMOTE_NETWORK && !remote.path[0])
			add_entry(review, list, text, "it names no repository: end it with \"/*\" for all",
				  NULL);
		else if (url_to_endpoint(sources_remote_pattern(text), &endpoint))
			check_refusals(review, list, text, &endpoint);
	}
}

static bool review_start(struct review *review, const struct sources *sources)
{
	const struct settings *settings = review->search->policy->settings;
	size_t refusals = sources->blocked_domains.count + (settings ? settings->count : 0);
	size_t openings = sources->allowed_domains.count;

	for (size_t i = 0; i < sources->manager_count; i++)
		openings += sources->managers[i].registry_count;
	review->refused.items = calloc(refusals + 1, sizeof(struct host));
	review->open.items = calloc(openings + 1, sizeof(struct host));
	if (!review->refused.items || !review->open.items)
		return false;
	for (size_t i = 0; i < sources->blocked_domains.count; i++)
		hosts_add(&review->refused, "web_access.blocked_domains", sources->blocked_domains.items[i],
			  sources->blocked_domains.items[i], ENDPOINT_ANY_PORT);
	/* network(outbound:*) refuses only what is not declared. */
	SETTINGS_EACH (rule, settings, SETTING_NETWORK) {
		if (rule->list != DECISION_ALLOW && !setting_denies_undeclared(rule))
			hosts_add(&review->refused, SETTINGS_FILE, rule->text, rule->pattern,
				  ENDPOINT_ANY_PORT);
	}
	return true;
}

void inert_find_in_sources(struct inert_search *search)
{
	AUTO(review_clear) struct review review = { .search = search };
	const struct sources *sources = search->policy->sources;

	if (!review_start(&review, sources)) {
		search->failed = true;
		return;
	}
	for (size_t i = 0; i < sources->manager_count; i++)
		check_manager(&review, &sources->managers[i]);
	check_web(&review, sources);
	check_git(&review, sources);
	if (search->config->has_max_timeout && search->config->max_timeout_ms < sources->max_time_ms)
		add_entry(&review, "runtime.max_execution_time_seconds", NULL,
			  "max_timeout_seconds in workfs.json is lower", NULL);
}
