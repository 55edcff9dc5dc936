/* workfs bench: the same work on the volume itself and through a view, in turns. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/fault.h"

#define BENCH_ROUNDS_MAX 100

struct bench_options {
	const char *program;         /* workfs, whose start is part of a job's */
	const char *volume, *config; /* as typed, or NULL */
	const char *report, *chart;  /* where they go */
	int64_t rounds, files, size_bytes;
	bool json;
	bool has_workloads; /* those steps are run */
};

/*
 * Reads what the command line passes on, prints the results or the failure, and returns the exit status.
 * request is JSON: the options' parameters, "program", and "volume", "config" and "json" if they were given.
 */
int bench_main(const char *request);
