/*
 * This process's audit trail: OCSF JSON lines, as docs/audit.md describes them.
 *
 * Thread-safe between audit_start and audit_stop. No call waits for the sink, and none fails: a line that
 * can't be made or held is counted, and a later line gives the count. With no sink, each returns at once.
 */
#pragma once

#include <sys/types.h>

#include "sched/jobs/receipt.h"

/* Before any thread that reports. sink is workfs.json's "audit_log", or NULL for none. */
int audit_start(const char *sink, const char *node, bool on_demand, struct fault *fault);

/* Writes what is left, unless the sink stalls for long. Later lines are ignored. */
void audit_stop(void);

/* Each of these follows the commit of what it reports. */
void audit_decision(const struct receipt *receipt);
void audit_approval(const struct receipt *receipt);
void audit_state(const struct receipt *receipt);
void audit_recovery(const struct receipt *receipt);

/* One event of the job's proxy: sched/egress/protocol.h. */
void audit_connection(const char *context, const char *job, const json_t *event);

/*
 * The grant has been stored, or revoked, by the user of that name. Only its "id", "context", "credentials" and
 * "endpoints" are reported, and the names of its "files" and "env".
 */
void audit_grant(const json_t *grant, bool is_added, const char *by);
