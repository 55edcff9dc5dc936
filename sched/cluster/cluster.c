#include "sched/cluster/cluster.h"

#include <stdio.h>
#include <string.h>

#include "base/jsonx.h"
#include "base/log.h"
#include "fs/volume/node-registry.h"
#include "sched/cluster/recovery.h"
#include "sched/core/counters.h"
#include "sched/core/node.h"

#define ACCOUNT_DIR "/var/run/secrets/kubernetes.io/serviceaccount"
#define SWEEP_MS 2000 /* while every daemon lives, a sweep only tries their locks */

/* A task that is run again a while after it has ended. */
struct round {
	struct task task;
	struct loop_timer timer;
	struct cluster *cluster;
	int64_t pause_ms;
	bool is_pending;
};

struct cluster {
	struct node *node;
	const struct kubernetes_config *config;
	const char *account_dir;
	struct kube_api *api;
	struct pod_run self;
	bool is_in_pod, has_account;

	struct round growing;
	struct growth growth, next_growth; /* the next is the task's */

	struct round sweeping;
	struct recovery_means recovery;
	bool is_indexed;                    /* the task's */
	int roster_fd;                      /* likewise */
	struct fault trouble, next_trouble; /* likewise */
};

static void round_start(void *data)
{
	struct round *round = data;

	round->is_pending = true;
	task_submit(round->cluster->node->workers, NULL, &round->task);
}

/* False if the daemon is stopping, which may have cut the task short. */
static bool round_end(struct round *round)
{
	const struct node *node = round->cluster->node;

	round->is_pending = false;
	if (!node->stopping)
		loop_timer_start(&round->timer, node->loop, round->pause_ms, round_start, round);
	return !node->stopping;
}

static void round_begin(struct round *round, struct cluster *cluster, struct task task, int64_t pause_ms)
{
	*round = (struct round){ .task = task, .cluster = cluster, .pause_ms = pause_ms };
	loop_timer_start(&round->timer, cluster->node->loop, 0, round_start, round);
}

static void grow_work(struct task *task)
{
	struct cluster *cluster = CONTAINER_OF(task, struct cluster, growing.task);

	growth_check(cluster->api, cluster->config, cluster->node->volume->fd, &cluster->next_growth);
}

static void grow_done(struct task *task)
{
	struct cluster *cluster = CONTAINER_OF(task, struct cluster, growing.task);
	const struct growth *next = &cluster->next_growth;

	if (next->step[0]) {
		log_line("grow claim \"%s\" %s", cluster->config->claim, next->step);
		counters.claim_growths++;
	}
	counters.claim_checks++;
	if (!round_end(&cluster->growing))
		return;
	if (next->state != cluster->growth.state || strcmp(next->detail, cluster->growth.detail) != 0)
		log_line("claim \"%s\": %s: %s", cluster->config->claim, growth_state_names[next->state],
			 next->detail);
	cluster->growth = *next;
}

/* Without the mark there can be no proof, so nobody need look into this daemon's death. */
static int cluster_enroll(struct cluster *cluster, struct fault *fault)
{
	AUTO(json_decref) json_t *entry = pod_run_to_json(&cluster->self);

	if (!cluster->is_indexed && pod_run_mark(&cluster->self, fault) < 0)
		return fault->code;
	cluster->is_indexed = true;
	cluster->roster_fd = node_registry_join(cluster->recovery.volume, cluster->self.daemon, entry, fault);
	return cluster->roster_fd;
}

static void sweep_work(struct task *task)
{
	struct cluster *cluster = CONTAINER_OF(task, struct cluster, sweeping.task);
	struct fault fault;

	cluster->next_trouble.code = 0;
	if (cluster->roster_fd < 0 && cluster_enroll(cluster, &fault) < 0)
		cluster->next_trouble = fault;
	if (recovery_sweep(&cluster->recovery, cluster->self.daemon, &fault) < 0)
		cluster->next_trouble = fault;
}

static void sweep_done(struct task *task)
{
	struct cluster *cluster = CONTAINER_OF(task, struct cluster, sweeping.task);
	const struct fault *next = &cluster->next_trouble;

	if (!round_end(&cluster->sweeping))
		return;
	if (next->code < 0 && (cluster->trouble.code == 0 || strcmp(next->text, cluster->trouble.text) != 0))
		log_fault(next);
	cluster->trouble = *next;
}

static bool cluster_grows(const struct cluster *cluster)
{
	return cluster->config->claim && cluster->config->max_bytes > 0;
}

static void cluster_begin(struct cluster *cluster)
{
	int64_t interval_ms = cluster->config->check_interval_ms;
	struct fault fault;
	int r = pod_run_from_environment(&cluster->self, &fault);

	if (r < 0)
		log_fault(&fault);
	cluster->is_in_pod = r > 0;
	cluster->recovery.api = cluster->api;
	cluster->recovery.volume = cluster->node->volume;
	cluster->recovery.interval_ms = interval_ms;
	if (cluster_grows(cluster))
		round_begin(&cluster->growing, cluster, (struct task){ .work = grow_work, .done = grow_done },
			    interval_ms);
	if (cluster->is_in_pod && cluster->config->recovers)
		round_begin(&cluster->sweeping, cluster,
			    (struct task){ .work = sweep_work, .done = sweep_done },
			    interval_ms < SWEEP_MS ? interval_ms : SWEEP_MS);
}

int cluster_new(struct node *node, struct cluster **ret, struct fault *fault)
{
	const struct kubernetes_config *config = &node->config->kubernetes;
	AUTO(free) struct cluster *cluster = malloc(sizeof(*cluster));

	if (cluster) {
		*cluster = (struct cluster){
			.node = node,
			.config = config,
			.account_dir = config->account_dir ?: ACCOUNT_DIR,
			.has_account = config->account_dir || getenv("KUBERNETES_SERVICE_HOST"),
			.self = { .daemon = node->inbox },
			.roster_fd = -1,
		};
		cluster->api = kube_api_new(cluster->account_dir);
	}
	if (!cluster || !cluster->api)
		return fault_set(fault, -ENOMEM, "prepare for Kubernetes");
	cluster_begin(cluster);
	*ret = TAKE(cluster);
	return 0;
}

void cluster_stop(struct cluster *cluster)
{
	loop_timer_stop(&cluster->growing.timer);
	loop_timer_stop(&cluster->sweeping.timer);
	kube_api_cancel(cluster->api);
}

void cluster_free(struct cluster *cluster)
{
	if (!cluster)
		return;
	cluster_stop(cluster);
	if (cluster->roster_fd >= 0)
		node_registry_leave(cluster->recovery.volume, cluster->self.daemon, cluster->roster_fd);
	json_decref(cluster->recovery.schedule);
	kube_api_free(cluster->api);
	free(cluster);
}

size_t cluster_tasks(const struct cluster *cluster)
{
	return (size_t)cluster->growing.is_pending + cluster->sweeping.is_pending;
}

const char *cluster_secret_path(const struct cluster *cluster)
{
	return cluster->has_account ? cluster->account_dir : NULL;
}

void cluster_sign(const struct cluster *cluster, json_t *identity)
{
	if (cluster->is_in_pod && identity)
		json_object_set_new(identity, "pod", pod_run_to_json(&cluster->self));
}

int cluster_prove(struct cluster *cluster, const json_t *identity, bool may_ask, struct fault *known)
{
	struct fault local = *known, remote;
	struct pod_run run;

	/* This daemon's own container has evidently not ended. */
	if (!cluster->config->recovers || !pod_run_from_json(json_object_get(identity, "pod"), &run) ||
	    !strcmp(run.daemon, cluster->self.daemon))
		return -EBUSY;
	if (recovery_prove(&cluster->recovery, &run, may_ask && cluster->has_account, &remote) < 0)
		return fault_say(known, -EBUSY, "%s; %s", local.text, remote.text);
	*known = remote;
	return 0;
}

const struct growth *cluster_growth(const struct cluster *cluster)
{
	return cluster_grows(cluster) ? &cluster->growth : NULL;
}

json_t *cluster_to_json(const struct cluster *cluster)
{
	bool grows = cluster_grows(cluster);
	const struct growth *growth = &cluster->growth;

	if (!grows && !cluster->is_in_pod)
		return json_null();
	return json_pack(
		"{s:o, s:s?, s:s, s:o, s:b, s:o}", "pod",
		cluster->is_in_pod ? json_sprintf("%s/%s", cluster->self.namespace_name, cluster->self.name)
				   : json_null(),
		"claim", cluster->config->claim, "growth", grows ? growth_state_names[growth->state] : "off",
		"growth_detail", jsonx_string(growth->detail[0] ? growth->detail : NULL), "recover",
		cluster->config->recovers, "recover_error",
		jsonx_string(cluster->trouble.code < 0 ? FAULT_MESSAGE(&cluster->trouble) : NULL));
}
