#include "tools/doctor/probe-host.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/path.h"
#include "sched/core/loop.h"
#include "sched/core/worker.h"
#include "sched/loopback/handshake.h"
#include "sched/loopback/owner.h"
#include "sched/loopback/redirect.h"
#include "sched/sandbox/limiter.h"
#include "sched/sandbox/remedy.h"
#include "sched/sandbox/sandbox.h"

#define NOT_STARTED 127

/* Runs step in a child with these new namespaces. A step makes only system calls, and returns 0 or errno. */
static int child_try(unsigned long namespaces, int (*step)(void))
{
	pid_t pid = errno_result(syscall(SYS_clone, namespaces | SIGCHLD, 0L, 0L, 0L, 0L));
	int status;

	if (pid < 0)
		return pid;
	if (pid == 0)
		syscall(SYS_exit_group, step());
	if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
		return -errno;
	/* A seccomp profile may kill where others refuse. */
	return WIFEXITED(status) ? -WEXITSTATUS(status) : -EPERM;
}

/* AppArmor can let the namespace be made, and deny only the use of it. */
static int step_mount(void)
{
	return mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ? errno : 0;
}

int probe_user_namespaces(struct fault *fault)
{
	int r = child_try(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS, step_mount);

	if (r == 0)
		return verdict_say(fault, VERDICT_PASSED, "made one, and changed its mounts");
	fault_set(fault, r, "make user, PID and mount namespaces, and mount there");
	return remedy_add(fault);
}

static int step_proc(void)
{
	int r = step_mount();

	return r == 0 && mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0 ? errno
												    : r;
}

int probe_fresh_proc(struct fault *fault)
{
	int r = child_try(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS, step_proc);

	if (r == 0)
		return verdict_say(fault, VERDICT_PASSED, "mounted a fresh one");
	return fault_set(fault, r, "mount a fresh /proc in a user namespace");
}

static void loop_on_timer(void *loop)
{
	loop_quit(loop);
}

int probe_io_uring(struct fault *fault)
{
	AUTO(loop_free) struct loop *loop = NULL;
	struct loop_timer timer = { 0 };
	int r = loop_new(CONFIG_LOOP_IO_URING, &loop, fault);

	if (r < 0)
		return r;
	loop_timer_start(&timer, loop, 1, loop_on_timer, loop);
	r = loop_run(loop, fault);
	loop_timer_stop(&timer);
	return r < 0 ? r : verdict_say(fault, VERDICT_PASSED, "ran the event loop on it");
}

static int step_landlock(void)
{
	const struct landlock_ruleset_attr rules = { .handled_access_fs = LANDLOCK_ACCESS_FS_READ_DIR };
	long fd = syscall(SYS_landlock_create_ruleset, &rules, sizeof(rules), 0);

	if (fd < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
	    syscall(SYS_landlock_restrict_self, fd, 0) < 0)
		return errno;
	return open("/", O_RDONLY | O_DIRECTORY) < 0 && errno == EACCES ? 0 : EPROTO;
}

int probe_landlock(struct fault *fault)
{
	int version =
		errno_result(syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION));
	int r = version < 0 ? version : child_try(0, step_landlock);

	if (version == 1)
		return fault_say(fault, -EOPNOTSUPP, "ABI 1 is not used: it refuses renames across folders");
	if (r < 0)
		return fault_set(fault, r, "confine a process with Landlock");
	return verdict_say(fault, VERDICT_PASSED, "ABI %d confined a process", version);
}

int probe_cgroups(struct fault *fault)
{
	AUTO(limiter_free) struct limiter *limiter = NULL;

	if (limiter_new(LIMIT_AUTO, true, &limiter, fault) < 0)
		return fault->code;
	if (limiter_means(limiter) == LIMIT_RLIMIT)
		return fault_wrap(fault, "jobs would get rlimits");
	if (limiter_means(limiter) == LIMIT_CGROUP1)
		return verdict_say(fault, VERDICT_PASSED, "made groups in cgroup v1");
	return verdict_say(fault, VERDICT_PASSED,
			   "made a group in cgroup v2; a daemon needs this group to itself");
}

/* Only those whose lack a rehearsal would not show. */
int probe_capabilities(struct fault *fault)
{
	if (geteuid() != 0)
		return verdict_say(fault, VERDICT_PASSED, "an ordinary user needs none");
	if (capabilities_are_missing(1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER))
		return fault_say(fault, -EPERM, "file tools can't write to the files of the jobs' user");
	return verdict_say(fault, VERDICT_PASSED, "root can change the files of the jobs' user");
}

static int network_try(int (*step)(const struct netns *), const char *action, struct fault *fault)
{
	AUTO(netns_close) struct netns netns = NETNS_CLOSED;
	int r;

	if (netns_open(&netns, fault) < 0)
		return fault->code;
	r = step(&netns);
	if (r < 0)
		return fault_set(fault, r, "%s", action);
	return verdict_say(fault, VERDICT_PASSED, "can %s", action);
}

static int step_redirect(const struct netns *netns)
{
	return redirect_install(netns, SANDBOX_PROXY_PORT);
}

int probe_nftables(struct fault *fault)
{
	return network_try(step_redirect, "lead direct connections to the proxy", fault);
}

int probe_sock_diag(struct fault *fault)
{
	return network_try(owners_probe_diag, "ask the kernel about a job's sockets", fault);
}

static int step_hold(const struct netns *netns)
{
	AUTO(close) int listener_fd = netns_socket(netns, AF_INET, SOCK_STREAM, 0);
	AUTO(close)
	int fd = listener_fd < 0 ? listener_fd : handshake_hold(netns, listener_fd, SANDBOX_PROXY_PORT);

	return fd < 0 ? fd : 0;
}

int probe_raw_sockets(struct fault *fault)
{
	return network_try(step_hold, "hold a connection until its job is found", fault);
}

int probe_threads(struct fault *fault)
{
	return workers_probe(fault) ?: verdict_say(fault, VERDICT_PASSED, "started one");
}

int probe_ripgrep(struct fault *fault)
{
	AUTO(close) int fd = path_open_command("rg");

	if (fd < 0)
		return fault_say(fault, fd, "ripgrep (rg) is not in PATH");
	return verdict_say(fault, VERDICT_PASSED, "rg is in PATH");
}

/* Without its arguments or its socket, a program that has loaded refuses at once, with this status. */
static int program_try(const char *name, int refusal, struct fault *fault)
{
	AUTO(free) char *path = NULL;
	int status, r = path_find_program(name, &path);
	pid_t pid;

	if (r < 0)
		return fault_set(fault, r, "find the program %s", name);
	pid = fork();
	if (pid == 0) {
		execl(path, name, (char *)NULL);
		_exit(NOT_STARTED);
	}
	if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
		return fault_set(fault, -errno, "run \"%s\"", path);
	if (WIFEXITED(status) && WEXITSTATUS(status) == refusal)
		return 0;
	return fault_say(fault, -ENOEXEC, "\"%s\" does not start: run it to see why", path);
}

int probe_programs(struct fault *fault)
{
	if (program_try("workfsd", 2, fault) < 0 || program_try("workfs-git", 1, fault) < 0 ||
	    program_try("workfs-pack", 1, fault) < 0)
		return fault->code;
	return verdict_say(fault, VERDICT_PASSED, "workfsd, workfs-git and workfs-pack start");
}
