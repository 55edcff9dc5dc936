/* A run's results: as JSON, for the table and the chart. docs/reference/monitoring.md has the keys. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "tools/bench/steps.h"

/* How each file starts, by which a later run knows that it may replace it. */
#define REPORT_FORMAT "workfs-bench-1"
#define REPORT_MARK "{\n  \"format\": \"workfs-bench-"
#define CHART_MARK "<svg class=\"workfs-bench\""

#define FIGURE_SIZE 32

struct timings {
	double seconds[STEP_COUNT][SIDE_COUNT][BENCH_ROUNDS_MAX];
};

/* NULL: no memory. */
json_t *report_build(const struct bench_options *options, const char *volume, bool is_exclusive,
		     const struct timings *timings);

/* Each writes the whole document. */
void report_write(FILE *out, const json_t *report);
void table_write(FILE *out, const json_t *report);
void chart_write(FILE *out, const json_t *report);

/* What the table and the chart share. Those that take text return it. */
double figure_at(const json_t *step, const char *series, const char *key);
const char *figure_seconds(double seconds, char text[FIGURE_SIZE]);
const char *figure_ratio(double ratio, char text[FIGURE_SIZE]);
void figure_write_setting(FILE *out, const json_t *report);
/* times is the sign that follows a ratio. */
void figure_write_means(FILE *out, const json_t *report, const char *times);

/* The heading that comes before this step, or NULL if it goes on a group. */
const char *figure_heading(const json_t *list, size_t index);
