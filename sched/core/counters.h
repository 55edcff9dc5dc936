/* What this process has done since it started, for metrics. No count ever falls. Thread-safe, unless noted.
 */
#pragma once

#include "base/list.h"
#include "fs/view/common/meter.h"
#include "sched/receipts/receipt.h"

#define HISTOGRAM_BOUNDS 14
#define COUNTED_STATUSES 600

struct histogram {
	_Atomic uint64_t buckets[HISTOGRAM_BOUNDS + 1]; /* not cumulative; the last has no bound */
	_Atomic uint64_t sum_us;
};

struct counters {
	_Atomic uint64_t jobs[JOB_UNCERTAIN + 1]; /* that have entered each state */
	struct histogram queue_time, run_time;
	_Atomic uint64_t leases_taken, leases_released, leases_lost;
	_Atomic uint64_t worktrees_over_quota;
	_Atomic uint64_t claim_checks, claim_growths;
	_Atomic uint64_t http_replies[COUNTED_STATUSES];
	_Atomic uint64_t views[METER_COUNT]; /* as of counters_collect_views; its levels do fall */
};

extern struct counters counters;
extern const int64_t histogram_bounds_ms[HISTOGRAM_BOUNDS];

/* The receipt has just been stored with a new state. */
void counters_note_state(const struct receipt *receipt);

void counters_note_http(int status);

/* The daemon's end of one view's meter. These are for the loop's thread alone. A zeroed one is closed. */
struct view_meter {
	struct list link; /* all private */
	struct meter *shared;
	uint64_t collected[METER_COUNT];
	bool is_over;
};

/* Returns a descriptor, higher than METER_FD, to give the server; or a negative errno. */
int view_meter_open(struct view_meter *meter);

/* 0 if it is closed. */
uint64_t view_meter_read(const struct view_meter *meter, unsigned what);

/* Its server has ended, or soon will, so its levels count no longer. */
void view_meter_end(struct view_meter *meter);

/* Collects it for the last time. */
void view_meter_close(struct view_meter *meter);

/* Brings counters.views up to date, and returns the number of open meters. */
size_t counters_collect_views(void);

/* Rises while any view sends from its stage. */
uint64_t counters_sending_progress(void);
