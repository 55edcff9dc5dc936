/*
 * Lines: a string that goes into each list of sources.json in turn, a host and a target. What the file
 * accepts, the proxy loads; and no request passes where its host does not.
 */
#include <string.h>

#include "base/jsonx.h"
#include "sched/config/config.h"
#include "sched/egress/rules.h"
#include "sched/policy/policy.h"
#include "sched/policy/sources-declared.h"
#include "tests/fuzz/fuzz.h"

static void try_sources(json_t *taken, const struct endpoint_request *request)
{
	AUTO(json_decref) json_t *file = taken, *plan = NULL;
	AUTO(net_rules_free) struct net_rules *rules = NULL;
	AUTO(free) char *text = json_dumps(file, 0);
	struct policy policy = { 0 };
	struct net_verdict verdict;
	struct fault fault;

	if (!text || sources_parse(text, strlen(text), &policy.sources, &fault) < 0)
		return;
	plan = net_rules_plan(&policy, &(struct network_config){ 0 }, NULL);
	sources_free(policy.sources);
	if (net_rules_load(plan, &rules, &fault) < 0)
		abort();
	if (net_rules_check_request(rules, request, &verdict) &&
	    !net_rules_check_host(rules, request->host, request->port, &verdict))
		abort();
	if (!verdict.rule[0] || verdict.is_allowed != !verdict.message[0] || strpbrk(verdict.message, "\r\n"))
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(free) char *text = strndup((const char *)data, size);
	char *rest = text;
	const char *entry = strsep(&rest, "\n") ?: "", *host = strsep(&rest, "\n") ?: "";
	struct endpoint_request request = { true, host, 443, size % 2 ? "GET" : "POST", rest ?: "/" };

	try_sources(json_pack("{s{s[s]}}", "web_access", "allowed_domains", entry), &request);
	try_sources(json_pack("{s{s[s]}}", "web_access", "blocked_domains", entry), &request);
	try_sources(json_pack("{s{s[s]}}", "web_access", "allowed_endpoints", entry), &request);
	try_sources(json_pack("{s{s[s]}}", "git", "allowed_remotes", entry), &request);
	try_sources(json_pack("{s{s{s[{ss}]}}}", "package_managers", "pip", "registries", "url", entry),
		    &request);
	return 0;
}
