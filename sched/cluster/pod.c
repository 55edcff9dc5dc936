#include "sched/cluster/pod.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "sched/cluster/kube-api.h"
#include "sched/config/text.h"

#define RUN_FORMAT "{s:s, s:s, s:s, s:s, s:s}"
#define TERMINATION_LOG "/dev/termination-log"
#define MARK_SIZE 320

int pod_run_from_environment(struct pod_run *run, struct fault *fault)
{
	static const char *const names[] = { "WORKFS_POD_NAMESPACE", "WORKFS_POD_NAME", "WORKFS_POD_UID",
					     "WORKFS_CONTAINER_NAME" };
	const char **fields[] = { &run->namespace_name, &run->name, &run->uid, &run->container };
	const char *wrong = NULL;
	bool is_named = false;

	for (size_t i = 0; i < COUNT_OF(names); i++) {
		*fields[i] = getenv(names[i]) ?: "";
		is_named |= **fields[i] != 0;
		if (!wrong && !text_is_object_name(*fields[i]))
			wrong = names[i];
	}
	if (!is_named || !wrong)
		return is_named;
	fault_say(fault, -EINVAL, "%s is missing or not valid, so jobs will not record their pod", wrong);
	return fault_remedy(fault, "set all of %s, %s, %s and %s", names[0], names[1], names[2], names[3]);
}

static const char *mark_format(const struct pod_run *run, char mark[MARK_SIZE])
{
	snprintf(mark, MARK_SIZE, "workfs daemon %s ran here", run->daemon);
	return mark;
}

/* It appends, since one run can have several daemons, and it flushes, since the node may lose power. */
int pod_run_mark(const struct pod_run *run, struct fault *fault)
{
	const char *path = getenv("WORKFS_TERMINATION_LOG") ?: TERMINATION_LOG;
	AUTO(close) int fd = errno_result(open(path, O_WRONLY | O_APPEND | O_NONBLOCK | O_CLOEXEC));
	char mark[MARK_SIZE];
	int r = fd < 0 ? fd : errno_result(dprintf(fd, "%s\n", mark_format(run, mark)));

	if (r >= 0 && (r = errno_result(fsync(fd))) >= 0)
		return 0;
	fault_set(fault, r, "this container's end will free no context: write to \"%s\"", path);
	return fault_remedy(fault, "set WORKFS_TERMINATION_LOG to the container's terminationMessagePath");
}

json_t *pod_run_to_json(const struct pod_run *run)
{
	return json_pack(RUN_FORMAT, "namespace", run->namespace_name, "name", run->name, "uid", run->uid,
			 "container", run->container, "daemon", run->daemon);
}

bool pod_run_from_json(const json_t *value, struct pod_run *ret)
{
	struct pod_run run;

	if (json_unpack((json_t *)value, RUN_FORMAT, "namespace", &run.namespace_name, "name", &run.name,
			"uid", &run.uid, "container", &run.container, "daemon", &run.daemon) < 0 ||
	    !text_is_object_name(run.uid) || !text_is_object_name(run.daemon))
		return false;
	*ret = run;
	return true;
}

/* What the kubelet writes for a container that it can't find has no id. */
static bool is_from_runtime(const json_t *terminated)
{
	const char *reason = KUBE_TEXT(terminated, "reason");

	return KUBE_TEXT(terminated, "containerID")[0] && strcmp(reason, "ContainerStatusUnknown") != 0 &&
	       strcmp(reason, "NodeLost") != 0;
}

bool pod_run_ended_in(const struct pod_run *run, const json_t *terminated)
{
	char mark[MARK_SIZE];

	return is_from_runtime(terminated) &&
	       strstr(KUBE_TEXT(terminated, "message"), mark_format(run, mark));
}

/* A native sidecar is among the init containers. */
static const json_t *pod_container(const json_t *pod, const char *name)
{
	static const char *const lists[] = { "containerStatuses", "initContainerStatuses" };
	json_t *status;
	size_t at;

	for (size_t i = 0; i < COUNT_OF(lists); i++) {
		json_array_foreach (KUBE_AT(pod, "status", lists[i]), at, status) {
			if (!strcmp(KUBE_TEXT(status, "name"), name))
				return status;
		}
	}
	return NULL;
}

/* The pod's phase counts for nothing: the control plane sets it to Failed when it loses the node. */
json_t *pod_find_end(const json_t *pod, const struct pod_run *run, struct fault *fault)
{
	static const char *const places[] = { "state", "lastState" };
	const json_t *status = pod_container(pod, run->container);
	const char *doubt = "is not shown as terminated";

	if (strcmp(KUBE_TEXT(pod, "metadata", "uid"), run->uid) != 0) {
		fault_say(fault, -ESRCH, "another pod has its name now, which is no proof");
		return NULL;
	}
	for (size_t i = 0; i < COUNT_OF(places); i++) {
		const json_t *terminated = KUBE_AT(status, places[i], "terminated");
		json_t *copy = pod_run_ended_in(run, terminated) ? json_deep_copy(terminated) : NULL;

		if (copy)
			return copy;
		if (terminated)
			doubt = is_from_runtime(terminated) ? "has no end shown that names the job's daemon"
							    : "was lost sight of, which is no proof";
	}
	fault_say(fault, -EBUSY, "container \"%s\" %s", run->container, doubt);
	return NULL;
}
