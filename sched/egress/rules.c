#include "sched/egress/rules.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/glob.h"

#define BLANKET_DENY "network(outbound:*)"
#define ADD_DOMAIN "add \"%s\" to web_access.allowed_domains in sources.json"
#define AUTHORITY_SIZE (HOST_SIZE + 16)

/* In the order in which they are tried. */
enum kind {
	KIND_DENIED,
	KIND_NOT_FETCHED,
	KIND_BLOCKED,
	KIND_DOMAIN,
	KIND_FETCHED,
	KIND_ENDPOINT,
	KIND_REGISTRY,
	KIND_REMOTE,
	KIND_GRANTED,
	KIND_COUNT,
};

static const struct {
	const char *key, *before, *after;
} kinds[KIND_COUNT] = {
	[KIND_DENIED] = { "denied", "network(outbound:", ")" },
	[KIND_NOT_FETCHED] = { "not_fetched", "WebFetch(domain:", ")" },
	[KIND_BLOCKED] = { "blocked", "web_access.blocked_domains: ", "" },
	[KIND_DOMAIN] = { "domains", "web_access.allowed_domains: ", "" },
	[KIND_FETCHED] = { "fetched", "WebFetch(domain:", ")" },
	[KIND_ENDPOINT] = { "endpoints", "web_access.allowed_endpoints: ", "" },
	[KIND_REGISTRY] = { "registries", "package_managers.registries: ", "" },
	[KIND_REMOTE] = { "remotes", "git.allowed_remotes: ", "" },
	[KIND_GRANTED] = { "granted", "grant: ", "" },
};

struct rule {
	enum kind kind;
	char *text;
	char *repositories; /* a remote's pattern for paths, without ".git" */
	struct endpoint endpoint;
};

struct listener {
	struct address address;
	int port;
};

struct net_rules {
	struct rule *items;
	size_t count;
	bool allows_public, is_web_disabled, is_declared_only;
	struct listener *listeners;
	size_t listener_count;
	struct address *locals;
	size_t local_count;
};

#define RULES_EACH(rule, rules)                                                                              \
	for (const struct rule *(rule) = (rules)->items; (rule) < (rules)->items + (rules)->count; (rule)++)

/* A host and port, and the rules that bear on them. */
struct destination {
	char host[HOST_SIZE];
	int port;
	char authority[AUTHORITY_SIZE]; /* as allowed_domains would spell it */
	const struct rule *open, *limited, *fetched;
	const struct rule *named; /* one that has no wildcard */
	bool is_public;           /* only allow_public opens it */
};

static bool cut_suffix(char *text, const char *suffix)
{
	size_t size = strlen(text), suffix_size = strlen(suffix);

	if (size <= suffix_size || strcmp(text + size - suffix_size, suffix) != 0)
		return false;
	text[size - suffix_size] = 0;
	return true;
}

/* As an endpoint, a remote is its origin. A path there would mean something else. */
static int parse_remote(struct rule *rule, struct fault *fault)
{
	const char *scheme = strstr(rule->text, "://");
	const char *path = strchrnul(scheme ? scheme + 3 : rule->text, '/');
	AUTO(free) char *origin = strndup(rule->text, (size_t)(path - rule->text));
	char decoded[ENDPOINT_TARGET_SIZE_MAX + 1];

	if (!endpoint_decode_path(path, decoded))
		decoded[0] = 0;
	cut_suffix(decoded, ".git");
	rule->repositories = strdup(decoded);
	if (!origin || !rule->repositories)
		return fault_set(fault, -ENOMEM, "keep a remote");
	return endpoint_parse(origin, &rule->endpoint, fault);
}

static int rule_parse(struct rule *rule, const char *text, struct fault *fault)
{
	if (!text)
		return fault_say(fault, -EINVAL, "\"%s\" must hold strings", kinds[rule->kind].key);
	rule->text = strdup(text);
	if (!rule->text)
		return fault_set(fault, -ENOMEM, "keep a rule");
	if (rule->kind == KIND_REMOTE)
		return parse_remote(rule, fault);
	if (rule->kind > KIND_FETCHED)
		return endpoint_parse(text, &rule->endpoint, fault);
	return endpoint_parse_domain(text, rule->kind > KIND_BLOCKED ? ENDPOINT_WEB_PORTS : ENDPOINT_ANY_PORT,
				     &rule->endpoint, fault);
}

int net_rules_load(const json_t *plan, struct net_rules **ret, struct fault *fault)
{
	AUTO(net_rules_free) struct net_rules *rules = calloc(1, sizeof(*rules));
	size_t count = 0;

	for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
		const json_t *list = json_object_get(plan, kinds[kind].key);

		if (!json_is_object(plan) || (list && !json_is_array(list)))
			return fault_say(fault, -EINVAL, "the network rules must be an object of arrays");
		count += json_array_size(list);
	}
	if (!rules || !(rules->items = calloc(count + 1, sizeof(struct rule))))
		return fault_set(fault, -ENOMEM, "load the network rules");
	for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
		const json_t *list = json_object_get(plan, kinds[kind].key);

		for (size_t i = 0; i < json_array_size(list); i++) {
			struct rule *rule = &rules->items[rules->count++];

			rule->kind = kind;
			if (rule_parse(rule, json_string_value(json_array_get(list, i)), fault) < 0)
				return fault_wrap(fault, "load the network rules");
		}
	}
	rules->allows_public = json_is_true(json_object_get(plan, "allow_public"));
	rules->is_web_disabled = json_is_true(json_object_get(plan, "web_disabled"));
	rules->is_declared_only = json_is_true(json_object_get(plan, "declared_only"));
	*ret = TAKE(rules);
	return 0;
}

void net_rules_free(struct net_rules *rules)
{
	if (!rules)
		return;
	for (size_t i = 0; i < rules->count; i++) {
		free(rules->items[i].text);
		free(rules->items[i].repositories);
	}
	free(rules->items);
	free(rules->listeners);
	free(rules->locals);
	free(rules);
}

int net_rules_add_listener(struct net_rules *rules, const struct address *address, int port)
{
	struct listener *list = reallocarray(rules->listeners, rules->listener_count + 1, sizeof(*list));

	if (!list)
		return -ENOMEM;
	list[rules->listener_count++] = (struct listener){ *address, port };
	rules->listeners = list;
	return 0;
}

int net_rules_add_local(struct net_rules *rules, const struct address *address)
{
	struct address *list = reallocarray(rules->locals, rules->local_count + 1, sizeof(*list));

	if (!list)
		return -ENOMEM;
	list[rules->local_count++] = *address;
	rules->locals = list;
	return 0;
}

static void make_printable(char *text)
{
	for (; *text; text++)
		if (*text < ' ' || *text > '~')
			*text = '?';
}

static void name_rule(struct net_verdict *verdict, const struct rule *rule)
{
	snprintf(verdict->rule, sizeof(verdict->rule), "%s%.320s%s", kinds[rule->kind].before, rule->text,
		 kinds[rule->kind].after);
	make_printable(verdict->rule);
}

PRINTF_LIKE(3) static bool refuse(struct net_verdict *verdict, const char *rule, const char *format, ...)
{
	va_list arguments;

	*verdict = (struct net_verdict){ 0 };
	snprintf(verdict->rule, sizeof(verdict->rule), "%s", rule);
	va_start(arguments, format);
	vsnprintf(verdict->message, sizeof(verdict->message), format, arguments);
	va_end(arguments);
	make_printable(verdict->message);
	return false;
}

static bool refuse_blocked(struct net_verdict *verdict, const struct rule *rule, const char *what)
{
	if (rule->kind == KIND_DENIED)
		refuse(verdict, "",
		       "%s is denied: remove \"network(outbound:%s)\" from permissions.deny in settings.json",
		       what, rule->text);
	else if (rule->kind == KIND_NOT_FETCHED)
		refuse(verdict, "", "%s is denied: remove \"WebFetch(domain:%s)\" from settings.json", what,
		       rule->text);
	else
		refuse(verdict, "",
		       "%s is blocked: remove \"%s\" from web_access.blocked_domains in sources.json", what,
		       rule->text);
	name_rule(verdict, rule);
	return false;
}

static const char *enabling_advice(const struct net_rules *rules)
{
	return rules->is_web_disabled ? ", and set web_access.enabled to true" : "";
}

/* Names the grant's own endpoint, since its whole domain would open more than was meant. */
static bool refuse_granted(const struct net_rules *rules, const struct rule *grant,
			   struct net_verdict *verdict)
{
	return refuse(verdict, BLANKET_DENY,
		      BLANKET_DENY " in settings.json denies what is only granted: add \"%.600s\" to "
				   "web_access.allowed_endpoints in sources.json%s, or remove that deny rule",
		      grant->text, enabling_advice(rules));
}

static bool refuse_undeclared(const struct net_rules *rules, const struct destination *to,
			      struct net_verdict *verdict)
{
	RULES_EACH (rule, rules)
		if (rule->kind == KIND_GRANTED && endpoint_covers(&rule->endpoint, to->host, to->port))
			return refuse_granted(rules, rule, verdict);
	if (rules->is_declared_only)
		return refuse(verdict, BLANKET_DENY,
			      "%s is not declared, and " BLANKET_DENY
			      " in settings.json denies all else: " ADD_DOMAIN "%s",
			      to->authority, to->authority, enabling_advice(rules));
	return refuse(verdict, rules->is_web_disabled ? "web_access.enabled" : "undeclared",
		      "%s is not declared: " ADD_DOMAIN "%s", to->authority, to->authority,
		      enabling_advice(rules));
}

static bool rule_allows(const struct net_rules *rules, const struct rule *rule)
{
	if (rule->kind == KIND_FETCHED)
		return !rules->is_declared_only && !rules->is_web_disabled;
	return rule->kind > KIND_BLOCKED && (rule->kind != KIND_GRANTED || !rules->is_declared_only);
}

/* Otherwise a credential for a git host would open all of its repositories, and with the token. */
static bool yields_to_remotes(const struct net_rules *rules, const struct rule *grant,
			      const struct destination *to)
{
	if (grant->kind != KIND_GRANTED || grant->endpoint.path[0])
		return false;
	RULES_EACH (rule, rules)
		if (rule->kind == KIND_REMOTE && !strchr(rule->endpoint.host, '*') &&
		    endpoint_covers(&rule->endpoint, to->host, to->port))
			return true;
	return false;
}

static void spell_authority(struct destination *to)
{
	bool is_v6 = strchr(to->host, ':');
	int size = snprintf(to->authority, sizeof(to->authority), is_v6 ? "[%s]" : "%s", to->host);

	if (to->port != 80 && to->port != 443)
		snprintf(to->authority + size, sizeof(to->authority) - (size_t)size, ":%d", to->port);
}

static bool check_name(const struct net_rules *rules, const char *host, int port, struct destination *to,
		       struct net_verdict *verdict)
{
	*to = (struct destination){ .port = port };
	if (port < 1 || port > 65535 || !host_normalize(host, to->host))
		return refuse(verdict, "malformed", "that is not a host's name or address, and a port");
	spell_authority(to);
	RULES_EACH (rule, rules) {
		bool is_limited = rule->kind == KIND_REMOTE || endpoint_is_limited(&rule->endpoint);
		const struct rule **first = is_limited ? &to->limited : &to->open;

		if (!endpoint_covers(&rule->endpoint, to->host, port))
			continue;
		if (rule->kind <= KIND_BLOCKED)
			return refuse_blocked(verdict, rule, to->authority);
		if (!rule_allows(rules, rule) || yields_to_remotes(rules, rule, to))
			continue;
		if (rule->kind == KIND_FETCHED)
			first = &to->fetched;
		*first = *first ?: rule;
		if (!strchr(rule->endpoint.host, '*') && rule->kind != KIND_FETCHED)
			to->named = rule;
	}
	/* A named host may be a private one, so neither WebFetch nor allow_public may lift its limits. */
	if (!to->open && !to->named)
		to->open = to->fetched;
	to->is_public = rules->allows_public && !rules->is_declared_only && !rules->is_web_disabled &&
			!to->open && !to->named;
	if (!to->open && !to->limited && !to->is_public)
		return refuse_undeclared(rules, to, verdict);
	*verdict = (struct net_verdict){ .is_allowed = true,
					 .needs_inspection = !to->open && !to->is_public,
					 .rule = "network.allow_public" };
	if (!to->is_public)
		name_rule(verdict, to->open ?: to->limited);
	return true;
}

static bool is_same(const struct address *one, const struct address *other)
{
	struct address a = address_unwrap(one), b = address_unwrap(other);

	return address_is_within(&a, &b, 128);
}

/* A connection to the unspecified address goes to this machine, by whichever of its addresses. */
static bool is_listener(const struct net_rules *rules, const struct address *address, int port)
{
	enum address_class class = address_classify(address);
	bool is_local = class == ADDRESS_LOOPBACK;

	for (size_t i = 0; i < rules->local_count; i++)
		is_local |= is_same(address, &rules->locals[i]);
	for (size_t i = 0; i < rules->listener_count; i++) {
		const struct listener *own = &rules->listeners[i];

		if (own->port == port &&
		    (class == ADDRESS_UNSPECIFIED || is_same(address, &own->address) ||
		     (is_local && address_classify(&own->address) == ADDRESS_UNSPECIFIED)))
			return true;
	}
	return false;
}

/* A range that names no port lends its addresses to any port that another declaration opens. */
static bool is_in_declared_range(const struct net_rules *rules, const struct destination *to,
				 const struct address *address)
{
	RULES_EACH (rule, rules)
		if (rule->kind == KIND_DOMAIN && endpoint_has_address(&rule->endpoint, address) &&
		    (endpoint_has_port(&rule->endpoint, to->port) ||
		     (rule->endpoint.port == ENDPOINT_WEB_PORTS && !to->is_public)))
			return true;
	return false;
}

/* Leaves the verdict as it is, unless it refuses. */
static bool check_address(const struct net_rules *rules, const struct destination *to,
			  const struct address *address, struct net_verdict *verdict)
{
	char text[ADDRESS_TEXT_SIZE], inner_text[ADDRESS_TEXT_SIZE], what[AUTHORITY_SIZE + 64], name[64];
	enum address_class class = address_classify(address);
	struct address inner = address_unwrap(address);

	address_format(address, text);
	address_format(&inner, inner_text);
	snprintf(what, sizeof(what), "%s (at %s)", to->authority, text);
	if (is_listener(rules, address, to->port))
		return refuse(verdict, "own listener", "%s is workfs itself, which no rule can open to a job",
			      what);
	RULES_EACH (rule, rules)
		if (rule->kind <= KIND_BLOCKED && (endpoint_covers(&rule->endpoint, text, to->port) ||
						   endpoint_covers(&rule->endpoint, inner_text, to->port)))
			return refuse_blocked(verdict, rule, what);
	if (class == ADDRESS_PUBLIC || to->named || is_in_declared_range(rules, to, address))
		return true;
	snprintf(name, sizeof(name), "%s address", address_class_name(class));
	return refuse(verdict, name,
		      "the address of %s is %s, and needs an exact name or a range: " ADD_DOMAIN "%s", what,
		      address_class_name(class), to->authority, enabling_advice(rules));
}

static bool check_host(const struct net_rules *rules, const char *host, int port, struct destination *to,
		       struct net_verdict *verdict)
{
	struct address literal;

	return check_name(rules, host, port, to, verdict) &&
	       (!address_parse(to->host, &literal) || check_address(rules, to, &literal, verdict));
}

bool net_rules_check_host(const struct net_rules *rules, const char *host, int port, struct net_verdict *ret)
{
	struct destination to;

	return check_host(rules, host, port, &to, ret);
}

bool net_rules_check_lookup(const struct net_rules *rules, const char *host, struct net_verdict *ret)
{
	struct net_verdict other;
	size_t size;

	if (net_rules_check_host(rules, host, 443, ret))
		return true;
	RULES_EACH (rule, rules) {
		/* For a rule with several ports: two more, in case a denial names one. */
		const int ports[] = { rule->endpoint.port, 80, UINT16_MAX };

		for (size_t i = 0; i < COUNT_OF(ports) && rule_allows(rules, rule); i++) {
			if (ports[i] > 0 && endpoint_covers(&rule->endpoint, host, ports[i]) &&
			    net_rules_check_host(rules, host, ports[i], &other)) {
				*ret = other;
				return true;
			}
		}
	}
	size = strlen(ret->message);
	if (strstr(ret->message, "allowed_domains"))
		snprintf(ret->message + size, sizeof(ret->message) - size,
			 " (for a port other than 80 and 443, add \"%s:PORT\")", host);
	return false;
}

bool net_rules_next_range(const struct net_rules *rules, size_t *place, struct in_addr *ret_base,
			  unsigned *ret_bits)
{
	const unsigned v4_offset = sizeof(struct address) - sizeof(*ret_base);

	*ret_base = (struct in_addr){ INADDR_ANY };
	*ret_bits = 0;
	while (*place < rules->count) {
		const struct rule *rule = &rules->items[(*place)++];
		const struct endpoint *endpoint = &rule->endpoint;

		if (!rule_allows(rules, rule))
			continue;
		/* Such as "*" or "10.1.*". */
		if (!endpoint->is_address && !endpoint->host[strspn(endpoint->host, "*.0123456789")])
			return true;
		if (endpoint->is_address && address_is_v4(&endpoint->address) &&
		    endpoint->bits >= v4_offset * 8 &&
		    address_classify(&endpoint->address) != ADDRESS_LOOPBACK) {
			memcpy(ret_base, endpoint->address.bytes + v4_offset, sizeof(*ret_base));
			*ret_bits = endpoint->bits - v4_offset * 8;
			return true;
		}
	}
	return (*place)++ == rules->count && rules->allows_public && !rules->is_declared_only &&
	       !rules->is_web_disabled;
}

bool net_rules_check_address(const struct net_rules *rules, const char *host, int port,
			     const struct address *address, struct net_verdict *ret)
{
	struct destination to;

	return check_host(rules, host, port, &to, ret) && check_address(rules, &to, address, ret);
}

/* The repository's path, without ".git", if the request is one of git's smart HTTP routes. */
static bool find_repository(const struct endpoint_request *request, char ret[ENDPOINT_TARGET_SIZE_MAX + 1])
{
	static const struct {
		const char *method, *suffix, *query;
	} routes[] = {
		{ "GET", "/info/refs", "?service=git-upload-pack" },
		{ "GET", "/info/refs", "?service=git-receive-pack" },
		{ "POST", "/git-upload-pack", "" },
		{ "POST", "/git-receive-pack", "" },
	};

	/* A server that cut the path at one of these would see some other route. */
	if (!endpoint_decode_path(request->target, ret) || strstr(ret, "%2F") || strpbrk(ret, ";?#"))
		return false;
	for (size_t i = 0; i < COUNT_OF(routes); i++) {
		if (!strcmp(request->method, routes[i].method) &&
		    !strcmp(strchrnul(request->target, '?'), routes[i].query) &&
		    cut_suffix(ret, routes[i].suffix)) {
			cut_suffix(ret, ".git");
			return true;
		}
	}
	return false;
}

static bool refuse_request(const struct net_rules *rules, const struct destination *to,
			   const struct endpoint_request *request, const char *repository,
			   struct net_verdict *verdict)
{
	char path[ENDPOINT_TARGET_SIZE_MAX + 1], origin[AUTHORITY_SIZE + 32];
	int size = (int)strcspn(request->target, "?");
	bool needs_port = to->port == (request->is_tls ? 80 : 443);

	snprintf(origin, sizeof(origin), "%s://%s%s", request->is_tls ? "https" : "http", to->authority,
		 needs_port ? (request->is_tls ? ":80" : ":443") : "");
	if (!endpoint_decode_path(request->target, path))
		return refuse(verdict, "ambiguous path",
			      "%s is limited by path, and servers read this one in different ways: write it "
			      "without dot segments, doubled slashes or double encoding",
			      origin);
	RULES_EACH (rule, rules)
		if (rule->kind == KIND_GRANTED && endpoint_matches(&rule->endpoint, request) &&
		    !yields_to_remotes(rules, rule, to))
			return refuse_granted(rules, rule, verdict);
	if (repository)
		return refuse(verdict, "git.allowed_remotes",
			      "this remote is not declared: add \"%s%.400s\" to git.allowed_remotes in "
			      "sources.json",
			      origin, endpoint_encode_path(repository, path, sizeof(path)));
	return refuse(verdict, "web_access.allowed_endpoints",
		      "this request is not declared: add \"%.16s %s%.*s\" to web_access.allowed_endpoints in "
		      "sources.json%s",
		      request->method, origin, size < 400 ? size : 400, request->target,
		      enabling_advice(rules));
}

bool net_rules_check_request(const struct net_rules *rules, const struct endpoint_request *request,
			     struct net_verdict *ret)
{
	char repository[ENDPOINT_TARGET_SIZE_MAX + 1];
	bool is_git = find_repository(request, repository);
	struct destination to;

	if (!check_host(rules, request->host, request->port, &to, ret) || to.is_public)
		return ret->is_allowed;
	RULES_EACH (rule, rules) {
		if (rule_allows(rules, rule) && endpoint_matches(&rule->endpoint, request) &&
		    !yields_to_remotes(rules, rule, &to) &&
		    (rule->kind != KIND_REMOTE ||
		     (is_git && glob_stars_match(rule->repositories, repository)))) {
			name_rule(ret, rule);
			return true;
		}
	}
	return refuse_request(rules, &to, request, is_git ? repository : NULL, ret);
}
