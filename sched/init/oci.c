/* workfs-oci. It lives for one job, so it never frees its memory. */
#include "sched/init/oci.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/io.h"
#include "sched/init/cgroup-view.h"
#include "sched/init/confine.h"
#include "sched/init/masks.h"
#include "sched/init/oci-bundle.h"
#include "sched/init/plan.h"
#include "sched/sandbox/job-user.h"
#include "sched/sandbox/limit-entry.h"

#define LOG_SIZE 700 /* fits in a fault */

struct launcher {
	struct order order;
	struct order_strings strings;
	struct init_settings settings;
	struct limit_entry limits;
	char *runtime_path;
	int view_fd, init_fd;
	int link_fds[2], log_fds[2]; /* ours, and the runtime's */
	pid_t runtime;
};

static int receive_orders(struct launcher *launcher, struct fault *fault)
{
	int result = init_receive_build(&launcher->order, &launcher->strings, &launcher->view_fd);

	if (result >= 0)
		result = launcher->init_fd = io_receive_fd(CHANNEL_FD);
	if (result >= 0)
		result = limit_entry_receive(CHANNEL_FD, &launcher->limits);
	launcher->runtime_path = order_strings_find(&launcher->strings, TAG_RUNTIME);
	if (result >= 0 && !launcher->runtime_path)
		result = -EPROTO;
	return result < 0 ? fault_set(fault, result, "receive the settings") : 0;
}

/* Reading the settings changes their strings, which workfs-init has yet to get. */
static int read_settings(struct launcher *launcher, struct fault *fault)
{
	struct order_strings copy = { .data = malloc(launcher->strings.size),
				      .size = launcher->strings.size };

	if (!copy.data)
		return fault_set(fault, -ENOMEM, "read the settings");
	memcpy(copy.data, launcher->strings.data, copy.size);
	return init_read_settings(&copy, launcher->view_fd, &launcher->settings, fault);
}

static int build(struct launcher *launcher, struct fault *fault)
{
	int unshared = confine_unshare(fault);
	struct mount_steps plan = { 0 }, stage = { 0 };

	if (receive_orders(launcher, fault) < 0 || unshared < 0 || read_settings(launcher, fault) < 0)
		return fault->code;
	/* gVisor has a /sys of its own. */
	if (launcher->order.isolation == ISOLATION_CONTAINER)
		launcher->settings.cgroup_hierarchies = cgroup_view_enter(&launcher->limits);
	bundle_plan_own_files(&plan, launcher->order.isolation == ISOLATION_GVISOR);
	if (masks_resolve(&launcher->settings, fault) < 0 ||
	    plan_make(&launcher->settings, &plan, fault) < 0 ||
	    bundle_plan_stage(&plan, launcher->runtime_path, &stage, fault) < 0 ||
	    mount_steps_open_sources(&stage, fault) < 0 || mount_steps_open_sources(&plan, fault) < 0 ||
	    confine_become_job(launcher->order.drop_groups, fault) < 0 || mount_steps_run(&plan, fault) < 0 ||
	    confine_tune_network(fault) < 0)
		return fault->code;
	if (plan.old_root_is_covered) {
		fault_say(fault, -EPERM, "pivot_root is refused, and an OCI runtime needs it");
		return fault_remedy(fault,
				    "allow it in the container's seccomp profile, or set \"isolation\" to "
				    "\"namespaces\" in workfs.json");
	}
	return bundle_make(&plan, &stage, launcher->init_fd, fault);
}

/*
 * Detached, since runc otherwise puts pipes of its own in place of the link. gVisor's "host" network is the
 * context's namespace, which has only loopback.
 */
static void execute_runtime(const struct launcher *launcher)
{
	static char *const environment[] = { "PATH=/usr/sbin:/usr/bin:/sbin:/bin", NULL };
	char *argv[16] = { launcher->runtime_path, "--root=" BUNDLE_PATH "/state" }, **next = argv + 2;
	char name[17];

	if (launcher->order.isolation == ISOLATION_GVISOR) {
		*next++ = "--rootless";
		*next++ = "--log=/dev/stderr";
		*next++ = "--panic-log=/dev/stderr";
		*next++ = "--ignore-cgroups";
		*next++ = "--network=host";
		*next++ = "--file-access-mounts=shared";
	} else if (!strncmp(basename(launcher->runtime_path), "crun", 4)) {
		*next++ = "--cgroup-manager=disabled";
	}
	*next++ = "run";
	*next++ = "--detach";
	*next++ = "--bundle=" BUNDLE_PATH;
	/* runsc names an abstract socket after this, and the context's jobs share those. */
	if (io_random_hex(name, sizeof(name)) < 0)
		return;
	*next = name;
	execve(argv[0], argv, environment);
}

/* The runtime is root only in a namespace that has no user but the job's. */
static int become_runtime(const struct launcher *launcher, struct fault *fault)
{
	sigset_t none;

	sigemptyset(&none);
	if (dup2(launcher->log_fds[1], STDERR_FILENO) < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0 ||
	    dup2(launcher->link_fds[1], STDIN_FILENO) < 0 || sigprocmask(SIG_SETMASK, &none, NULL) < 0)
		return fault_set(fault, -errno, "pass descriptors");
	/* The host can't tell gVisor's processes from the job's, so all of it goes into the job's groups. */
	for (int i = 0; launcher->order.isolation == ISOLATION_GVISOR && i < launcher->limits.cgroup_count;
	     i++)
		if (write(launcher->limits.cgroup_fds[i], "0", 1) < 0)
			return fault_set(fault, -errno, "join the job's cgroup");
	if (oci_change_id(JOB_USER_ID, 0, fault) < 0)
		return fault->code;
	if (unshare(CLONE_NEWNS | CLONE_NEWCGROUP) < 0)
		return fault_set(fault, -errno, "create mount and cgroup namespaces");
	/* runc wants cgroups mounted and crun refuses a mix of v1 and v2. Read-only, neither can leave ours.
	 */
	if (launcher->order.isolation == ISOLATION_CONTAINER &&
	    mount("cgroup2", BUNDLE_CGROUPS_PATH, "cgroup2", MS_RDONLY | MS_NOSUID | MS_NODEV, NULL) < 0)
		return fault_set(fault, -errno, "mount cgroup2");
	execute_runtime(launcher);
	return fault_set(fault, -errno, "execute it");
}

static int start_runtime(struct launcher *launcher, struct fault *fault)
{
	/* The log is read only after a failure, so nobody may wait for room in it. */
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, launcher->link_fds) < 0 ||
	    pipe2(launcher->log_fds, O_CLOEXEC | O_NONBLOCK) < 0 || signal(SIGCHLD, SIG_DFL) == SIG_ERR ||
	    (launcher->runtime = fork()) < 0)
		return fault_set(fault, -errno, "start \"%s\"", launcher->runtime_path);
	if (launcher->runtime == 0) {
		become_runtime(launcher, fault);
		dprintf(STDERR_FILENO, "%s\n", FAULT_MESSAGE(fault));
		_exit(EXIT_FAILURE);
	}
	fd_close(&launcher->link_fds[1]);
	fd_close(&launcher->log_fds[1]);
	return 0;
}

static int hand_over(struct launcher *launcher, struct fault *fault)
{
	int link_fd = launcher->link_fds[0], result = 0;

	for (int fd = 0; fd <= CHANNEL_FD && result >= 0; fd++)
		result = io_send_fd(link_fd, fd);
	if (result >= 0)
		result = channel_send_order(link_fd, &launcher->order, &launcher->strings);
	if (launcher->order.isolation == ISOLATION_GVISOR)
		limit_entry_close(&launcher->limits, fault);
	if (result >= 0)
		result = limit_entry_send(link_fd, &launcher->limits);
	limit_entry_close(&launcher->limits, fault);
	close_range(STDIN_FILENO, STDERR_FILENO, 0);
	/* A runtime that has ended already has its own story to tell. */
	if (result >= 0 || result == -EPIPE || result == -ECONNRESET)
		return 0;
	return fault_set(fault, result, "send the settings to process 1");
}

/* Its first words, which name the cause, as one line. */
static const char *read_log(const struct launcher *launcher)
{
	static char log[LOG_SIZE + 1];
	ssize_t size = read(launcher->log_fds[0], log, LOG_SIZE);

	for (ssize_t i = 0; i < size; i++)
		if (log[i] < ' ' || log[i] > '~')
			log[i] = ' ';
	while (size > 0 && log[size - 1] == ' ')
		log[--size] = 0;
	return size <= 0 ? "it gave no reason" : log;
}

static int blame_runtime(const struct launcher *launcher, struct fault *fault)
{
	fault_say(fault, -EIO, "the runtime \"%s\" failed: %s", launcher->runtime_path, read_log(launcher));
	return fault_remedy(
		fault,
		"it must be %s, and be allowed nested user namespaces, mounts and pivot_root%s; or "
		"change \"oci_runtime\" or \"isolation\" in workfs.json",
		launcher->order.isolation == ISOLATION_GVISOR ? "runsc" : "crun, runc or one like them",
		launcher->order.isolation == ISOLATION_GVISOR ? ", ptrace and enough memory" : "");
}

/* Leaves workfs-init's first report in event. The runtime's own command ends once the container runs. */
static int await_container(struct launcher *launcher, struct sandbox_event *event)
{
	int status;

	if (TEMP_FAILURE_RETRY(waitpid(launcher->runtime, &status, 0)) < 0 || status != 0 ||
	    channel_receive_event(launcher->link_fds[0], event, NULL) <= 0)
		return blame_runtime(launcher, &event->fault);
	return 0;
}

int oci_main(void)
{
	static struct launcher launcher = { .strings.fd = -1 };
	struct sandbox_event event = { 0 };
	char byte;

	if (getpid() != 1) {
		fputs("workfs-oci: only workfsd starts this program (run a job with: workfs exec)\n", stderr);
		return 2;
	}
	if (build(&launcher, &event.fault) < 0 || start_runtime(&launcher, &event.fault) < 0 ||
	    hand_over(&launcher, &event.fault) < 0 || await_container(&launcher, &event) < 0)
		return init_report_failure(&event, "build the sandbox");
	if (event.kind != SANDBOX_READY)
		return channel_send_event(CHANNEL_FD, &event) < 0 ? 2 : 1;
	if (channel_send_event(CHANNEL_FD, &event) < 0)
		return 2;
	close(CHANNEL_FD);
	/* The link closes when workfs-init has exited. Our own exit then ends what is left of the runtime. */
	return TEMP_FAILURE_RETRY(read(launcher.link_fds[0], &byte, 1)) == 0 ? 0 : 2;
}
