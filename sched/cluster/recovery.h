/*
 * Proof, from the API, that the container in which a job ran has ended.
 *
 * A pod's status doesn't keep that for long, and a context may go unused for days. So each daemon in a pod is
 * on the volume's node registry, and whoever finds that one has died asks the API at once and keeps the
 * answer there. All of this blocks.
 */
#pragma once

#include <stdatomic.h>

#include "fs/volume/volume.h"
#include "sched/cluster/kube-api.h"
#include "sched/cluster/pod.h"

struct recovery_means {
	struct kube_api *api;
	const struct volume *volume;
	int64_t interval_ms; /* the longest pause between two questions about one daemon */
	_Atomic int64_t
		rests_until_us; /* callers don't wait again for an API that has just given no answer */
	json_t *schedule;       /* the sweep's: when each dead daemon is next asked about */
};

/*
 * Looks into each daemon on the node registry that has died: at once, and then ever less often. A fault
 * stands until the question that caused it is asked again.
 */
int recovery_sweep(struct recovery_means *means, const char *own_name, struct fault *fault);

/*
 * 0 if the run has ended, and known->text is the evidence. Otherwise -EBUSY, and it says what is known.
 * Without may_ask it only reads the volume. Thread-safe.
 */
int recovery_prove(struct recovery_means *means, const struct pod_run *run, bool may_ask,
		   struct fault *known);
