/*
 * Runs during the build, and prints the filters of filter.h as C. So no program of ours links libseccomp,
 * and none compiles a filter when it starts.
 *
 * A filter allows what is not listed here. A call of another architecture, whose numbers differ, kills the
 * process. Installing takes time in proportion to a filter's length.
 */
#include <linux/filter.h>
#include <linux/ioprio.h>
#include <sched.h>
#include <seccomp.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/cleanup.h"

enum {
	JOB = 1,
	VIEW = 2,
	GIT = 4,
	GIT_NETWORK = 8,
	SEARCH = 16,
	GIT_SOURCE = 32,
	HELPERS = VIEW | GIT | GIT_NETWORK | SEARCH | GIT_SOURCE,
	ALL = JOB | HELPERS,
};

struct rule {
	unsigned filters;
	int call, error;
	unsigned argument;
	uint32_t mask, value; /* with a mask, it holds only if (argument & mask) == value */
};

/* Newer than libseccomp 2.5. From 424 on, architectures number their calls alike. */
#define CALL_OPEN_TREE_ATTR (SCMP_SYS(open_tree) + 39)

#define CALL(name) .call = SCMP_SYS(name), .error = EPERM
/* Programs take ENOSYS as the sign to use an older way. */
#define ABSENT(name) .call = SCMP_SYS(name), .error = ENOSYS
/* The kernel reads these arguments as 32 bits, so the upper half must not count. */
#define IF_EQUAL(index, number) .argument = (index), .mask = UINT32_MAX, .value = (number)
#define IF_FLAG(index, flag) .argument = (index), .mask = (flag), .value = (flag)

#ifdef __s390__
#define CLONE_FLAGS 1
#else
#define CLONE_FLAGS 0
#endif

static const struct rule rules[] = {
	/* Mounts. */
	{ ALL, CALL(mount) },
	{ ALL, CALL(umount2) },
	{ ALL, CALL(pivot_root) },
	{ ALL, CALL(chroot) },
	{ ALL, CALL(open_tree) },
	{ ALL, .call = CALL_OPEN_TREE_ATTR, .error = EPERM },
	{ ALL, CALL(move_mount) },
	{ ALL, CALL(fsopen) },
	{ ALL, CALL(fsconfig) },
	{ ALL, CALL(fsmount) },
	{ ALL, CALL(fspick) },
	{ ALL, CALL(mount_setattr) },

	/* Namespaces. A job has no capability, so it could make the others only in a new user namespace. */
	{ JOB, CALL(unshare), IF_FLAG(0, CLONE_NEWUSER) },
	{ HELPERS, CALL(unshare) },
	{ ALL, CALL(clone), IF_FLAG(CLONE_FLAGS, CLONE_NEWUSER) },
	{ HELPERS, CALL(clone), IF_FLAG(CLONE_FLAGS, CLONE_NEWNS) },
	{ HELPERS, CALL(clone), IF_FLAG(CLONE_FLAGS, CLONE_NEWNET) },
	{ HELPERS, CALL(clone), IF_FLAG(CLONE_FLAGS, CLONE_NEWPID) },
	{ HELPERS, CALL(clone), IF_FLAG(CLONE_FLAGS, CLONE_NEWIPC) },
	{ HELPERS, CALL(clone), IF_FLAG(CLONE_FLAGS, CLONE_NEWUTS) },
	{ HELPERS, CALL(clone), IF_FLAG(CLONE_FLAGS, CLONE_NEWCGROUP) },
	{ ALL, ABSENT(clone3) }, /* its flags are in memory, where a filter can't look */
	{ ALL, CALL(setns) },

	/* The kernel's code, and its large or shared interfaces. */
	{ ALL, CALL(init_module) },
	{ ALL, CALL(finit_module) },
	{ ALL, CALL(delete_module) },
	{ ALL, CALL(kexec_load) },
	{ ALL, CALL(kexec_file_load) },
	{ ALL, CALL(bpf) },
	{ ALL, CALL(perf_event_open) },
	{ ALL, CALL(userfaultfd) },
	{ ALL, CALL(syslog) },
	{ ALL, CALL(add_key) },
	{ ALL, CALL(request_key) },
	{ ALL, CALL(keyctl) },
	{ ALL, ABSENT(io_uring_setup) },
	{ ALL, ABSENT(io_uring_enter) },
	{ ALL, ABSENT(io_uring_register) },
	{ ALL, CALL(open_by_handle_at) },

	/* Typing into a terminal. */
	{ ALL, CALL(ioctl), IF_EQUAL(1, TIOCSTI) },
	{ ALL, CALL(ioctl), IF_EQUAL(1, TIOCLINUX) },

	/* Starving process 1, which has the job's user. 1 is also its process group. */
	{ JOB, CALL(prlimit64), IF_EQUAL(0, 1) },
	{ JOB, CALL(sched_setaffinity), IF_EQUAL(0, 1) },
	{ JOB, CALL(sched_setscheduler), IF_EQUAL(0, 1) },
	{ JOB, CALL(sched_setparam), IF_EQUAL(0, 1) },
	{ JOB, CALL(sched_setattr), IF_EQUAL(0, 1) },
	{ JOB, CALL(setpriority), IF_EQUAL(1, 1) },
	{ JOB, CALL(setpriority), IF_EQUAL(0, PRIO_USER) },
	{ JOB, CALL(ioprio_set), IF_EQUAL(1, 1) },
	{ JOB, CALL(ioprio_set), IF_EQUAL(0, IOPRIO_WHO_USER) },

	/* What a helper never does. Under a root daemon it would be allowed to. */
	{ HELPERS & ~(SEARCH | GIT_SOURCE), CALL(execve) },
	{ HELPERS & ~(SEARCH | GIT_SOURCE), CALL(execveat) },
	{ HELPERS, CALL(process_vm_readv) },
	{ HELPERS, CALL(process_vm_writev) },
	{ HELPERS, CALL(pidfd_getfd) },
#ifndef FOR_SANITIZER /* LeakSanitizer traces its own process */
	{ HELPERS, CALL(ptrace) },
#endif
	{ HELPERS, CALL(reboot) },
	{ HELPERS, CALL(swapon) },
	{ HELPERS, CALL(swapoff) },
	{ HELPERS, CALL(acct) },
	{ HELPERS, CALL(iopl) },
	{ HELPERS, CALL(ioperm) },
	{ HELPERS & ~(GIT_NETWORK | GIT_SOURCE), CALL(socket) },
};

static int add_rule(scmp_filter_ctx context, const struct rule *rule)
{
	struct scmp_arg_cmp test = { rule->argument, SCMP_CMP_MASKED_EQ, rule->mask, rule->value };

	return seccomp_rule_add_array(context, SCMP_ACT_ERRNO(rule->error), rule->call, !!rule->mask, &test);
}

static int compile(unsigned filter, int fd)
{
	scmp_filter_ctx context = seccomp_init(SCMP_ACT_ALLOW);
	int result;

	if (!context)
		return -ENOMEM;
	result = seccomp_attr_set(context, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
	/* A binary tree. The kernel runs the filter once for every call's number as it installs it. */
	result = result ?: seccomp_attr_set(context, SCMP_FLTATR_CTL_OPTIMIZE, 2);
	for (size_t i = 0; i < COUNT_OF(rules) && !result; i++)
		if (rules[i].filters & filter)
			result = add_rule(context, &rules[i]);
	result = result ?: seccomp_export_bpf(context, fd);
	seccomp_release(context);
	return result;
}

static int print_filter(const char *name, unsigned filter)
{
	AUTO(close) int fd = errno_result(memfd_create(name, MFD_CLOEXEC));
	int result = fd < 0 ? fd : compile(filter, fd);
	struct sock_filter step;
	size_t count = 0;

	if (result < 0) {
		errno = -result;
		perror(name);
		return result;
	}
	printf("\nstatic const struct sock_filter %s_steps[] = {\n", name);
	for (; pread(fd, &step, sizeof(step), (off_t)(count * sizeof(step))) == sizeof(step); count++)
		printf("\t{ %#x, %u, %u, %#x },\n", step.code, step.jt, step.jf, step.k);
	printf("};\nconst struct sock_fprog %s = { %zu, (struct sock_filter *)%s_steps };\n", name, count,
	       name);
	return 0;
}

int main(void)
{
	/* What the kernel of the machine that builds can do is beside the point. */
	if (seccomp_api_set(3) < 0)
		return 1;
	puts("#include \"base/filter.h\"");
	return print_filter("filter_job", JOB) || print_filter("filter_view", VIEW) ||
	       print_filter("filter_git", GIT) || print_filter("filter_git_network", GIT_NETWORK) ||
	       print_filter("filter_git_source", GIT_SOURCE) || print_filter("filter_search", SEARCH) ||
	       fflush(stdout);
}
