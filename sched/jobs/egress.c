#include <netdb.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "sched/config/credential.h"
#include "sched/egress/protocol.h"
#include "sched/egress/rules.h"
#include "sched/jobs/job.h"
#include "sched/policy/sources-declared.h"

#define TEXT_OF(number) #number
#define PROXY_URL_AT(port) "http://127.0.0.1:" TEXT_OF(port)
#define PROXY_URL PROXY_URL_AT(SANDBOX_PROXY_PORT)
#define OWN_HOSTS "localhost,127.0.0.1,::1,0.0.0.0,workfs"

static const char *const proxy_variables[] = {
	"http_proxy=" PROXY_URL, "HTTP_PROXY=" PROXY_URL, "https_proxy=" PROXY_URL, "HTTPS_PROXY=" PROXY_URL,
	"no_proxy=" OWN_HOSTS,   "NO_PROXY=" OWN_HOSTS,   "NODE_USE_ENV_PROXY=1",
};

static const char *const trust_variables[] = {
	"SSL_CERT_FILE=" SANDBOX_TRUST_PATH,  "REQUESTS_CA_BUNDLE=" SANDBOX_TRUST_PATH,
	"PIP_CERT=" SANDBOX_TRUST_PATH,       "CURL_CA_BUNDLE=" SANDBOX_TRUST_PATH,
	"GIT_SSL_CAINFO=" SANDBOX_TRUST_PATH, "NODE_EXTRA_CA_CERTS=" SANDBOX_TRUST_PATH,
};

/* Adds the endpoints that its credentials had when it started, and that a reload has taken away. */
static int plan_withdrawn(json_t *plan, const struct job *job, const json_t *granted)
{
	AUTO(json_decref) json_t *withdrawn = json_array();
	json_t *name, *endpoint;
	size_t i, k;

	json_array_foreach (job->grants.access.credentials, i, name) {
		AUTO(json_decref) json_t *one = json_pack("[O]", name);
		AUTO(json_decref) json_t *had = credentials_endpoints(job->ruling.config->credentials, one);

		json_array_foreach (had, k, endpoint) {
			bool is_kept = false;

			for (size_t at = 0; at < json_array_size(granted); at++)
				is_kept |= json_equal(json_array_get(granted, at), endpoint);
			if (!is_kept)
				json_array_append_new(withdrawn,
						      json_sprintf("%s %s", json_string_value(name),
								   json_string_value(endpoint)));
		}
	}
	return json_object_set(plan, "withdrawn", withdrawn);
}

/* A reload can close the open network, but not open it: the job was judged without it. */
static json_t *job_rules(const struct job *job, const struct config *config)
{
	AUTO(json_decref) json_t *names = job_grants_credentials(job, config);
	AUTO(json_decref)
	json_t *granted = json_array(), *own = credentials_endpoints(config->credentials, names);
	AUTO(json_decref) json_t *plan = NULL;
	struct network_config network = config->network;

	network.allows_public &= job->ruling.config->network.allows_public;
	if ((job->grants.access.endpoints && json_array_extend(granted, job->grants.access.endpoints) < 0) ||
	    json_array_extend(granted, own) < 0)
		return NULL;
	plan = net_rules_plan(job->ruling.policy, &network, granted);
	return plan_withdrawn(plan, job, granted) < 0 ? NULL : TAKE(plan);
}

static int variables_add(json_t *variables, const char *const *entries, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (json_array_append_new(variables, json_string(entries[i])) < 0)
			return -ENOMEM;
	}
	return 0;
}

/* Whether it may meet a certificate that the system's CAs don't vouch for. */
static bool needs_trust(const struct config *config, const struct policy *policy,
			const struct job_access *access)
{
	const struct sources *sources = policy->sources;

	return config->network.ca_file || json_array_size(access->credentials) > 0 ||
	       json_array_size(access->endpoints) > 0 ||
	       (sources && sources->allowed_remotes.count + sources->allowed_endpoints.count > 0);
}

int jobs_note_listener(struct jobs *jobs, const struct sockaddr *address, struct fault *fault)
{
	socklen_t size =
		address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
	char host[NI_MAXHOST], port[NI_MAXSERV];

	if (getnameinfo(address, size, host, sizeof(host), port, sizeof(port),
			NI_NUMERICHOST | NI_NUMERICSERV) != 0)
		return fault_set(fault, -EINVAL, "spell the address that the daemon listens on");
	jobs->listeners = jobs->listeners ?: json_array();
	if (json_array_append_new(jobs->listeners, json_pack("{s:s, s:i}", "address", host, "port",
							     (int)strtol(port, NULL, 10))) < 0)
		return fault_set(fault, -ENOMEM, "note the address that the daemon listens on");
	return 0;
}

int job_egress_prepare(struct jobs *jobs, const struct config *config, const struct policy *policy,
		       const struct job_access *access, json_t *variables, const char **ret_bundle,
		       struct fault *fault)
{
	AUTO(json_decref)
	json_t *placeholders = credentials_variables(config->credentials, access->credentials);
	int r = variables_add(variables, proxy_variables, COUNT_OF(proxy_variables));

	if (needs_trust(config, policy, access)) {
		if (trust_make(&jobs->trust, jobs->node->runtime_path, config->network.ca_file, fault) < 0)
			return fault->code;
		*ret_bundle = jobs->trust.bundle_path;
		r = r ?: variables_add(variables, trust_variables, COUNT_OF(trust_variables));
	}
	if (r < 0 || json_array_extend(variables, placeholders) < 0)
		return fault_set(fault, -ENOMEM, "set the environment");
	return 0;
}

static const char *variable_get(const char *name, const char *other_name)
{
	const char *value = getenv(name) ?: getenv(other_name);

	return value && *value ? value : NULL;
}

static json_t *plan_upstream(const struct network_config *network)
{
	const char *given = network->upstream_proxy;

	return json_pack("{s:s*, s:s*, s:s*}", "http", given ?: variable_get("http_proxy", "HTTP_PROXY"),
			 "https", given ?: variable_get("https_proxy", "HTTPS_PROXY"), "no_proxy",
			 given || network->no_proxy ? network->no_proxy
						    : variable_get("no_proxy", "NO_PROXY"));
}

/* The part of its plan that follows workfs.json. */
static json_t *job_terms(const struct job *job, const struct config *config)
{
	AUTO(json_decref) json_t *names = job_grants_credentials(job, config);

	return json_pack("{s:o, s:o, s:o}", "rules", job_rules(job, config), "credentials",
			 credentials_plan(config->credentials, names), "upstream",
			 plan_upstream(&config->network));
}

static json_t *job_plan(void *data, struct fault *fault)
{
	const struct job *job = data;
	const struct jobs *jobs = job->slot.queue->jobs;
	const struct trust *trust = &jobs->trust;
	bool has_ca = trust->ca && needs_trust(job->ruling.config, job->ruling.policy, &job->grants.access);
	AUTO(json_decref)
	json_t *plan = json_pack("{s:o*, s:s*, s:O*}", "ca", has_ca ? ca_to_json(trust->ca) : NULL, "trusted",
				 trust->extra, "listeners", jobs->listeners);

	if (json_object_update_new(plan, job_terms(job, job->node->config)) == 0)
		return TAKE(plan);
	fault_set(fault, -ENOMEM, "make its plan");
	return NULL;
}

static void job_on_event(void *data, const json_t *event)
{
	job_note_connection(data, event);
}

static void job_on_proxy_failed(void *data, const struct fault *fault)
{
	struct job *job = data;

	log_line("job %s of context \"%s\": %s", job->id, job->active->id, FAULT_MESSAGE(fault));
	job_note_network_error(job, FAULT_MESSAGE(fault));
}

static void job_on_proxy_gone(void *data)
{
	job_advance(data, EVENT_PROXY_GONE);
}

static bool job_on_connection(struct loopback_member *member, int fd, const char *host, int port)
{
	struct proxy_target target = { .port = port };

	snprintf(target.host, sizeof(target.host), "%s", host);
	return proxy_link_pass(&CONTAINER_OF(member, struct job_egress, member)->proxy, fd, &target);
}

static void job_note_lookup(struct job *job, const char *verdict, const char *host, const char *rule,
			    const char *reason)
{
	AUTO(json_decref)
	json_t *event = json_pack("{s:s, s:s, s:s, s:o, s:i, s:i}", "verdict", verdict, "host", host, "rule",
				  rule, "reason", jsonx_string(reason), "sent", 0, "received", 0);

	if (event)
		job_note_connection(job, event);
}

/* A program asks for IPv4 and IPv6 at once. Only the first is noted, so that a lookup counts once. */
static int job_on_lookup(struct loopback_member *member, const char *host, bool wants_address)
{
	struct job *job = CONTAINER_OF(member, struct job, egress.member);
	struct net_verdict verdict;
	struct fault fault;

	if (!job->egress.rules)
		return -ENOMEM;
	if (!net_rules_check_lookup(job->egress.rules, host, &verdict)) {
		if (wants_address)
			job_note_lookup(job, "refused", host, verdict.rule, verdict.message);
		return -EACCES;
	}
	if (!wants_address || loopback_redirect(job->slot.queue->loopback, &fault) == 0)
		return 0;
	job_note_lookup(job, "failed", host, verdict.rule, FAULT_MESSAGE(&fault));
	return -EIO;
}

static void job_on_loopback_failed(struct loopback_member *member, const struct fault *fault)
{
	job_note_network_error(CONTAINER_OF(member, struct job, egress.member), FAULT_MESSAGE(fault));
}

/* No lookup comes before a connection to an address. If this fails, there is no route, as for any other. */
static void job_redirect_ranges(struct job *job)
{
	struct in_addr base;
	struct fault fault;
	unsigned bits;

	for (size_t place = 0; net_rules_next_range(job->egress.rules, &place, &base, &bits);)
		if (loopback_redirect_range(job->slot.queue->loopback, base, bits, &fault) < 0)
			return;
}

static void job_load_rules(struct job *job)
{
	AUTO(json_decref) json_t *plan = job_rules(job, job->node->config);
	struct fault fault;

	net_rules_free(TAKE(job->egress.rules));
	if (net_rules_load(plan, &job->egress.rules, &fault) == 0) {
		job_redirect_ranges(job);
		return;
	}
	job_on_proxy_failed(job, &fault);
	proxy_link_end(&job->egress.proxy);
}

void job_egress_open(struct job *job)
{
	static const struct proxy_events proxy_events = { job_plan, job_on_event, job_on_proxy_failed,
							  job_on_proxy_gone };
	static const struct loopback_events loopback_events = { job_on_connection, job_on_lookup,
								job_on_loopback_failed };

	proxy_link_open(&job->egress.proxy, job->node->loop, &proxy_events, job);
	loopback_join(job->slot.queue->loopback, &job->egress.member, job->sandbox.process->pid,
		      &loopback_events);
	job_load_rules(job);
}

/* A proxy can't take a new plan: it has confined itself to the secrets' files of its first. */
void job_egress_follow_config(struct job *job, const struct config *old)
{
	if (!job->egress.rules)
		return;
	AUTO(json_decref) json_t *before = job_terms(job, old), *now = job_terms(job, job->node->config);

	if (json_equal(before, now))
		return;
	job_load_rules(job);
	proxy_link_replace(&job->egress.proxy);
}

void job_egress_flush(struct job *job)
{
	loopback_flush(job->slot.queue->loopback);
	proxy_link_finish(&job->egress.proxy);
}

void job_egress_close(struct job *job)
{
	loopback_leave(&job->egress.member);
	net_rules_free(TAKE(job->egress.rules));
}
