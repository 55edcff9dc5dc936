#include "sched/egress/rules.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/glob.h"
#include "sched/egress/rules-private.h"
#include "sched/net/git-request.h"

#define BLANKET_DENY "network(outbound:*)"
#define ADD_DOMAIN "add \"%s\" to web_access.allowed_domains in sources.json"
#define AUTHORITY_SIZE (HOST_SIZE + 16)

/* A host and port, and the rules that bear on them. */
struct destination {
	char host[HOST_SIZE];
	int port;
	char authority[AUTHORITY_SIZE]; /* as allowed_domains would spell it */
	const struct rule *open, *limited, *fetched;
	const struct rule *named; /* one that has no wildcard */
	bool has_git_limit;       /* one names the host, so there is no tunnel even if it is open */
	bool is_public;           /* only allow_public opens it */
};

static void make_printable(char *text)
{
	for (; *text; text++)
		if (*text < ' ' || *text > '~')
			*text = '?';
}

static void name_rule(struct net_verdict *verdict, const struct rule *rule)
{
	snprintf(verdict->rule, sizeof(verdict->rule), "%s%.320s%s", rule_kinds[rule->kind].before,
		 rule->text, rule_kinds[rule->kind].after);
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

static bool refuse_withdrawn(const struct rule *rule, const char *what, struct net_verdict *verdict)
{
	refuse(verdict, "",
	       "credential \"%.*s\" for %s was withdrawn by a reload while this job ran: restore it in "
	       "workfs.json, and reload again",
	       (int)strcspn(rule->text, " "), rule->text, what);
	name_rule(verdict, rule);
	return false;
}

static bool refuse_undeclared(const struct net_rules *rules, const struct destination *to,
			      struct net_verdict *verdict)
{
	RULES_EACH (rule, rules)
		if (rule->kind == KIND_GRANTED && endpoint_covers(&rule->endpoint, to->host, to->port))
			return refuse_granted(rules, rule, verdict);
	RULES_EACH (rule, rules)
		if (rule->kind == KIND_WITHDRAWN && endpoint_covers(&rule->endpoint, to->host, to->port))
			return refuse_withdrawn(rule, to->authority, verdict);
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
	return rule->kind > KIND_BLOCKED && rule->kind != KIND_WITHDRAWN &&
	       (rule->kind != KIND_GRANTED || !rules->is_declared_only);
}

/* Also one that opens nothing, as a grant's under a blanket denial. */
static bool rule_limits_git(const struct rule *rule)
{
	return rule->endpoint.has_git_limit && rule->kind != KIND_WITHDRAWN;
}

/* Otherwise a credential for a git host would open all of its repositories, and with the token. */
static bool yields_to_remotes(const struct net_rules *rules, const struct rule *grant,
			      const struct destination *to)
{
	if (grant->kind != KIND_GRANTED || grant->endpoint.path[0])
		return false;
	RULES_EACH (rule, rules)
		if ((rule->kind == KIND_REMOTE || (rule_limits_git(rule) && rule_allows(rules, rule))) &&
		    !strchr(rule->endpoint.host, '*') && endpoint_covers(&rule->endpoint, to->host, to->port))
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
		to->has_git_limit |= rule_limits_git(rule) && !strchr(rule->endpoint.host, '*');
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
	*verdict =
		(struct net_verdict){ .is_allowed = true,
				      .needs_inspection = to->has_git_limit || (!to->open && !to->is_public),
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

/* What a remote without a limit allows. */
static bool is_smart_git(const struct endpoint_request *request, char ret[ENDPOINT_TARGET_SIZE_MAX + 1])
{
	enum git_request kind = git_request_read(request, ret);

	return kind == GIT_FETCH || kind == GIT_PUSH_START || kind == GIT_PUSH;
}

static bool refuse_request(const struct net_rules *rules, const struct destination *to,
			   const struct endpoint_request *request, struct net_verdict *verdict)
{
	char path[ENDPOINT_TARGET_SIZE_MAX + 1], repository[sizeof(path)], origin[AUTHORITY_SIZE + 32];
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
		if (rule->kind == KIND_GRANTED && !rule_allows(rules, rule) &&
		    endpoint_matches(&rule->endpoint, request) && !yields_to_remotes(rules, rule, to))
			return refuse_granted(rules, rule, verdict);
	RULES_EACH (rule, rules)
		if (rule->kind == KIND_WITHDRAWN && endpoint_matches(&rule->endpoint, request) &&
		    !yields_to_remotes(rules, rule, to))
			return refuse_withdrawn(rule, origin, verdict);
	if (is_smart_git(request, repository))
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

static bool refuse_limited(const struct rule *limit, const struct endpoint_request *request, const char *ref,
			   struct net_verdict *verdict)
{
	char repository[ENDPOINT_TARGET_SIZE_MAX + 1];
	enum git_request kind = git_request_read(request, repository);
	const char *refs = limit->endpoint.refs;

	if (ref && ref[0] && refs[0])
		refuse(verdict, "", "only %.300s may be pushed to this remote", refs);
	else if (!refs[0] && (ref || kind == GIT_PUSH_START || kind == GIT_PUSH || kind == GIT_LFS_WRITE))
		refuse(verdict, "",
		       "this remote is limited to fetching: to push, declare or grant \"push:BRANCH%.400s\"",
		       strrchr(limit->text, ' '));
	else
		refuse(verdict, "",
		       "\"%.400s\" lets only git's own requests write there, to the address as it is "
		       "spelled: for "
		       "any other, declare an endpoint with its method and path",
		       limit->text);
	name_rule(verdict, limit);
	return false;
}

static bool rule_matches(const struct rule *rule, const struct endpoint_request *request, const char *ref)
{
	char repository[ENDPOINT_TARGET_SIZE_MAX + 1];

	return endpoint_matches(&rule->endpoint, request) &&
	       (!ref || git_limit_allows_ref(&rule->endpoint, ref)) &&
	       (!rule->repositories ||
		(is_smart_git(request, repository) && glob_stars_match(rule->repositories, repository)));
}

/* The git limits that bear on a request: the one that allows it, or else the one that best explains why not.
 */
struct limits {
	enum git_reach reach;
	const struct rule *allowing, *refusing;
};

static struct limits find_limits(const struct net_rules *rules, const struct endpoint_request *request,
				 const char *ref)
{
	struct limits limits = { GIT_REACH_NONE, NULL, NULL };

	RULES_EACH (rule, rules) {
		enum git_reach reach =
			rule_limits_git(rule) ? git_limit_reach(&rule->endpoint, request) : GIT_REACH_NONE;

		if (reach == GIT_REACH_NONE)
			continue;
		limits.reach = reach > limits.reach ? reach : limits.reach;
		if (!limits.refusing || !limits.refusing->endpoint.refs[0])
			limits.refusing = rule;
		if (!limits.allowing && rule_matches(rule, request, ref))
			limits.allowing = rule;
	}
	return limits;
}

/* Where a git limit reaches, it overrides the rules that have none. Otherwise a credential would lift it. */
bool net_rules_check_push(const struct net_rules *rules, const struct endpoint_request *request,
			  const char *ref, struct net_verdict *ret)
{
	struct limits limits = find_limits(rules, request, ref);
	struct destination to;

	if (!check_host(rules, request->host, request->port, &to, ret))
		return false;
	ret->has_git_limit = limits.allowing;
	if (to.is_public && (limits.allowing || !limits.refusing))
		return true;
	RULES_EACH (rule, rules) {
		bool is_explicit =
			limits.reach == GIT_REACH_BENEATH && rule->endpoint.methods && rule->endpoint.path[0];

		if ((limits.allowing || !limits.refusing || is_explicit) && rule_allows(rules, rule) &&
		    rule_matches(rule, request, ref) && !yields_to_remotes(rules, rule, &to)) {
			name_rule(ret, limits.allowing ?: rule);
			return true;
		}
	}
	if (limits.refusing && !limits.allowing)
		return refuse_limited(limits.refusing, request, ref, ret);
	return refuse_request(rules, &to, request, ret);
}

bool net_rules_check_request(const struct net_rules *rules, const struct endpoint_request *request,
			     struct net_verdict *ret)
{
	return net_rules_check_push(rules, request, NULL, ret);
}
