/* What would stop a run midway, found before it starts. */
#pragma once

#include "api/bench/bench.h"
#include "api/bench/stage.h"
#include "sched/policy/config.h"

int room_check_quota(const struct bench_options *options, const struct config *config, struct fault *fault);
int room_check_volume(const struct bench_options *options, const char *volume, struct fault *fault);

/* Asks the stage's daemon. */
int room_check_policy(const struct stage *stage, struct fault *fault);
