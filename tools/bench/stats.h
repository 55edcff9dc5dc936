/* What is said about a series of measurements. */
#pragma once

#include <stddef.h>

struct spread {
	double median, min, max;
};

/* Each takes from 1 to BENCH_ROUNDS_MAX positive values. */
struct spread stats_spread(const double *values, size_t count);
double stats_geomean(const double *values, size_t count);

/* Of over[i] / under[i]: pairs that were measured together, so that a drifting machine cancels out. */
struct spread stats_ratio(const double *over, const double *under, size_t count);
