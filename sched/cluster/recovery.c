#include "sched/cluster/recovery.h"

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "fs/volume/node-registry.h"

#define API_REST_MS 15000
#define PAUSE_PER_AGE 4

struct sweep {
	struct recovery_means *means;
	json_t *schedule; /* the next one, without the daemons that have left the node registry */
	struct fault fault;
};

/* -ESRCH: no proof will ever come. -EBUSY: it may. Anything else: the API didn't say. */
static json_t *recovery_ask(struct recovery_means *means, const struct pod_run *run, struct fault *fault)
{
	struct kube_object object = { "pods", run->namespace_name, run->name };
	AUTO(json_decref) json_t *pod = NULL;
	int64_t rest_ms = means->interval_ms < API_REST_MS ? means->interval_ms : API_REST_MS;
	int r = kube_api_call(means->api, &object, NULL, &pod, fault);

	means->rests_until_us = r == -EHOSTUNREACH ? clock_steady_us() + rest_ms * 1000 : 0;
	if (r == -ENOENT)
		fault_say(fault, -ESRCH, "it no longer exists, which is no proof");
	return r < 0 ? NULL : pod_find_end(pod, run, fault);
}

/* 0: the entry has served its purpose. */
static int recovery_look_into(struct recovery_means *means, const struct pod_run *run, struct fault *fault)
{
	AUTO(json_decref) json_t *end = recovery_ask(means, run, fault);

	if (end && node_registry_write_end(means->volume, run->daemon, end, fault) >= 0) {
		log_line("the daemon of pod \"%s/%s\" has died, and its container has terminated",
			 run->namespace_name, run->name);
		return 0;
	}
	fault_wrap(fault, "look into pod \"%s/%s\", whose daemon has died", run->namespace_name, run->name);
	if (fault->code != -ESRCH)
		return fault->code;
	log_fault(fault);
	return 0;
}

static bool sweep_visit(void *data, const json_t *entry)
{
	struct sweep *sweep = data;
	int64_t now_us = clock_steady_us(), interval_us = sweep->means->interval_ms * 1000;
	json_int_t found_us = now_us, due_us = now_us;
	struct fault fault = { 0 };
	json_t *last = NULL;
	struct pod_run run;

	/* What is not JSON is torn. Other JSON may mean something to another version. */
	if (!pod_run_from_json(entry, &run))
		return !entry;
	json_unpack(json_object_get(sweep->means->schedule, run.daemon), "[I, I, o]", &found_us, &due_us,
		    &last);
	if (due_us <= now_us) {
		int64_t pause_us = (now_us - found_us) / PAUSE_PER_AGE;

		if (recovery_look_into(sweep->means, &run, &fault) >= 0)
			return true;
		due_us = now_us + (pause_us < interval_us ? pause_us : interval_us);
	} else {
		jsonx_fault_get(last, &fault);
	}
	json_object_set_new(sweep->schedule, run.daemon,
			    json_pack("[I, I, o]", found_us, due_us, jsonx_fault(&fault)));
	if (fault.code != -EBUSY)
		sweep->fault = fault;
	return false;
}

int recovery_sweep(struct recovery_means *means, const char *own_name, struct fault *fault)
{
	struct sweep sweep = { .means = means, .schedule = json_object() };
	int r = node_registry_each_dead(means->volume, own_name, sweep_visit, &sweep, fault);

	json_decref(means->schedule);
	means->schedule = sweep.schedule;
	if (r >= 0)
		*fault = sweep.fault;
	return fault->code;
}

int recovery_prove(struct recovery_means *means, const struct pod_run *run, bool may_ask, struct fault *known)
{
	AUTO(json_decref) json_t *kept = node_registry_read_end(means->volume, run->daemon);
	AUTO(json_decref) json_t *end = pod_run_ended_in(run, kept) ? TAKE(kept) : NULL;

	if (!end && !may_ask)
		fault_say(known, -EBUSY, "the API was not asked");
	else if (!end && clock_steady_us() < means->rests_until_us)
		fault_say(known, -EBUSY, "the API gave no answer a moment ago");
	else if (!end)
		end = recovery_ask(means, run, known);
	if (!end) {
		fault_wrap(known, "pod \"%s/%s\"", run->namespace_name, run->name);
		return known->code = -EBUSY;
	}
	/* No failure: the fault only carries the sentence. */
	fault_say(known, -ESRCH,
		  "the Kubernetes API showed that container \"%s\" (%.100s) of pod \"%s/%s\" (uid %s) "
		  "terminated "
		  "at %.40s: %.60s, exit code %lld",
		  run->container, KUBE_TEXT(end, "containerID"), run->namespace_name, run->name, run->uid,
		  KUBE_TEXT(end, "finishedAt"), KUBE_TEXT(end, "reason"),
		  json_integer_value(KUBE_AT(end, "exitCode")));
	return 0;
}
