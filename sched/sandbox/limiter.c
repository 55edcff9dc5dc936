#include "sched/sandbox/limiter.h"

#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include "sched/sandbox/cgroup-file.h"
#include "sched/sandbox/cgroup-tree.h"

#define CPU_PERIOD_US 100000   /* the kernel's default */
#define CHARGE_SLACK (2 << 20) /* a charge that fails can leave the peak this far below the limit */
#define REMOVE_TRIES 20
#define REMOVE_PAUSE_US 1000

/* v1 has a hierarchy for each. v2 has only the first, with all three controllers. */
enum controller {
	MEMORY,
	PIDS,
	CPU,
	CONTROLLER_COUNT
};

struct limiter {
	enum limit_means means;
	struct cgroup_tree trees[CONTROLLER_COUNT];
	_Atomic unsigned long serial;
};

struct limit_group {
	struct limiter *limiter;
	struct job_limits limits;
	struct limit_entry entry;
	int group_fds[CONTROLLER_COUNT];
	char name[32];
};

static void limiter_close_trees(struct limiter *limiter)
{
	for (int i = 0; i < CONTROLLER_COUNT; i++)
		cgroup_tree_close(&limiter->trees[i]);
}

static bool trees_share_hierarchy(const struct cgroup_tree *one, const struct cgroup_tree *other)
{
	struct stat first, second;

	return fstat(one->fd, &first) == 0 && fstat(other->fd, &second) == 0 && first.st_dev == second.st_dev;
}

static int limiter_open_v1(struct limiter *limiter, struct fault *fault)
{
	struct cgroup_tree *trees = limiter->trees;

	if (cgroup_tree_open_v1(&trees[MEMORY], "memory", fault) < 0 ||
	    cgroup_tree_open_v1(&trees[PIDS], "pids", fault) < 0)
		return fault->code;
	/* A process is in one group of a hierarchy, so joining the second would take it out of the first. */
	if (trees_share_hierarchy(&trees[MEMORY], &trees[PIDS]))
		return fault_say(fault, -ENOTSUP, "the memory and pids controllers are mounted together");
	if (cgroup_tree_open_v1(&trees[CPU], "cpu", &(struct fault){ 0 }) >= 0 &&
	    (trees_share_hierarchy(&trees[CPU], &trees[MEMORY]) ||
	     trees_share_hierarchy(&trees[CPU], &trees[PIDS])))
		cgroup_tree_close(&trees[CPU]);
	return 0;
}

static int limiter_open_v2(struct limiter *limiter, bool is_ours, struct fault *fault)
{
	struct cgroup_tree *tree = &limiter->trees[MEMORY];
	struct sysinfo machine;

	if (cgroup_tree_open_v2(tree, is_ours, fault) < 0)
		return fault->code;
	if (!tree->is_probe && faccessat(tree->fd, "memory.swap.max", F_OK, 0) < 0 &&
	    sysinfo(&machine) == 0 && machine.totalswap > 0)
		return fault_say(fault, -ENOTSUP, "the machine has swap, which its cgroups do not count");
	return 0;
}

static enum limit_means limiter_choose(struct limiter *limiter, enum limit_means means, struct fault *fault)
{
	struct fault v2 = { 0 };

	if (means == LIMIT_AUTO || means == LIMIT_CGROUP2) {
		if (limiter_open_v2(limiter, means == LIMIT_CGROUP2, &v2) >= 0)
			return LIMIT_CGROUP2;
		limiter_close_trees(limiter);
		*fault = v2;
	}
	if (means == LIMIT_AUTO || means == LIMIT_CGROUP1) {
		if (limiter_open_v1(limiter, fault) >= 0)
			return LIMIT_CGROUP1;
		limiter_close_trees(limiter);
		if (v2.code)
			fault_wrap(fault, "%s; v1", v2.text);
	}
	return LIMIT_RLIMIT;
}

int limiter_new(enum limit_means means, bool is_probe, struct limiter **ret, struct fault *fault)
{
	AUTO(limiter_free) struct limiter *limiter = calloc(1, sizeof(*limiter));

	if (!limiter)
		return fault_set(fault, -ENOMEM, "set up limits");
	for (int i = 0; i < CONTROLLER_COUNT; i++)
		limiter->trees[i] = (struct cgroup_tree){ .own_fd = -1, .fd = -1, .is_probe = is_probe };
	limiter->means = limiter_choose(limiter, means, fault);
	if (means != LIMIT_AUTO && limiter->means != means) {
		fault_wrap(fault, "limit jobs with %s", limit_means_names[means]);
		return fault_remedy(fault, "start the daemon in a group of its own that it may write to, or "
					   "remove \"limits.means\" from workfs.json");
	}
	*ret = TAKE(limiter);
	return 0;
}

void limiter_free(struct limiter *limiter)
{
	if (limiter)
		limiter_close_trees(limiter);
	free(limiter);
}

enum limit_means limiter_means(const struct limiter *limiter)
{
	return limiter->means;
}

int limiter_check_for_gvisor(const struct limiter *limiter, struct fault *fault)
{
	if (limiter->means != LIMIT_RLIMIT)
		return 0;
	fault_say(fault, -ENOTSUP, "the isolation \"gvisor\" needs cgroups: rlimits don't bound its memory");
	return fault_remedy(fault,
			    "start the daemon in a group of its own that it may write to, with "
			    "\"limits.means\" other than \"rlimit\", or change \"isolation\" in workfs.json");
}

static int limit_group_cgroup_fd(const struct limit_group *group, enum controller controller)
{
	return group->group_fds[group->limiter->means == LIMIT_CGROUP2 ? MEMORY : controller];
}

static int limit_group_make_cgroup(struct limit_group *group, enum controller controller, struct fault *fault)
{
	const char *procs = group->limiter->means == LIMIT_CGROUP2 ? "cgroup.procs" : "tasks";
	int tree_fd = group->limiter->trees[controller].fd, fd;

	if (tree_fd < 0)
		return 0;
	if (mkdirat(tree_fd, group->name, 0755) < 0)
		return fault_set(fault, -errno, "create a cgroup");
	fd = openat(tree_fd, group->name, O_PATH | O_DIRECTORY | O_CLOEXEC);
	group->group_fds[controller] = fd;
	if (fd < 0 || (fd = openat(fd, procs, O_WRONLY | O_CLOEXEC)) < 0)
		return fault_set(fault, -errno, "open a cgroup");
	assert(group->entry.cgroup_count < LIMIT_CGROUPS_MAX);
	group->entry.cgroup_fds[group->entry.cgroup_count++] = fd;
	return 0;
}

/* For files that a kernel without swap, or without its accounting, lacks. */
static int write_if_there(int group_fd, const char *name, int64_t number, struct fault *fault)
{
	int r = cgroup_write_number(group_fd, name, number, fault);

	return r == -ENOENT ? 0 : r;
}

static int limit_group_limit_memory(const struct limit_group *group, struct fault *fault)
{
	int64_t bytes = group->limits.memory_bytes;
	int fd = limit_group_cgroup_fd(group, MEMORY);

	if (group->limiter->means == LIMIT_CGROUP2)
		return cgroup_write_number(fd, "memory.max", bytes, fault)
			       ?: write_if_there(fd, "memory.swap.max", 0, fault);
	/* A parent's "no OOM killer" is inherited, and would make the job hang at its limit. */
	if (cgroup_write_number(fd, "memory.limit_in_bytes", bytes, fault) < 0 ||
	    write_if_there(fd, "memory.memsw.limit_in_bytes", bytes, fault) < 0 ||
	    cgroup_write(fd, "memory.swappiness", "0", fault) < 0 ||
	    cgroup_write(fd, "memory.oom_control", "0", fault) < 0)
		return fault->code;
	return 0;
}

static int limit_group_limit_cpu(struct limit_group *group, struct fault *fault)
{
	const char *name = group->limiter->means == LIMIT_CGROUP2 ? "cpu.max" : "cpu.cfs_quota_us";
	int64_t quota_us = group->limits.millicpus * CPU_PERIOD_US / 1000;
	int fd = limit_group_cgroup_fd(group, CPU), r;

	if (quota_us == 0)
		return 0;
	r = fd < 0 ? -ENOENT : cgroup_write_number(fd, name, quota_us, fault);
	/* v1 refuses a quota above that of a parent, which then holds instead. */
	if (r != -ENOENT && r != -EINVAL)
		return r;
	group->limits.millicpus = 0;
	return 0;
}

static int limit_group_build(struct limit_group *group, struct fault *fault)
{
	struct job_limits *limits = &group->limits;

	group->entry.cpu_seconds = limits->cpu_seconds;
	if (limits->has_own_kernel && limiter_check_for_gvisor(group->limiter, fault) < 0)
		return fault->code;
	if (limits->means == LIMIT_RLIMIT) {
		group->entry.data_bytes = limits->memory_bytes;
		group->entry.processes = limits->processes;
		limits->millicpus = 0;
		return 0;
	}
	for (int i = 0; i < CONTROLLER_COUNT; i++)
		if (limit_group_make_cgroup(group, i, fault) < 0)
			return fault->code;
	if (limit_group_limit_memory(group, fault) < 0)
		return fault->code;
	if (limits->has_own_kernel)
		group->entry.processes = limits->processes;
	else if (cgroup_write_number(limit_group_cgroup_fd(group, PIDS), "pids.max", limits->processes,
				     fault) < 0)
		return fault->code;
	return limit_group_limit_cpu(group, fault);
}

int limit_group_new(struct limiter *limiter, const struct job_limits *wanted, struct limit_group **ret,
		    struct fault *fault)
{
	AUTO(limit_group_free) struct limit_group *group = malloc(sizeof(*group));

	assert(!limiter->trees[MEMORY].is_probe);
	if (!group)
		return fault_set(fault, -ENOMEM, "set the job's limits");
	*group = (struct limit_group){ .limiter = limiter, .limits = *wanted, .group_fds = { -1, -1, -1 } };
	group->limits.means = limiter->means;
	snprintf(group->name, sizeof(group->name), "job-%lu", ++limiter->serial);
	if (limit_group_build(group, fault) < 0)
		return fault_wrap(fault, "set the job's limits");
	*ret = TAKE(group);
	return 0;
}

/* A process that has been reaped can count for a moment longer. */
static void group_remove(int tree_fd, const char *name)
{
	for (int i = 0; i < REMOVE_TRIES && unlinkat(tree_fd, name, AT_REMOVEDIR) < 0 && errno == EBUSY; i++)
		usleep(REMOVE_PAUSE_US);
}

void limit_group_free(struct limit_group *group)
{
	if (!group)
		return;
	limit_entry_close(&group->entry, &(struct fault){ 0 });
	for (int i = 0; i < CONTROLLER_COUNT; i++) {
		fd_close(&group->group_fds[i]);
		if (group->limiter->trees[i].fd >= 0)
			group_remove(group->limiter->trees[i].fd, group->name);
	}
	free(group);
}

const struct job_limits *limit_group_limits(const struct limit_group *group)
{
	return &group->limits;
}

struct limit_entry *limit_group_entry(struct limit_group *group)
{
	return &group->entry;
}

/* The counters of kills and refusals also rise for a limit further up, or for the whole machine's. */
struct limit_usage limit_group_usage(const struct limit_group *group)
{
	int memory_fd = limit_group_cgroup_fd(group, MEMORY), pids_fd = limit_group_cgroup_fd(group, PIDS);
	const struct job_limits *limits = &group->limits;
	struct limit_usage usage = { .peak_memory_bytes = -1 };

	if (limits->means == LIMIT_RLIMIT)
		return usage;
	if (limits->means == LIMIT_CGROUP2) {
		usage.peak_memory_bytes = cgroup_read_number(memory_fd, "memory.peak", NULL);
		usage.reached_memory = cgroup_read_number(memory_fd, "memory.events", "oom_kill") > 0 &&
				       cgroup_read_number(memory_fd, "memory.events", "oom") > 0;
	} else {
		usage.peak_memory_bytes = cgroup_read_number(memory_fd, "memory.max_usage_in_bytes", NULL);
		usage.reached_memory = usage.peak_memory_bytes >= limits->memory_bytes - CHARGE_SLACK &&
				       cgroup_read_number(memory_fd, "memory.oom_control", "oom_kill") > 0;
	}
	if (!limits->has_own_kernel && cgroup_read_number(pids_fd, "pids.events", "max") > 0) {
		int64_t peak = cgroup_read_number(pids_fd, "pids.peak", NULL);

		usage.reached_processes = peak < 0 || peak >= limits->processes;
	}
	return usage;
}
