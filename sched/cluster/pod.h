/*
 * One run of a pod's container, and what a pod's status proves about it.
 *
 * A container isn't told its id, asking the API could give its predecessor's, since statuses lag, and a clock
 * can be set back. So the daemon writes its random name to the termination log. The kubelet makes a new one
 * for each run, and copies it into the status once the runtime says that the run has exited.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/fault.h"

/* The strings are borrowed. */
struct pod_run {
	const char *namespace_name, *name, *uid, *container;
	const char *daemon; /* its name in the node registry */
};

/* Fills in the pod and the container. 0: the environment names none; 1: done. */
int pod_run_from_environment(struct pod_run *run, struct fault *fault);

/* Signs the termination log. Blocks. */
int pod_run_mark(const struct pod_run *run, struct fault *fault);

json_t *pod_run_to_json(const struct pod_run *run);
bool pod_run_from_json(const json_t *value, struct pod_run *ret);

/*
 * Returns a copy of the "terminated" state in which the container runtime reports the end of this very run.
 * NULL with -ESRCH: this is another pod. With -EBUSY: there is no proof, or none yet.
 */
json_t *pod_find_end(const json_t *pod, const struct pod_run *run, struct fault *fault);

/* Whether that is such a state. */
bool pod_run_ended_in(const struct pod_run *run, const json_t *terminated);
