/*
 * What a job may reach. The daemon makes the rules as JSON; the proxy and the resolver load them, and ask.
 * docs/reference/network.md gives their meaning. Once set up, rules don't change, and any thread may ask.
 */
#pragma once

#include <jansson.h>
#include <netinet/in.h>

#include "sched/net/endpoint.h"

struct network_config;
struct net_rules;
struct policy;

/*
 * The plan's "rules". granted is an array of endpoints as strings, or NULL. Returns NULL without memory.
 * The caller may add "withdrawn", an array of "CREDENTIAL ENDPOINT", which only explains refusals.
 */
json_t *net_rules_plan(const struct policy *policy, const struct network_config *network,
		       const json_t *granted);

int net_rules_load(const json_t *plan, struct net_rules **ret, struct fault *fault);
void net_rules_free(struct net_rules *rules);
DEFINE_AUTO(net_rules, net_rules_free)

/* Setting up: one of our own listeners, and one of this machine's addresses, which a wildcard bind has too.
 */
int net_rules_add_listener(struct net_rules *rules, const struct address *address, int port); /* or -ENOMEM */
int net_rules_add_local(struct net_rules *rules, const struct address *address);

/* Goes through the IPv4 ranges in which a rule may allow an address. Start with *place 0. False at the end.
 */
bool net_rules_next_range(const struct net_rules *rules, size_t *place, struct in_addr *ret_base,
			  unsigned *ret_bits);

/* Both texts are one line of printable ASCII, and never hold a query. */
struct net_verdict {
	bool is_allowed;
	bool needs_inspection; /* no tunnel: each request must pass net_rules_check_request */
	bool has_git_limit;    /* a push or an LFS upload must also pass net_rules_check_push */
	char rule[384];        /* the rule that decided, such as "web_access.allowed_domains: a.example" */
	char message[1024];    /* for a refusal: why, and which rule to add where */
};

/* Each fills *ret and returns ret->is_allowed. A host may be in any spelling. */

/* For a job's lookup: whether any port of the host is allowed. */
bool net_rules_check_lookup(const struct net_rules *rules, const char *host, struct net_verdict *ret);

/* Before a name is resolved. */
bool net_rules_check_host(const struct net_rules *rules, const char *host, int port, struct net_verdict *ret);

/* For each address that host resolved to, or is. Includes the check of the host. */
bool net_rules_check_address(const struct net_rules *rules, const char *host, int port,
			     const struct address *address, struct net_verdict *ret);

/* For each request that the proxy sees, plain or decrypted. Includes the check of the host. */
bool net_rules_check_request(const struct net_rules *rules, const struct endpoint_request *request,
			     struct net_verdict *ret);

/* The same, once the request's body has shown that it pushes this ref. "" stands for an LFS upload. */
bool net_rules_check_push(const struct net_rules *rules, const struct endpoint_request *request,
			  const char *ref, struct net_verdict *ret);
