#include "sched/sandbox/limiter.h"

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

struct enclosure {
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
	if (!tree->is_trial && faccessat(tree->fd, "memory.swap.max", F_OK, 0) < 0 &&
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

int limiter_new(enum limit_means means, bool is_trial, struct limiter **ret, struct fault *fault)
{
	AUTO(limiter_free) struct limiter *limiter = calloc(1, sizeof(*limiter));

	if (!limiter)
		return fault_set(fault, -ENOMEM, "set up limits");
	for (int i = 0; i < CONTROLLER_COUNT; i++)
		limiter->trees[i] = (struct cgroup_tree){ .own_fd = -1, .fd = -1, .is_trial = is_trial };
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

static int enclosure_group(const struct enclosure *enclosure, enum controller controller)
{
	return enclosure->group_fds[enclosure->limiter->means == LIMIT_CGROUP2 ? MEMORY : controller];
}

static int enclosure_make_group(struct enclosure *enclosure, enum controller controller, struct fault *fault)
{
	const char *door = enclosure->limiter->means == LIMIT_CGROUP2 ? "cgroup.procs" : "tasks";
	int tree_fd = enclosure->limiter->trees[controller].fd, fd;

	if (tree_fd < 0)
		return 0;
	if (mkdirat(tree_fd, enclosure->name, 0755) < 0)
		return fault_set(fault, -errno, "create a cgroup");
	fd = openat(tree_fd, enclosure->name, O_PATH | O_DIRECTORY | O_CLOEXEC);
	enclosure->group_fds[controller] = fd;
	if (fd < 0 || (fd = openat(fd, door, O_WRONLY | O_CLOEXEC)) < 0)
		return fault_set(fault, -errno, "open a cgroup");
	enclosure->entry.doors[enclosure->entry.door_count++] = fd;
	return 0;
}

/* For files that a kernel without swap, or without its accounting, lacks. */
static int write_if_there(int group_fd, const char *name, int64_t number, struct fault *fault)
{
	int r = cgroup_write_number(group_fd, name, number, fault);

	return r == -ENOENT ? 0 : r;
}

static int enclosure_limit_memory(const struct enclosure *enclosure, struct fault *fault)
{
	int64_t bytes = enclosure->limits.memory_bytes;
	int fd = enclosure_group(enclosure, MEMORY);

	if (enclosure->limiter->means == LIMIT_CGROUP2)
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

static int enclosure_limit_cpu(struct enclosure *enclosure, struct fault *fault)
{
	const char *name = enclosure->limiter->means == LIMIT_CGROUP2 ? "cpu.max" : "cpu.cfs_quota_us";
	int64_t quota_us = enclosure->limits.millicpus * CPU_PERIOD_US / 1000;
	int fd = enclosure_group(enclosure, CPU), r;

	if (quota_us == 0)
		return 0;
	r = fd < 0 ? -ENOENT : cgroup_write_number(fd, name, quota_us, fault);
	/* v1 refuses a quota above that of a parent, which then holds instead. */
	if (r != -ENOENT && r != -EINVAL)
		return r;
	enclosure->limits.millicpus = 0;
	return 0;
}

static int enclosure_build(struct enclosure *enclosure, struct fault *fault)
{
	struct job_limits *limits = &enclosure->limits;

	enclosure->entry.cpu_seconds = limits->cpu_seconds;
	if (limits->has_own_kernel && limiter_check_for_gvisor(enclosure->limiter, fault) < 0)
		return fault->code;
	if (limits->means == LIMIT_RLIMIT) {
		enclosure->entry.data_bytes = limits->memory_bytes;
		enclosure->entry.processes = limits->processes;
		limits->millicpus = 0;
		return 0;
	}
	for (int i = 0; i < CONTROLLER_COUNT; i++)
		if (enclosure_make_group(enclosure, i, fault) < 0)
			return fault->code;
	if (enclosure_limit_memory(enclosure, fault) < 0)
		return fault->code;
	if (limits->has_own_kernel)
		enclosure->entry.processes = limits->processes;
	else if (cgroup_write_number(enclosure_group(enclosure, PIDS), "pids.max", limits->processes, fault) <
		 0)
		return fault->code;
	return enclosure_limit_cpu(enclosure, fault);
}

int enclosure_new(struct limiter *limiter, const struct job_limits *wanted, struct enclosure **ret,
		  struct fault *fault)
{
	AUTO(enclosure_free) struct enclosure *enclosure = malloc(sizeof(*enclosure));

	if (!enclosure)
		return fault_set(fault, -ENOMEM, "set the job's limits");
	*enclosure = (struct enclosure){ .limiter = limiter, .limits = *wanted, .group_fds = { -1, -1, -1 } };
	enclosure->limits.means = limiter->means;
	snprintf(enclosure->name, sizeof(enclosure->name), "job-%lu", ++limiter->serial);
	if (enclosure_build(enclosure, fault) < 0)
		return fault_wrap(fault, "set the job's limits");
	*ret = TAKE(enclosure);
	return 0;
}

/* A process that has been reaped can count for a moment longer. */
static void group_remove(int tree_fd, const char *name)
{
	for (int i = 0; i < REMOVE_TRIES && unlinkat(tree_fd, name, AT_REMOVEDIR) < 0 && errno == EBUSY; i++)
		usleep(REMOVE_PAUSE_US);
}

void enclosure_free(struct enclosure *enclosure)
{
	if (!enclosure)
		return;
	limit_entry_close(&enclosure->entry, &(struct fault){ 0 });
	for (int i = 0; i < CONTROLLER_COUNT; i++) {
		fd_close(&enclosure->group_fds[i]);
		if (enclosure->limiter->trees[i].fd >= 0)
			group_remove(enclosure->limiter->trees[i].fd, enclosure->name);
	}
	free(enclosure);
}

const struct job_limits *enclosure_limits(const struct enclosure *enclosure)
{
	return &enclosure->limits;
}

int enclosure_send(struct enclosure *enclosure, int channel_fd, struct fault *fault)
{
	int r = limit_entry_send(channel_fd, &enclosure->entry);

	limit_entry_close(&enclosure->entry, fault);
	return r < 0 ? fault_set(fault, r, "send the limits to process 1") : 0;
}

/* The counters of kills and refusals also rise for a limit further up, or for the whole machine's. */
struct limit_usage enclosure_usage(const struct enclosure *enclosure)
{
	int memory_fd = enclosure_group(enclosure, MEMORY), pids_fd = enclosure_group(enclosure, PIDS);
	const struct job_limits *limits = &enclosure->limits;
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
