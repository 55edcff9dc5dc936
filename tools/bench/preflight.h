/* What would stop a run midway, found before it starts. */
#pragma once

#include "sched/config/config.h"
#include "tools/bench/bench.h"
#include "tools/bench/testbed.h"

int preflight_quota(const struct bench_options *options, const struct config *config, struct fault *fault);
int preflight_volume(const struct bench_options *options, const char *volume, struct fault *fault);

/* Asks the testbed's daemon. */
int preflight_policy(const struct testbed *testbed, const char *script, struct fault *fault);

/* All three again, for what the workloads add. */
int preflight_workloads(const struct bench_options *options, const struct config *config,
			const struct testbed *testbed, struct fault *fault);
