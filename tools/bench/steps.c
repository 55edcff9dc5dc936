#include "tools/bench/steps.h"

#include "tools/bench/halt.h"
#include "tools/bench/stats.h"

#define UNPACK "tar -C data --no-same-owner --no-same-permissions -xf data/tree.tar"
#define WALK "find data/tree -size +1000"
#define READ "grep -r needle data/tree || case $? in 1) ;; *) exit ;; esac"
#define REMOVE "rm -r data/tree"

const struct step steps[STEP_COUNT] = {
	{ "unpack", "files", "Unpack a tree", NULL, 1, NULL, tree_unpack, NULL, NULL },
	{ "stat-walk", "files", "Stat every file", "warm", 1, tree_stat, tree_stat, NULL, NULL },
	{ "read-all", "files", "Read every file", "warm", 1, tree_read, tree_read, NULL, NULL },
	{ "edit", "files", "Edit and rename", NULL, 1, NULL, tree_edit, NULL, NULL },
	{ "remove", "files", "Remove the tree", NULL, 1, NULL, tree_delete, NULL, NULL },
	{ "seq-write", "files", "Large write, with fsync", NULL, 1, NULL, large_write, NULL, NULL },
	{ "seq-read-cold", "files", "Large read", "cold", 1, large_evict, large_read, NULL, NULL },
	{ "seq-read", "files", "Large read", "warm", 1, large_read, large_read, NULL, NULL },
	{ "rand-read", "files", "Random reads", "warm", 1, NULL, large_read_randomly, large_delete, NULL },
	{ "append", "files", "Small appends", NULL, 1, NULL, small_append, NULL, NULL },
	{ "flock", "latency", "flock and unlock", NULL, 21, NULL, small_flock, NULL, NULL },
	{ "fcntl-lock", "latency", "fcntl lock and unlock", NULL, 21, NULL, small_fcntl, NULL, NULL },
	{ "fsync", "latency", "Write 4 KiB and fsync", NULL, 21, NULL, small_fsync, small_delete, NULL },
	{ "job-warm", "jobs", "Next job of a context", "warm", 9, start_warm, start_warm, NULL, NULL },
	{ "job-first", "jobs", "First job of a context", "cold", 3, NULL, start_first, NULL, NULL },
	{ "job-unpack", "workloads", "Unpack with tar", NULL, 1, workload_prepare_archive, workload_run,
	  workload_check_unpacked, UNPACK },
	{ "job-walk-cold", "workloads", "Walk with find", "cold", 1, workload_prepare_cold, workload_run,
	  NULL, WALK },
	{ "job-read-cold", "workloads", "Read with grep", "cold", 1, workload_prepare_cold, workload_run,
	  NULL, READ },
	{ "job-walk", "workloads", "Walk with find", "warm", 1, workload_prepare_warm, workload_run, NULL,
	  WALK },
	{ "job-read", "workloads", "Read with grep", "warm", 1, workload_prepare_warm, workload_run, NULL,
	  READ },
	{ "job-remove", "workloads", "Remove with rm", NULL, 1, NULL, workload_run, workload_check_removed,
	  REMOVE },
};

static int step_time_once(const struct step *step, struct turn *turn, double *ret_seconds)
{
	int64_t spent_ns;
	int r;

	turn->end_ns = 0;
	turn->start_ns = step_clock_ns();
	r = step->run(turn);
	spent_ns = (turn->end_ns ? turn->end_ns : step_clock_ns()) - turn->start_ns;
	*ret_seconds = (double)(spent_ns > 0 ? spent_ns : 1) / 1e9;
	return halt_signal() ? -EINTR : r;
}

int step_time(const struct step *step, struct turn *turn, double *ret_seconds)
{
	const char *where = turn->side == SIDE_RAW ? "without workfs" : "through workfs";
	double seconds[BENCH_ROUNDS_MAX];
	int r;

	turn->fault->code = 0;
	turn->script = step->script;
	r = step->prepare ? step->prepare(turn) : 0;
	for (int i = 0; r >= 0 && i < step->repeats; i++)
		r = step_time_once(step, turn, &seconds[i]);
	if (r >= 0 && step->finish)
		r = step->finish(turn);
	if (r < 0 && turn->fault->code)
		return fault_wrap(turn->fault, "run the step %s %s", step->name, where);
	if (r < 0)
		return fault_set(turn->fault, r, "run the step %s %s", step->name, where);
	*ret_seconds = stats_spread(seconds, step->repeats).median;
	return 0;
}
