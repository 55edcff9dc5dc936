/* Finds the runtime for the isolation modes "container" and "gvisor". */
#pragma once

#include "base/fault.h"
#include "sched/config/isolation.h"

/* The real path of the program that the settings ask for. */
int oci_runtime_find(const struct isolation_config *config, char **ret, struct fault *fault);
