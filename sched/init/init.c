#include "sched/init/init.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/path.h"
#include "sched/init/cgroup-view.h"
#include "sched/init/command.h"
#include "sched/init/confine.h"
#include "sched/init/layers.h"
#include "sched/init/masks.h"
#include "sched/init/oci.h"
#include "sched/init/plan.h"
#include "sched/init/supervise.h"
#include "sched/init/system-steps.h"
#include "sched/sandbox/channel.h"
#include "sched/sandbox/job-user.h"

/* Drops empty and "." parts in place. ".." is refused, since a link before it would change its meaning. */
static int tidy_path(char *path, struct fault *fault)
{
	size_t size = strlen(path);
	char *out = path;

	if (path[0] != '/' || strstr(path, "/../") || (size >= 3 && !strcmp(path + size - 3, "/..")))
		return fault_say(fault, -EINVAL, "\"%s\" must be an absolute path without \"..\"", path);
	for (const char *in = path; *in;) {
		size_t length = strcspn(in + 1, "/") + 1;

		if (length > 2 || (length == 2 && in[1] != '.')) {
			memmove(out, in, length);
			out += length;
		}
		in += length;
	}
	out[out == path] = 0;
	return 0;
}

int init_receive_build(struct order *ret, struct order_strings *ret_strings, int *ret_view_fd)
{
	int result = channel_receive_order(CHANNEL_FD, ret, ret_strings);

	fd_close(&ret_strings->fd);
	*ret_view_fd = -1;
	if (result >= 0 && !order_strings_find(ret_strings, TAG_VIEW))
		result = *ret_view_fd = io_receive_fd(CHANNEL_FD);
	return result;
}

int init_read_settings(const struct order_strings *strings, int view_socket_fd,
		       struct init_settings *settings, struct fault *fault)
{
	*settings = (struct init_settings){
		.view_mount = order_strings_find(strings, TAG_VIEW),
		.view_socket_fd = view_socket_fd,
		.view_root = order_strings_find(strings, TAG_VIEW_ROOT),
		.volume_path = order_strings_find(strings, TAG_VOLUME),
		.context_id = order_strings_find(strings, TAG_CONTEXT),
		.system_copy = order_strings_find(strings, TAG_SYSTEM),
		.binds = order_strings_list(strings, TAG_BIND),
		.paths = order_strings_list(strings, TAG_PATH),
		.bin = order_strings_list(strings, TAG_BIN),
		.env = order_strings_list(strings, TAG_ENV),
		.hidden = order_strings_list(strings, TAG_HIDDEN),
		.files = order_strings_list(strings, TAG_FILE),
		.trust_bundle = order_strings_find(strings, TAG_TRUST),
		.denied_programs = order_strings_list(strings, TAG_DENIED_PROGRAM),
		.denied_paths = order_strings_list(strings, TAG_DENIED_PATH),
	};
	if (!settings->volume_path || !settings->context_id || !settings->system_copy)
		return fault_set(fault, -EPROTO, "read the settings");
	if (!settings->binds || !settings->paths || !settings->bin || !settings->env || !settings->hidden ||
	    !settings->denied_programs || !settings->denied_paths || !settings->files)
		return fault_set(fault, -ENOMEM, "read the settings");
	if (tidy_path(settings->volume_path, fault) < 0)
		return fault->code;
	for (char **path = settings->paths; *path; path++)
		if (tidy_path(*path, fault) < 0)
			return fault->code;
	for (char **file = settings->files; file[0] && file[1]; file += 2)
		if (tidy_path(*file, fault) < 0)
			return fault->code;
	settings->context_path = path_join(settings->volume_path, settings->context_id);
	return settings->context_path ? 0 : fault_set(fault, -ENOMEM, "read the settings");
}

static int finish(struct init_settings *settings, const struct order *order, struct supervisor *supervisor,
		  unsigned *ret_layers, struct fault *fault)
{
	if (supervisor_open(supervisor, order->grace_ms, fault) < 0 || confine_finish(fault) < 0 ||
	    layers_apply(settings->volume_path, order->required_layers, ret_layers, fault) < 0)
		return fault->code;
	if (access(JOB_USER_SHELL, X_OK) < 0) {
		fault_set(fault, -errno, "find " JOB_USER_SHELL);
		return fault_remedy(fault, "install bash, and deny no reading of it in settings.json");
	}
	return command_set_environment(settings, fault);
}

static int build(struct init_settings *settings, struct supervisor *supervisor, struct sandbox_event *ready,
		 int *ret_tree_fd, struct limit_entry *ret_limits, struct fault *fault)
{
	/* The slow part overlaps the daemon's mapping of ids. A failure waits until the daemon is done. */
	int unshared = confine_unshare(fault);
	struct order_strings strings;
	struct mount_steps steps = { .tree_fd = -1 };
	struct order order;
	int view_fd, result = init_receive_build(&order, &strings, &view_fd);

	if (result >= 0 && order.tree_use == TREE_COPY)
		result = steps.tree_fd = io_receive_fd(CHANNEL_FD);
	if (result >= 0)
		result = limit_entry_receive(CHANNEL_FD, ret_limits);
	if (result < 0)
		return fault_set(fault, result, "receive the settings");
	if (unshared < 0 || init_read_settings(&strings, view_fd, settings, fault) < 0)
		return fault->code;
	settings->tree_use = order.tree_use;
	settings->cgroup_hierarchies = cgroup_view_enter(ret_limits);
	if (masks_resolve(settings, fault) < 0 || plan_make(settings, &steps, fault) < 0 ||
	    mount_steps_open_sources(&steps, fault) < 0 || confine_become_job(order.drop_groups, fault) < 0 ||
	    mount_steps_run(&steps, fault) < 0)
		return fault->code;
	/* The sandbox that left the tree was on the same network. */
	if (order.tree_use != TREE_COPY && confine_tune_network(fault) < 0)
		return fault->code;
	*ret_tree_fd = steps.tree_fd;
	/* So far it shares the network's user namespace, by which Linux counts processes and keeps keyrings.
	 */
	if (oci_change_id(JOB_USER_ID, JOB_USER_ID, fault) < 0)
		return fault->code;
	ready->old_root_is_covered = steps.old_root_is_covered;
	if (finish(settings, &order, supervisor, &ready->layers, fault) < 0)
		return fault->code;
	return steps.old_root_is_covered ? layers_check_cover(ready->layers, fault) : 0;
}

/* The runtime has made the namespaces and the tree, and left an environment of its own choice. */
static int settle_in_bundle(struct init_settings *settings, struct supervisor *supervisor,
			    unsigned *ret_layers, struct limit_entry *ret_limits, struct fault *fault)
{
	struct order_strings strings;
	struct order order;
	sigset_t all;
	int result = oci_take_descriptors() ?: oci_reset_environment();

	if (result < 0)
		return fault_set(fault, result, "take over from the runtime");
	result = channel_receive_order(OCI_LINK_FD, &order, &strings);
	if (result < 0)
		return fault_set(fault, result, "receive the settings");
	fd_close(&strings.fd);
	umask(022);
	if (init_read_settings(&strings, -1, settings, fault) < 0 ||
	    oci_change_id(0, JOB_USER_ID, fault) < 0 ||
	    finish(settings, &order, supervisor, ret_layers, fault) < 0)
		return fault->code;
	/* Unlike Linux, gVisor lets a job signal its process 1. */
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	result = limit_entry_receive(OCI_LINK_FD, ret_limits);
	return result < 0 ? fault_set(fault, result, "receive the limits") : 0;
}

int init_report_failure(struct sandbox_event *event, const char *step)
{
	event->kind = SANDBOX_FAILED;
	fault_wrap(&event->fault, "%s", step);
	if (channel_send_event(CHANNEL_FD, event) < 0)
		return 2;
	return 1;
}

/* Returns 0 once the sandbox is ready and the limits have come, or else the exit status. */
static int get_ready(bool is_in_bundle, struct init_settings *settings, struct supervisor *supervisor,
		     struct limit_entry *limits)
{
	struct sandbox_event event = { .kind = SANDBOX_READY };
	AUTO(close) int tree_fd = -1;

	if (is_in_bundle) {
		/* Not through workfs-oci, which would be too late: on our exit gVisor shuts the channel down.
		 */
		if (settle_in_bundle(settings, supervisor, &event.layers, limits, &event.fault) < 0)
			return init_report_failure(&event, "build the sandbox");
		return channel_send_event(OCI_LINK_FD, &event) < 0 ? 2 : 0;
	}
	if (build(settings, supervisor, &event, &tree_fd, limits, &event.fault) < 0)
		return init_report_failure(&event, "build the sandbox");
	return channel_send_ready(CHANNEL_FD, &event, tree_fd) < 0 ? 2 : 0;
}

int init_main(bool is_in_bundle)
{
	struct sandbox_event event = { 0 };
	struct init_settings settings = { 0 };
	struct supervisor supervisor;
	struct order_strings strings;
	struct outcome outcome;
	static struct spawner spawner;
	struct order order;
	int started, status;

	if (getpid() != 1) {
		fputs("workfs-init: only workfsd starts this program (run a job with: workfs exec)\n",
		      stderr);
		return 2;
	}
	status = get_ready(is_in_bundle, &settings, &supervisor, &spawner.entry);
	if (status)
		return status;
	spawner_prepare(&spawner);
	if (channel_receive_order(CHANNEL_FD, &order, &strings) < 0)
		return 2;
	if (order.kind != ORDER_RUN)
		return 0;
	spawner.has_terminal = order.terminal.rows > 0;
	spawner.lacks_input = !spawner.has_terminal && !order.has_input;
	if (spawner.has_terminal && (terminal_open(&supervisor.terminal, order.terminal, &event.fault) < 0 ||
				     command_expect_terminal(&event.fault) < 0))
		return init_report_failure(&event, "start the command");
	system_steps_place_services(order.is_background);
	system_steps_make_var_tmp();
	started = command_start(&settings, &strings, &spawner, &outcome, &event.fault);
	if (spawner_close(&spawner, &event.fault) < 0 || started < 0)
		return init_report_failure(&event, "start the command");
	fd_close(&strings.fd);
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		close(fd);
	memory_watch_start(&supervisor.memory, spawner.entry.data_bytes);
	return supervisor_run(&supervisor, &outcome, &order) < 0 ? 2 : 0;
}
