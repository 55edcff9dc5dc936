/* A job's way out: what leads its programs to the proxy, what the proxy is told, and what it reports. */
#pragma once

#include "sched/helpers/proxy-link.h"
#include "sched/jobs/job-grants.h"
#include "sched/jobs/queue.h"
#include "sched/loopback/loopback.h"

struct job_egress {
	struct loopback_member member;
	struct net_rules *rules; /* for its lookups, while it is a member */
	struct proxy_link proxy;
	json_t *summary; /* for the final receipt's "network" */
};

/* Keeps later jobs from an address that this daemon listens on. */
int jobs_note_listener(struct jobs *jobs, const struct sockaddr *address, struct fault *fault);

/* Appends NAME=value to an array, and sets *ret_bundle if the job needs more CAs. */
int job_egress_prepare(struct jobs *jobs, const struct config *config, const struct policy *policy,
		       const struct job_access *access, json_t *variables, const char **ret_bundle,
		       struct fault *fault);

/* Just before its command is sent, and once its processes are gone or killed. The second may come alone. */
void job_egress_open(struct job *job);
void job_egress_close(struct job *job);

/* After a reload. If its credentials, rules or upstream proxy have changed, its connections are cut. */
void job_egress_follow_config(struct job *job, const struct config *old);

/* When its processes have ended: unless its network was cut, what they have sent may still go out. */
void job_egress_flush(struct job *job);

/* network.c: each event of its proxy (sched/egress/protocol.h) passes through here, on the loop. */
void job_note_connection(struct job *job, const json_t *event);
void job_note_network_error(struct job *job, const char *text);
