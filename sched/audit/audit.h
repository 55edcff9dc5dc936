/*
 * This process's audit trail: OCSF JSON lines, as docs/reference/monitoring.md describes them.
 *
 * Thread-safe. No report waits for the sink, and none fails: a line that can't be made or held is counted,
 * and a later line gives the count. With no sink, each returns at once.
 */
#pragma once

#include "sched/config/config.h"
#include "sched/receipts/receipt.h"

/* Once. spare_folder is for a daemon that has no standard output, and NULL for one that has. */
int audit_start(const struct config *config, const char *node, const char *spare_folder, struct fault *fault);

/* Writes what is left, unless the sink stalls for long. */
void audit_stop(void);

/* The receipt has just been stored: for the first time, with a new state, or with its "recovery". */
void audit_admission(const struct receipt *receipt);
void audit_state(const struct receipt *receipt, enum job_state before);
void audit_recovery(const struct receipt *receipt);

/* One event of the job's proxy: sched/egress/protocol.h. */
void audit_connection(const char *context, const char *job, const json_t *event);

/*
 * The grant has been stored, or revoked, by the user of that name. Only its "id" and "context" are reported,
 * and its arrays of names: "credentials", "endpoints", "files" and "env".
 */
void audit_grant(const json_t *grant, bool is_added, const char *by);

/* The same for a standing approval. The job that it was given for stands for its text. */
void audit_standing(const char *context, const json_t *approval, bool is_added, const char *by);
