#include "sched/sandbox/sandbox.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/list.h"
#include "base/path.h"
#include "sched/sandbox/channel.h"
#include "sched/sandbox/launch.h"
#include "sched/sandbox/oci-runtime.h"
#include "sched/sandbox/remedy.h"

struct held_sandbox {
	struct sandbox sandbox;
	struct list link;
};

/* Sandboxes that were freed before their process 1 had ended. Each later sandbox_free reaps what it can. */
static struct list unreaped = { &unreaped, &unreaped };

DEFINE_AUTO(sandbox, sandbox_free)

static void auto_order_strings_clear(struct order_strings *strings)
{
	free(strings->data);
}

static void auto_launch_close(struct launch *launch)
{
	fd_close(&launch->program_fd);
	for (int i = 0; i < LAUNCH_FDS; i++)
		fd_close(&launch->fds[i]);
}

static int check_identity(const struct sandbox_spec *spec, struct fault *fault)
{
	if (spec->uid == 0 || (geteuid() == 0 && spec->gid == 0))
		return fault_say(fault, -EINVAL, "jobs never run as root's user or group");
	if (geteuid() != 0 && (spec->uid != geteuid() || spec->gid != getegid()))
		return fault_say(fault, -EPERM, "only a root daemon can run jobs as %u:%u", spec->uid,
				 spec->gid);
	return 0;
}

/* The job must own the pipe, or it could not reopen it as /dev/stdout. */
static int make_pipe(const struct sandbox_spec *spec, bool job_reads, int *ours, int *theirs)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return -errno;
	*ours = ends[job_reads];
	*theirs = ends[!job_reads];
	if (geteuid() == 0 && fchown(*theirs, spec->uid, spec->gid) < 0)
		return -errno;
	return errno_result(fcntl(*ours, F_SETFL, O_NONBLOCK));
}

static int connect_ends(struct sandbox *sandbox, const struct sandbox_spec *spec, struct launch *launch,
			struct fault *fault)
{
	int *pipes[] = { &sandbox->stdin_fd, &sandbox->stdout_fd, &sandbox->stderr_fd };
	int ends[2];

	for (int i = 0; i < 3; i++) {
		int result = make_pipe(spec, i == STDIN_FILENO, pipes[i], &launch->fds[i]);

		if (result < 0) {
			fault_set(fault, result, "make a pipe owned by %u:%u", spec->uid, spec->gid);
			return remedy_add(fault);
		}
	}
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return fault_set(fault, -errno, "make a socket pair");
	sandbox->channel_fd = ends[0];
	launch->fds[CHANNEL_FD] = ends[1];
	if (fcntl(sandbox->channel_fd, F_SETFL, O_NONBLOCK) < 0)
		return fault_set(fault, -errno, "make a socket non-blocking");
	return 0;
}

static int start_init(struct sandbox *sandbox, const struct sandbox_spec *spec, const char *program,
		      struct fault *fault)
{
	AUTO(launch_close) struct launch launch = { .netns = spec->netns, .fds = { -1, -1, -1, -1 } };
	int result;

	/* Opened here: in its own user namespace, even root can't cross other users' private folders. */
	launch.program_fd = open(program, O_PATH | O_CLOEXEC);
	if (launch.program_fd < 0)
		return fault_set(fault, -errno, "open \"%s\"", program);
	if (connect_ends(sandbox, spec, &launch, fault) < 0)
		return fault->code;
	result = launch_init(&launch);
	if (result < 0) {
		fault_set(fault, result, "enter the network namespace and create a PID namespace");
		if (result == -EINVAL)
			return fault_remedy(fault, "use a kernel built with CONFIG_PID_NS");
		return remedy_add(fault);
	}
	sandbox->pid = launch.pid;
	sandbox->pid_fd = launch.pid_fd;
	if (launch.failed_step)
		return fault_set(fault, launch.failed_code, "start \"%s\": %s", program, launch.failed_step);
	return 0;
}

static int send_spec(struct sandbox *sandbox, const struct sandbox_spec *spec, const char *runtime,
		     struct fault *fault)
{
	AUTO(order_strings_clear) struct order_strings strings = { 0 };
	const struct order order = {
		.kind = ORDER_BUILD,
		.drop_groups = geteuid() == 0,
		.isolation = spec->isolation.mode,
		.required_layers = spec->required_layers,
		.tree_use = spec->tree_use,
		.grace_ms = spec->grace_ms,
	};
	int result = spec->view_mount ? order_strings_add(&strings, TAG_VIEW, spec->view_mount) : 0;

	result = result ?: order_strings_add(&strings, TAG_VOLUME, spec->volume_path);
	result = result ?: order_strings_add(&strings, TAG_SYSTEM, spec->system_copy);
	result = result ?: order_strings_add(&strings, TAG_CONTEXT, spec->context_id);
	result = result ?: order_strings_add_list(&strings, TAG_BIND, spec->binds);
	result = result ?: order_strings_add_list(&strings, TAG_PATH, spec->paths);
	result = result ?: order_strings_add_list(&strings, TAG_BIN, spec->bin);
	result = result ?: order_strings_add_list(&strings, TAG_DENIED_PROGRAM, spec->denied_programs);
	result = result ?: order_strings_add_list(&strings, TAG_DENIED_PATH, spec->denied_paths);
	result = result ?: order_strings_add_list(&strings, TAG_ENV, spec->base_env);
	result = result ?: order_strings_add_list(&strings, TAG_ENV, spec->env);
	result = result ?: order_strings_add_list(&strings, TAG_HIDDEN, spec->hidden);
	result = result ?: order_strings_add_list(&strings, TAG_FILE, spec->files);
	if (spec->view_root)
		result = result ?: order_strings_add(&strings, TAG_VIEW_ROOT, spec->view_root);
	if (runtime)
		result = result ?: order_strings_add(&strings, TAG_RUNTIME, runtime);
	if (spec->trust_bundle)
		result = result ?: order_strings_add(&strings, TAG_TRUST, spec->trust_bundle);
	result = result ?: channel_send_order(sandbox->channel_fd, &order, &strings);
	return result < 0 ? fault_set(fault, result, "send the settings to process 1") : 0;
}

/* The keeper answers process 1 itself, which meanwhile makes its namespaces. */
static int send_view(struct sandbox *sandbox, const struct sandbox_spec *spec, struct fault *fault)
{
	int ends[2], result;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return fault_set(fault, -errno, "make a socket pair");
	result = io_send_fd(spec->view_keeper_fd, ends[0]) ?: io_send_fd(sandbox->channel_fd, ends[1]);
	close(ends[0]);
	close(ends[1]);
	return result < 0 ? fault_set(fault, result, "ask for the view") : 0;
}

/* Process 1 waits for the settings, so it never acts before its ids are mapped. */
static int start(struct sandbox *sandbox, const struct sandbox_spec *spec, const char *program,
		 const char *runtime, struct fault *fault)
{
	int result = 0;

	if (check_identity(spec, fault) < 0 || start_init(sandbox, spec, program, fault) < 0 ||
	    netns_map_ids(spec->netns, sandbox->pid, spec->uid, spec->gid, fault) < 0 ||
	    send_spec(sandbox, spec, runtime, fault) < 0 ||
	    (!spec->view_mount && send_view(sandbox, spec, fault) < 0))
		return fault->code;
	if (spec->tree_use == TREE_COPY)
		result = io_send_fd(sandbox->channel_fd, spec->tree_fd);
	return result < 0 ? fault_set(fault, result, "send the prepared tree to process 1") : 0;
}

static int start_with_runtime(struct sandbox *sandbox, const struct sandbox_spec *spec, struct fault *fault)
{
	AUTO(close) int init_fd = open(spec->init_program, O_RDONLY | O_CLOEXEC);
	AUTO(free) char *program = NULL;
	AUTO(free) char *runtime = NULL;
	int result;

	if (init_fd < 0)
		return fault_set(fault, -errno, "open \"%s\"", spec->init_program);
	result = path_find_program("workfs-oci", &program);
	if (result < 0) {
		fault_set(fault, result, "find the program workfs-oci");
		return fault_remedy(fault, "install workfs again");
	}
	if (oci_runtime_find(&spec->isolation, &runtime, fault) < 0 ||
	    start(sandbox, spec, program, runtime, fault) < 0)
		return fault->code;
	result = io_send_fd(sandbox->channel_fd, init_fd);
	return result < 0 ? fault_set(fault, result, "send the settings to process 1") : 0;
}

static int send_limits(struct sandbox *sandbox, struct limit_entry *limits, struct fault *fault)
{
	int result = limit_entry_send(sandbox->channel_fd, limits);

	limit_entry_close(limits, fault);
	return result < 0 ? fault_set(fault, result, "send the limits to process 1") : 0;
}

int sandbox_start(const struct sandbox_spec *spec, struct sandbox **ret, struct fault *fault)
{
	struct held_sandbox *held = calloc(1, sizeof(*held));
	AUTO(sandbox_free) struct sandbox *sandbox = NULL;
	int result;

	if (!held)
		return fault_set(fault, -ENOMEM, "build the sandbox");
	sandbox = &held->sandbox;
	sandbox->pid_fd = sandbox->channel_fd = sandbox->tree_fd = -1;
	sandbox->stdin_fd = sandbox->stdout_fd = sandbox->stderr_fd = -1;
	if (spec->isolation.mode == ISOLATION_NAMESPACES)
		result = start(sandbox, spec, spec->init_program, NULL, fault);
	else
		result = start_with_runtime(sandbox, spec, fault);
	if (result < 0 || send_limits(sandbox, spec->limits ?: &(struct limit_entry){ 0 }, fault) < 0)
		return fault_wrap(fault, "build the sandbox");
	*ret = TAKE(sandbox);
	return 0;
}

int sandbox_next_event(struct sandbox *sandbox, struct sandbox_event *ret)
{
	return channel_receive_event(sandbox->channel_fd, ret, &sandbox->tree_fd);
}

static size_t command_size(const struct sandbox_command *command)
{
	size_t size = 0;

	if (command->script)
		return strlen(command->script);
	for (char *const *argument = command->argv; *argument; argument++)
		size += strlen(*argument) + 1;
	return size;
}

int sandbox_run(struct sandbox *sandbox, const struct sandbox_command *command, struct fault *fault)
{
	AUTO(order_strings_clear) struct order_strings strings = { 0 };
	struct order order = { .kind = ORDER_RUN,
			       .timeout_ms = command->timeout_ms,
			       .grace_ms = command->stop_grace_ms,
			       .terminal = command->terminal,
			       .has_input = sandbox->stdin_fd >= 0,
			       .is_background = command->is_background };
	int result;

	if (!command->script && (!command->argv || !command->argv[0]))
		return fault_say(fault, -EINVAL, "the command has neither a script nor a program");
	if (command_size(command) > SANDBOX_COMMAND_MAX)
		return fault_say(fault, -E2BIG, "the command is longer than %d bytes", SANDBOX_COMMAND_MAX);
	snprintf(order.nonce, sizeof(order.nonce), "%s", command->nonce);
	if (command->script)
		result = order_strings_add(&strings, TAG_SCRIPT, command->script);
	else
		result = order_strings_add_list(&strings, TAG_ARGUMENT, command->argv);
	result = result ?: channel_send_order(sandbox->channel_fd, &order, &strings);
	return result < 0 ? fault_set(fault, result, "send the command to process 1") : 0;
}

void sandbox_stop(struct sandbox *sandbox)
{
	/* This fails only if process 1 is gone, or has many such orders waiting already. */
	channel_send_order(sandbox->channel_fd, &(struct order){ .kind = ORDER_STOP }, NULL);
}

int sandbox_signal(struct sandbox *sandbox, int signal)
{
	return channel_send_order(sandbox->channel_fd,
				  &(struct order){ .kind = ORDER_SIGNAL, .signal = signal }, NULL);
}

int sandbox_resize(struct sandbox *sandbox, struct terminal_size size)
{
	return channel_send_order(sandbox->channel_fd,
				  &(struct order){ .kind = ORDER_RESIZE, .terminal = size }, NULL);
}

void sandbox_kill(struct sandbox *sandbox)
{
	if (sandbox->pid_fd >= 0)
		syscall(SYS_pidfd_send_signal, sandbox->pid_fd, SIGKILL, NULL, 0);
}

static void reap_ended(void)
{
	LIST_EACH (held, &unreaped, struct held_sandbox, link) {
		int *pid_fd = &held->sandbox.pid_fd;
		siginfo_t info = { 0 };

		if (*pid_fd >= 0 && waitid(P_PIDFD, *pid_fd, &info, WEXITED | WNOHANG) == 0 && !info.si_pid)
			continue;
		fd_close(pid_fd);
		list_remove(&held->link);
		free(held);
	}
}

void sandbox_free(struct sandbox *sandbox)
{
	if (!sandbox)
		return;
	sandbox_kill(sandbox);
	fd_close(&sandbox->channel_fd);
	fd_close(&sandbox->stdin_fd);
	fd_close(&sandbox->stdout_fd);
	fd_close(&sandbox->stderr_fd);
	fd_close(&sandbox->tree_fd);
	list_append(&unreaped, &CONTAINER_OF(sandbox, struct held_sandbox, sandbox)->link);
	reap_ended();
}
