/* From the files that people write to the proxy's answers. No address here is ever contacted. */
#include <stdio.h>
#include <string.h>

#include "base/jsonx.h"
#include "sched/config/config.h"
#include "sched/egress/rules.h"
#include "sched/policy/policy.h"
#include "tests/unit/unit.h"

/* JSON, with ' for ". NULL: there is no such file. */
struct files {
	const char *sources, *settings, *config, *granted;
};

#define WEB(members) "{'web_access': {" members "}}"
#define DENY(host) "{'permissions': {'deny': ['network(outbound:" host ")']}}"
#define FETCH                                                                                                \
	"{'permissions': {'allow': ['WebFetch(domain:F.example)', 'WebFetch(domain:*.f.example)', "          \
	"'WebFetch(domain:git.example)', 'WebFetch(domain:top.*)', 'WebFetch'], "                            \
	"'ask': ['WebFetch(domain:ask.f.example)'], 'deny': ['WebFetch(domain:a.example)']}}"
#define NETWORK(members) "{'network': {" members "}}"
#define PUBLIC NETWORK("'allow_public': true")
#define SOURCES                                                                                              \
	"{'package_managers': {'pip': {'registries': [{'url': 'https://pip.example:8443/simple/'},"          \
	"  {'url': 'file:///wheels'}]}, 'npm': {'enabled': false, 'registries': [{'url': "                   \
	"'https://npm.example'}]}},"                                                                         \
	" 'web_access': {'allowed_domains': ['A.example.', '*.w.example', 'p.example:8', 'q.example:*',"     \
	"  'both.example', '10.1.0.0/16', 'fd00::/8', '192.168.0.0/24:81', '*.r.example:*'],"                \
	"  'allowed_endpoints': ['GET https://api.example/v1/*', 'https://whole.example:9'],"                \
	"  'blocked_domains': ['no.w.example', '*.internal', '11.9.0.0/16', 'q.example:25']},"               \
	" 'git': {'allowed_remotes': ['https://git.example/team/*', "                                        \
	"'https://me:hunter2@git.example/o/a.git',"                                                          \
	"  'https://both.example/x', 'git@ssh.example:team/*', 'https://git.example/my%20team/*']}}"

static const struct files
	nothing = { 0 },
	declared = { .sources = SOURCES }, public = { .config = PUBLIC },
	public_too = { .sources = SOURCES, .config = PUBLIC },
	blanket = { SOURCES, DENY("*"), PUBLIC, "['g.example']" },
	named_deny = { SOURCES, DENY("A.Example."), PUBLIC, "['a.example']" },
	allow_alone = { .settings = "{'permissions': {'allow': ['network(outbound:a.example)']}}" },
	fetching = { SOURCES, .settings = FETCH },
	fetching_nothing = { SOURCES, .settings = "{'permissions': {'deny': ['WebFetch(domain:*)']}}" },
	fetching_disabled = { WEB("'enabled': false"), .settings = FETCH },
	granted = { .granted = "['g.example', 'GET h.example']" },
	any_remote = { .sources = "{'git': {'allowed_remotes': ['*']}}" },
	disabled = { .sources = "{'web_access': {'enabled': false, 'allowed_domains': ['a.example']},"
				" 'git': {'enabled': false, 'allowed_remotes': ['*']}}",
		     .config = PUBLIC };

static char *requote(const char *text)
{
	char *copy = strdup(text);

	for (char *at = copy; (at = strchr(at, '\''));)
		*at = '"';
	return copy;
}

static void write_json(const char *name, const char *text)
{
	AUTO(free) char *json = text ? requote(text) : NULL;

	if (json)
		unit_write_file(name, json);
}

static int read_files(const struct files *files, struct policy **policy, struct config **config,
		      struct fault *fault)
{
	write_json("sources.json", files->sources);
	write_json("settings.json", files->settings);
	write_json("workfs.json", files->config);
	return policy_load(unit_dir(), policy, fault) < 0 ? fault->code
							  : config_load(unit_dir(), config, fault);
}

static struct address address_of(const char *text)
{
	struct address address;

	ck_assert(address_parse(text, &address));
	return address;
}

static struct net_rules *load(const struct files *files)
{
	struct address any = address_of("::"), loopback = address_of("127.0.0.1"),
		       local = address_of("11.0.0.7");
	AUTO(free) char *granted_text = requote(files->granted ?: "[]"), *text = NULL;
	AUTO(json_decref) json_t *list = json_loads(granted_text, 0, NULL), *plan = NULL;
	AUTO(policy_unref) struct policy *policy = NULL;
	AUTO(config_free) struct config *config = NULL;
	struct net_rules *rules = NULL;
	struct fault fault;

	ASSERT_OK(read_files(files, &policy, &config, &fault), &fault);
	ck_assert_ptr_nonnull(config);
	plan = net_rules_plan(policy, &config->network, list);
	text = json_dumps(plan, 0);
	ck_assert(text && !strstr(text, "hunter2"));
	ASSERT_OK(net_rules_load(plan, &rules, &fault), &fault);
	ck_assert_int_eq(net_rules_add_listener(rules, &any, 7000), 0);
	ck_assert_int_eq(net_rules_add_listener(rules, &loopback, 7001), 0);
	ck_assert_int_eq(net_rules_add_local(rules, &local), 0);
	return rules;
}

enum outcome {
	REFUSED,
	TUNNEL,
	INSPECTED,
};

static const struct {
	const struct files *files;
	const char *host, *address;
	int port;
	enum outcome outcome;
	const char *rule;
} hosts[] = {
	{ &nothing, "a.example", NULL, 443, REFUSED, "undeclared" },
	{ &allow_alone, "a.example", NULL, 443, REFUSED, "undeclared" },
	{ &fetching, "f.example", NULL, 443, TUNNEL, "WebFetch(domain:f.example)" },
	{ &fetching, "b.a.f.example", NULL, 80, TUNNEL, "WebFetch(domain:*.f.example)" },
	{ &fetching, "f.example", NULL, 22, REFUSED, "undeclared" },
	{ &fetching, "f.example", "127.0.0.1", 443, REFUSED, "loopback" },
	{ &fetching, "git.example", NULL, 443, INSPECTED, "git.allowed_remotes" },
	{ &fetching, "top.other.example", NULL, 443, REFUSED, "undeclared" },
	{ &fetching, "ask.f.example", NULL, 443, REFUSED, "WebFetch(domain:ask.f.example)" },
	{ &fetching, "a.example", NULL, 443, REFUSED, "WebFetch(domain:a.example)" },
	{ &fetching_nothing, "a.example", NULL, 443, REFUSED, "WebFetch(domain:*)" },
	{ &fetching_disabled, "f.example", NULL, 443, REFUSED, "web_access.enabled" },
	{ &declared, "a.EXAMPLE.", NULL, 443, TUNNEL, "web_access.allowed_domains: a.example" },
	{ &declared, "a.example", NULL, 80, TUNNEL, "a.example" },
	{ &declared, "a.example", NULL, 22, REFUSED, "undeclared" },
	{ &declared, "a.example", NULL, 0, REFUSED, "malformed" },
	{ &declared, "b\n.w.example", NULL, 443, REFUSED, "malformed" },
	{ &declared, "b.a.example", NULL, 443, REFUSED, "undeclared" },
	{ &declared, "c.b.w.example", NULL, 443, TUNNEL, "*.w.example" },
	{ &declared, "w.example", NULL, 443, REFUSED, "undeclared" },
	{ &declared, "NO.w.example.", NULL, 443, REFUSED, "web_access.blocked_domains: no.w.example" },
	{ &declared, "p.example", NULL, 8, TUNNEL, "p.example:8" },
	{ &declared, "p.example", NULL, 443, REFUSED, "undeclared" },
	{ &declared, "q.example", NULL, 22, TUNNEL, "q.example:*" },
	{ &declared, "q.example", NULL, 25, REFUSED, "blocked_domains" },
	{ &declared, "pip.example", NULL, 8443, TUNNEL, "registries: https://pip.example:8443" },
	{ &declared, "npm.example", NULL, 443, REFUSED, "undeclared" },
	{ &declared, "api.example", NULL, 443, INSPECTED, "allowed_endpoints" },
	{ &declared, "whole.example", NULL, 9, TUNNEL, "allowed_endpoints" },
	{ &declared, "git.example", NULL, 443, INSPECTED, "git.allowed_remotes" },
	{ &declared, "both.example", NULL, 443, TUNNEL, "allowed_domains" },
	{ &declared, "ssh.example", NULL, 22, REFUSED, "undeclared" },
	{ &any_remote, "b.example", "11.0.0.1", 443, INSPECTED, "git.allowed_remotes" },
	{ &any_remote, "b.example", "10.0.0.1", 443, REFUSED, "private address" },
	{ &disabled, "a.example", NULL, 443, REFUSED, "web_access.enabled" },

	{ &declared, "a.example", "127.0.0.1", 443, TUNNEL, "a.example" },
	{ &declared, "git.example", "10.9.9.9", 443, INSPECTED, "git.allowed_remotes" },
	{ &declared, "b.w.example", "11.0.0.1", 443, TUNNEL, "*.w.example" },
	{ &declared, "b.w.example", "127.0.0.1", 443, REFUSED, "loopback address" },
	{ &declared, "b.w.example", "10.2.0.0", 443, REFUSED, "private address" },
	{ &declared, "b.w.example", "10.1.255.255", 443, TUNNEL, "*.w.example" },
	{ &declared, "b.r.example", "fd12::1", 5, TUNNEL, "*.r.example" },
	{ &declared, "b.r.example", "192.168.0.1", 81, TUNNEL, "*.r.example" },
	{ &declared, "b.r.example", "192.168.0.1", 82, REFUSED, "private address" },
	{ &declared, "0xa.1.1", NULL, 443, TUNNEL, "10.1.0.0/16" },
	{ &declared, "10.1.0.1", NULL, 22, REFUSED, "undeclared" },
	{ &declared, "a.example", "11.9.0.1", 443, REFUSED, "blocked_domains: 11.9.0.0/16" },
	{ &declared, "a.example", "64:ff9b::11.9.0.1", 443, REFUSED, "blocked_domains" },

	{ &declared, "q.example", "127.0.0.9", 7000, REFUSED, "own listener" },
	{ &declared, "q.example", "::1", 7000, REFUSED, "own listener" },
	{ &declared, "q.example", "::ffff:11.0.0.7", 7000, REFUSED, "own listener" },
	{ &declared, "q.example", "11.0.0.8", 7000, TUNNEL, "q.example" },
	{ &declared, "q.example", "127.0.0.1", 7001, REFUSED, "own listener" },
	{ &declared, "q.example", "0.0.0.0", 7001, REFUSED, "own listener" },
	{ &declared, "q.example", "11.0.0.7", 7001, TUNNEL, "q.example" },
	{ &public, "11.0.0.7", NULL, 7000, REFUSED, "own listener" },

	{ &public, "b.example", "11.0.0.1", 22, TUNNEL, "network.allow_public" },
	{ &public, "b.example", "169.254.0.1", 80, REFUSED, "link-local address" },
	{ &public, "2130706433", NULL, 80, REFUSED, "loopback address" },
	{ &public, "[fe80::1%25eth0]", NULL, 80, REFUSED, "link-local address" },
	{ &public_too, "b.internal", NULL, 443, REFUSED, "blocked_domains" },
	{ &public_too, "10.1.0.1", NULL, 22, REFUSED, "private address" },
	{ &public_too, "git.example", NULL, 443, INSPECTED, "git.allowed_remotes" },
	{ &blanket, "a.example", NULL, 443, TUNNEL, "a.example" },
	{ &blanket, "b.example", NULL, 443, REFUSED, "network(outbound:*)" },
	{ &blanket, "g.example", NULL, 443, REFUSED, "network(outbound:*)" },
	{ &named_deny, "a.example", NULL, 443, REFUSED, "network(outbound:a.example.)" },
	{ &named_deny, "b.example", NULL, 443, TUNNEL, "network.allow_public" },
	{ &granted, "g.example", NULL, 443, TUNNEL, "grant: g.example" },
	{ &granted, "h.example", NULL, 443, INSPECTED, "grant: GET h.example" },
};

START_TEST(judges_hosts_and_addresses)
{
	AUTO(net_rules_free) struct net_rules *rules = load(hosts[_i].files);
	struct address address = address_of(hosts[_i].address ?: "::");
	struct net_verdict verdict;
	bool is_allowed =
		hosts[_i].address
			? net_rules_check_address(rules, hosts[_i].host, hosts[_i].port, &address, &verdict)
			: net_rules_check_host(rules, hosts[_i].host, hosts[_i].port, &verdict);

	ck_assert_msg(strstr(verdict.rule, hosts[_i].rule), "%s: %s", verdict.rule, verdict.message);
	ck_assert_int_eq(is_allowed, verdict.is_allowed);
	ck_assert_int_eq(is_allowed + verdict.needs_inspection, hosts[_i].outcome);
	ck_assert_int_eq(is_allowed, !verdict.message[0]);
}
END_TEST

#define GIT(method, target)                                                                                  \
	{                                                                                                    \
		true, "git.example", 443, method, target                                                     \
	}
#define REFS "/info/refs?service=git-upload-pack"

static const struct {
	struct endpoint_request request;
	const char *refusal; /* a part of its message, or NULL */
} requests[] = {
	{ { true, "api.example", 443, "GET", "/v1/a?b" }, NULL },
	{ { true, "api.example", 443, "PUT", "/v1/a?hunter2" },
	  "add \"PUT https://api.example/v1/a\" to web_access.allowed_endpoints in sources.json" },
	{ { true, "api.example", 443, "GET", "/v1/../v2" }, "dot segments" },
	{ { false, "api.example", 443, "GET", "/v1/a" }, "\"GET http://api.example:443/v1/a\"" },
	{ { false, "b.example", 81, "GET", "/" }, "add \"b.example:81\" to web_access.allowed_domains" },
	{ { true, "both.example", 443, "DELETE", "/y/../z" }, NULL },
	{ GIT("GET", "/team/a.git" REFS), NULL },
	{ GIT("GET", "/team/a/b/info/refs?service=git-receive-pack"), NULL },
	{ GIT("POST", "/team/a.git/git-upload-pack"), NULL },
	{ GIT("POST", "/o/a/git-receive-pack"), NULL },
	{ GIT("GET", "/o/a.git" REFS), NULL },
	{ GIT("GET", "/my%20team/a" REFS), NULL },
	{ GIT("GET", "/o/ab.git" REFS), "add \"https://git.example/o/ab\" to git.allowed_remotes" },
	{ GIT("GET", "/our%20team/a" REFS), "add \"https://git.example/our%20team/a\" to" },
	{ GIT("GET", "/o/a/b" REFS), "allowed_remotes" },
	{ GIT("GET", "/teams/a" REFS), "allowed_remotes" },
	{ GIT("GET", "/team/../o/b" REFS), "dot segments" },
	{ GIT("GET", "/team/%2e%2e/o/b" REFS), "dot segments" },
	{ GIT("GET", "/team/..%2fo/b" REFS), "dot segments" },
	{ GIT("GET", "/team//a" REFS), "dot segments" },
	{ GIT("GET", "/team/a%2Fb" REFS), "not declared" },
	{ GIT("GET", "/team/a/settings;" REFS), "not declared" },
	{ GIT("GET", "/team/a/settings%3F" REFS), "not declared" },
	{ GIT("GET", "/team/a" REFS "&b"), "not declared" },
	{ GIT("GET", "/team/a/info/refs"), "not declared" },
	{ GIT("GET", "/team/a/archive.zip"), "not declared" },
	{ GIT("DELETE", "/team/a/git-upload-pack"), "not declared" },
	{ GIT("POST", "/team/a/delete?/git-upload-pack"), "not declared" },
};

START_TEST(judges_requests)
{
	AUTO(net_rules_free) struct net_rules *rules = load(&declared);
	struct net_verdict verdict;

	ck_assert_msg(net_rules_check_request(rules, &requests[_i].request, &verdict) ==
			      !requests[_i].refusal,
		      "%s: %s", verdict.rule, verdict.message);
	ck_assert_msg(strstr(verdict.message, requests[_i].refusal ?: ""), "%s", verdict.message);
	ck_assert_ptr_null(strstr(verdict.message, "hunter2"));
}
END_TEST

#define REMOTES(list) "{'git': {'allowed_remotes': [" list "]}}"
#define AGENT "'push:agent/*,refs/tags/v* https://git.example/team/a.git'"
#define PUSH "/team/a.git/git-receive-pack"
#define LFS "/team/a.git/info/lfs/"

static const struct files fetch_only = { REMOTES("'fetch https://git.example/team/*'"),
					 .granted = "['git.example/team']" },
			  fetch_any = { REMOTES("'fetch *'"), .granted = "['api.example/v1']" },
			  pushing = { REMOTES("'fetch https://git.example/*'"), .granted = "[" AGENT "]" },
			  beside = { WEB("'allowed_domains': ['git.example']"), .granted = "[" AGENT "]" },
			  explicit = { .granted = "[" AGENT ", 'POST git.example/team', 'git.example']" },
			  only_granted = { REMOTES("'https://git.example/*'"), DENY("*"),
					   .granted = "[" AGENT "]" },
			  odd_pattern = { .granted = "['push:x git.example/a.*']" };

static const struct {
	const struct files *files;
	struct endpoint_request request;
	const char *ref, *refusal;
	bool is_checked;
} limited[] = {
	{ &fetch_only, GIT("GET", "/team/a" REFS), NULL, NULL, false },
	{ &fetch_only, GIT("POST", "/team/a/git-upload-pack"), NULL, NULL, false },
	{ &fetch_only, GIT("POST", LFS "objects/batch"), NULL, NULL, true },
	{ &fetch_only, GIT("POST", LFS "objects/batch"), "", "limited to fetching", false },
	{ &fetch_only, GIT("PUT", LFS "objects/1"), NULL, "limited to fetching", false },
	{ &fetch_only, GIT("POST", LFS "locks/verify"), NULL, "limited to fetching", false },
	{ &fetch_only, GIT("POST", PUSH), NULL, "\"push:BRANCH https://git.example/team/*\"", false },
	{ &fetch_any, GIT("POST", PUSH), NULL, "limited to fetching", false },
	{ &fetch_any, { true, "api.example", 443, "POST", "/v1/chat" }, NULL, NULL, false },
	{ &pushing, GIT("POST", PUSH), "refs/heads/agent/a/b", NULL, true },
	{ &pushing, GIT("POST", PUSH), "refs/tags/v1", NULL, true },
	{ &pushing, GIT("POST", PUSH), "refs/heads/main", "only agent/*,refs/tags/v* may", false },
	{ &pushing, GIT("POST", PUSH), "refs/tags/agent/a", "only agent/*", false },
	{ &pushing, GIT("POST", "/team/b/git-receive-pack"), NULL, "limited to fetching", false },
	{ &pushing, GIT("PUT", "/team/a.git/gitlab-lfs/objects/1/2"), NULL, NULL, true },
	{ &pushing, GIT("POST", LFS "locks/1/unlock"), NULL, "only git's own", false },
	{ &beside, GIT("POST", PUSH), "refs/heads/main", "only agent/*", false },
	{ &beside, GIT("POST", "/team/ab/git-receive-pack"), NULL, NULL, false },
	{ &beside, GIT("GET", "/team/a/issues"), NULL, NULL, false },
	{ &beside, GIT("POST", "/team/%61/git-receive-pac%6b"), NULL, NULL, true },
	{ &beside, GIT("POST", "/Team/A.GIT/git-receive-pack"), NULL, "only git's own", false },
	{ &beside, GIT("POST", "/team/a/.git/git-receive-pack"), NULL, "only git's own", false },
	{ &beside, GIT("POST", "/team/a.git.git/git-receive-pack"), NULL, "only git's own", false },
	{ &beside, GIT("POST", "/team%2fa/git-receive-pack"), NULL, "only git's own", false },
	{ &beside, GIT("POST", "/team;x/a/git-receive-pack"), NULL, "only git's own", false },
	{ &beside, GIT("POST", "/x/../team//a/git-receive-pack"), NULL, "only git's own", false },
	{ &beside, GIT("POST", PUSH "/"), NULL, "only git's own", false },
	{ &beside, GIT("POST", PUSH "?a"), NULL, "only git's own", false },
	{ &beside, GIT("GET", PUSH), NULL, "only git's own", false },
	{ &beside, GIT("PUT", "/team/a.git/refs/heads/main"), NULL, "only git's own", false },
	{ &beside, GIT("MOVE", "/team/a.git/objects/1"), NULL, "only git's own", false },
	{ &explicit, GIT("POST", "/team/a/pulls"), NULL, NULL, false },
	{ &explicit, GIT("POST", PUSH), "refs/heads/main", "only agent/*", false },
	{ &explicit, GIT("POST", "/other/git-receive-pack"), NULL, "not declared", false },
	{ &only_granted, GIT("POST", PUSH), "refs/heads/agent/a", NULL, true },
	{ &only_granted, GIT("POST", PUSH), "refs/heads/main", "only agent/*", false },
	{ &odd_pattern, GIT("POST", "/a./git-receive-pack"), NULL, NULL, true },
};

START_TEST(a_git_limit_overrides_other_rules)
{
	AUTO(net_rules_free) struct net_rules *rules = load(limited[_i].files);
	struct net_verdict verdict;

	ck_assert_msg(net_rules_check_push(rules, &limited[_i].request, limited[_i].ref, &verdict) ==
			      !limited[_i].refusal,
		      "%s: %s", verdict.rule, verdict.message);
	ck_assert_msg(strstr(verdict.message, limited[_i].refusal ?: ""), "%s", verdict.message);
	ck_assert_int_eq(verdict.has_git_limit, limited[_i].is_checked);
	ck_assert(net_rules_check_host(rules, "git.example", 443, &verdict) && verdict.needs_inspection);
	ck_assert(limited[_i].files == &fetch_any ||
		  !net_rules_check_host(rules, "git.example", 22, &verdict));
}
END_TEST

static const struct {
	const char *sources, *cause;
} bad_limits[] = {
	{ REMOTES("'push https://a.example/b'"), "push: and refs" },
	{ REMOTES("'push:a,,b https://a.example/b'"), "push: and refs" },
	{ REMOTES("'push:a, b https://a.example/b'"), "push: and refs" },
	{ REMOTES("'fetch,GET https://a.example/b'"), "push: and refs" },
	{ REMOTES("'fetch https://a.example/'"), "needs a repository" },
	{ REMOTES("'fetch git@a.example:b'"), "only https://" },
	{ REMOTES("'GET https://a.example/b'"), "only fetch or push" },
	{ REMOTES("' https://a.example/b'"), "only fetch or push" },
};

START_TEST(refuses_a_bad_git_limit)
{
	AUTO(policy_unref) struct policy *policy = NULL;
	struct fault fault;

	write_json("sources.json", bad_limits[_i].sources);
	ck_assert_int_lt(policy_load(unit_dir(), &policy, &fault), 0);
	ck_assert_msg(strstr(fault.text, bad_limits[_i].cause), "%s", fault.text);
}
END_TEST

/* Adding the rule that a refusal names lets the request go. */
START_TEST(advice_works)
{
	static const char *const names[] = { "b.example", "B.example.", "127.1",
					     "[::1]",     "11.0.0.1",   "fe80::1%a" };
	static const int ports[] = { 80, 443, 8080 };
	uint64_t state = 8;

	for (int round = 0; round < 60; round++) {
		const char *host = names[unit_random(&state, COUNT_OF(names))];
		struct endpoint_request request = { unit_random(&state, 2), host,
						    ports[unit_random(&state, COUNT_OF(ports))], "PUT",
						    "/a%20b?c" };
		char sources[512], grant[128], normal[HOST_SIZE], rule[256], key[64];
		struct net_verdict verdict;

		ck_assert(host_normalize(host, normal));
		snprintf(grant, sizeof(grant), strchr(normal, ':') ? "['GET [%s]:*']" : "['GET %s:*']",
			 normal);
		AUTO(net_rules_free)
		struct net_rules *before =
			load(&(struct files){ .sources = "{}", .granted = round % 2 ? grant : NULL });
		ck_assert(!net_rules_check_request(before, &request, &verdict));
		ck_assert_int_eq(
			sscanf(verdict.message, "%*[^\"]\"%255[^\"]\" to web_access.%63s", rule, key), 2);
		snprintf(sources, sizeof(sources), WEB("'%s': ['%s']"), key, rule);
		AUTO(net_rules_free) struct net_rules *after = load(&(struct files){ .sources = sources });
		ck_assert_msg(net_rules_check_request(after, &request, &verdict), "%s", sources);
	}
}
END_TEST

static const struct {
	struct files files;
	const char *cause;
} malformed[] = {
	{ { .sources = WEB("'allowed_domains': ['https://a.example']") }, "belongs in allowed_endpoints" },
	{ { .sources = WEB("'allowed_domains': ['10.0.0.0/33']") }, "a range is written" },
	{ { .sources = WEB("'allowed_domains': ['10.1/16']") }, "four decimal numbers" },
	{ { .sources = WEB("'blocked_domains': ['a.example/8']") }, "a range is written" },
	{ { .sources = WEB("'blocked_domains': ['a.example:99999']") }, "the port must be" },
	{ { .sources = WEB("'allowed_endpoints': [{}]") }, "must hold strings like" },
	{ { .settings = DENY("a..example") }, "a host is" },
	{ { .config = "{'network': true}" }, "must be an object" },
	{ { .config = NETWORK("'allow_public': 'yes'") }, "true or false" },
	{ { .config = NETWORK("'upstream_proxy': 'socks5://me:hunter2@p.example'") },
	  "must be written http://" },
	{ { .config = NETWORK("'no_proxy': [1]") }, "array of strings" },
	{ { .config = NETWORK("'no_proxy': 'a,b:c'") }, "the port must be" },
	{ { .config = NETWORK("'ca_file': 'ca.pem'") }, "absolute path" },
	{ { .config = NETWORK("'proxy': 1") }, "the keys here are allow_public" },
};

START_TEST(refuses_malformed_files)
{
	AUTO(policy_unref) struct policy *policy = NULL;
	AUTO(config_free) struct config *config = NULL;
	struct fault fault;

	ck_assert_int_eq(read_files(&malformed[_i].files, &policy, &config, &fault), -EINVAL);
	ck_assert_msg(strstr(FAULT_MESSAGE(&fault), malformed[_i].cause), "%s", FAULT_MESSAGE(&fault));
	ck_assert_ptr_null(strstr(FAULT_MESSAGE(&fault), "hunter2"));
}
END_TEST

START_TEST(reads_the_upstream_proxy_and_its_exceptions)
{
	static const struct files files = {
		.config = NETWORK(
			"'upstream_proxy': 'http://me:pw@p.example:3128/', 'ca_file': '/ca.pem',"
			"'no_proxy': ['A.example, .b.example', '*.c.example:81', '10.0.0.0/8', '::1']")
	};
	AUTO(policy_unref) struct policy *policy = NULL;
	AUTO(config_free) struct config *config = NULL;
	struct fault fault;

	ASSERT_OK(read_files(&files, &policy, &config, &fault), &fault);
	ck_assert_ptr_nonnull(config);
	ck_assert_str_eq(config->network.upstream_proxy, "http://me:pw@p.example:3128/");
	ck_assert_str_eq(config->network.ca_file, "/ca.pem");
	ck_assert_str_eq(config->network.no_proxy, "A.example, .b.example,*.c.example:81,10.0.0.0/8,::1");
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, judges_hosts_and_addresses, 0, COUNT_OF(hosts));
	tcase_add_loop_test(tests, judges_requests, 0, COUNT_OF(requests));
	tcase_add_loop_test(tests, a_git_limit_overrides_other_rules, 0, COUNT_OF(limited));
	tcase_add_loop_test(tests, refuses_a_bad_git_limit, 0, COUNT_OF(bad_limits));
	tcase_add_test(tests, advice_works);
	tcase_add_loop_test(tests, refuses_malformed_files, 0, COUNT_OF(malformed));
	tcase_add_test(tests, reads_the_upstream_proxy_and_its_exceptions);
}
