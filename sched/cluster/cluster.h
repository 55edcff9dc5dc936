/*
 * What a node does with the Kubernetes API's help: it grows the volume's claim, and learns that a dead node's
 * container has ended. Each has a timer and a task of its own, so neither waits for the other, and nothing
 * else waits for them. Outside a pod, and unless configured, it does nothing.
 *
 * For the loop's thread, unless noted.
 */
#pragma once

#include "sched/cluster/growth.h"

struct cluster;
struct node;

/* The node must have its name and its workers. */
int cluster_new(struct node *node, struct cluster **ret, struct fault *fault);
void cluster_stop(struct cluster *cluster);

/* Once it has stopped and has no task. It leaves the node registry, and so touches the volume. */
void cluster_free(struct cluster *cluster);

/* Its pending tasks, which are no reason for an idle daemon to stay. */
size_t cluster_tasks(const struct cluster *cluster);

/* The folder with the token, which no job may see; or NULL. */
const char *cluster_secret_path(const struct cluster *cluster);

/* Adds this container's run to a job's process identity, if the daemon is in a pod. */
void cluster_sign(const struct cluster *cluster, json_t *identity);

/*
 * For workers, after process_identity_check has failed with known. 0: the process identity's container has
 * ended, and known->text is now the evidence. Otherwise -EBUSY, and known has what the cluster adds. Only
 * with may_ask does it wait for the API.
 */
int cluster_prove(struct cluster *cluster, const json_t *identity, bool may_ask, struct fault *known);

/* What the last check found. NULL if growth is off. */
const struct growth *cluster_growth(const struct cluster *cluster);

/* For "workfs status". null if it does nothing. */
json_t *cluster_to_json(const struct cluster *cluster);
