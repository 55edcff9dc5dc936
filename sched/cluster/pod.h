/*
 * One run of a pod's container, and what a pod's status proves about it.
 *
 * A container isn't told its id, and asking the API could give its predecessor's, since statuses lag. So a
 * run is known by when it was alive, on the node's clock, which also stamps the status.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/fault.h"

/* The strings are borrowed. */
struct pod_run {
	const char *namespace_name, *name, *uid, *container;
	const char *daemon; /* its name in the roster */
	int64_t since_us;   /* the daemon's start: every earlier run had ended by then */
	int64_t alive_us;   /* a later moment of this run */
};

/* Fills in the pod and the container. 0: the environment names none; 1: done. */
int pod_run_from_environment(struct pod_run *run, struct fault *fault);

json_t *pod_run_to_json(const struct pod_run *run);
bool pod_run_from_json(const json_t *value, struct pod_run *ret);

/*
 * Returns a copy of the "terminated" state in which the container runtime reports the end of this very run.
 * NULL with -ESRCH: this is another pod. With -EBUSY: there is no proof, or none yet.
 */
json_t *pod_find_end(const json_t *pod, const struct pod_run *run, struct fault *fault);

/* Whether that is such a state. */
bool pod_run_ended_in(const struct pod_run *run, const json_t *terminated);
