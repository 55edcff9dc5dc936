/* The work that is timed. A round is every step in order, each on both sides before the next. */
#pragma once

#include <time.h>

#include "tools/bench/bench.h"
#include "tools/bench/testbed.h"

#define STEP_COUNT 21
/* The steps from here on need tar and the like, and a run may have to leave them out. */
#define STEP_FIRST_WORKLOAD 15
#define STEP_SCRIPT "true"

/* One side's turn at a step. */
struct turn {
	const struct bench_options *options;
	const struct testbed *testbed;
	const char *script; /* the step's */
	enum side side;
	int dir_fd;
	struct fault *fault;
	int64_t start_ns; /* a step may move it past its own preparations */
	int64_t end_ns;   /* and may set this before it tidies up */
};

/* The functions give a negative errno, and may leave the fault unset. -EINTR: halted. */
struct step {
	const char *name, *group, *title;
	const char *cache; /* "warm", "cold", or NULL where it writes */
	int repeats;       /* above 1, a turn counts as the median of that many runs */
	int (*prepare)(struct turn *turn);
	int (*run)(struct turn *turn);
	int (*finish)(struct turn *turn);
	const char *script; /* what a workload runs, in the context's folder */
};

extern const struct step steps[STEP_COUNT];

static inline int step_count(const struct bench_options *options)
{
	return options->has_workloads ? STEP_COUNT : STEP_FIRST_WORKLOAD;
}

int step_time(const struct step *step, struct turn *turn, double *ret_seconds);
/* A local lock takes less than the microsecond that base/clock.h counts in. */
static inline int64_t step_clock_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* work-tree.c: a source tree, the same in every run. */
#define TREE_TOP "tree"

struct footprint {
	int64_t bytes, inodes;
};

struct footprint tree_footprint(int64_t files);
int tree_unpack(struct turn *turn);
int tree_stat(struct turn *turn);
int tree_read(struct turn *turn);
int tree_edit(struct turn *turn);
int tree_delete(struct turn *turn);
/* Asks the kernel to drop its files' pages. */
int tree_evict(struct turn *turn);
/* Writes it as a tar file. -EEXIST: there is one. */
int tree_archive(struct turn *turn, const char *name);

/* work-file.c: single files. */
#define NOISE_SIZE (128 << 10)
#define APPEND_SIZE 256

uint64_t noise_at(uint64_t index);
const char *noise_block(void);

/* Closes *fd, and returns r unless only the close fails: that is where NFS reports a failed write. */
int file_finish(int *fd, int r);

/* Returns how many bytes there were. */
int64_t file_read_through(int dir_fd, const char *path);

int large_write(struct turn *turn);
int large_evict(struct turn *turn);
int large_read(struct turn *turn);
int large_read_randomly(struct turn *turn);
int large_delete(struct turn *turn);
int small_append(struct turn *turn);
int small_flock(struct turn *turn);
int small_fcntl(struct turn *turn);
int small_fsync(struct turn *turn);
int small_delete(struct turn *turn);

/* work-job.c: the raw side starts bash. -ENOEXEC: a program is missing, or the job's time ran out. */
int script_time(struct turn *turn, const char *id, const char *script);
int start_warm(struct turn *turn);
int start_first(struct turn *turn);

/* workload.c: the tree again, worked on by ordinary programs in jobs. */
int workload_run(struct turn *turn);
int workload_prepare_archive(struct turn *turn);
int workload_prepare_cold(struct turn *turn);
int workload_prepare_warm(struct turn *turn);
int workload_check_unpacked(struct turn *turn);
int workload_check_removed(struct turn *turn);
