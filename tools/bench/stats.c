#include "tools/bench/stats.h"

#include <math.h>
#include <string.h>

#include "tools/bench/bench.h"

static int compare(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

struct spread stats_spread(const double *values, size_t count)
{
	double sorted[BENCH_ROUNDS_MAX];

	memcpy(sorted, values, count * sizeof(*values));
	qsort(sorted, count, sizeof(*sorted), compare);
	return (struct spread){ (sorted[(count - 1) / 2] + sorted[count / 2]) / 2, sorted[0],
				sorted[count - 1] };
}

double stats_geomean(const double *values, size_t count)
{
	double sum = 0;

	for (size_t i = 0; i < count; i++)
		sum += log(values[i]);
	return exp(sum / (double)count);
}

struct spread stats_ratio(const double *over, const double *under, size_t count)
{
	double ratios[BENCH_ROUNDS_MAX];

	for (size_t i = 0; i < count; i++)
		ratios[i] = over[i] / under[i];
	return stats_spread(ratios, count);
}
