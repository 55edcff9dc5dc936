/* workfs doctor. This process touches no path itself, so it answers in time even if the storage hangs. */
#pragma once

#include <stdint.h>

#include "tools/doctor/checks.h"

struct doctor_options {
	struct check_paths paths;
	int64_t deadline_ms;
	bool json;
};

/* Prints the report. 1: jobs can run; 0: they can't, or it is not known. */
int doctor_examine(const struct doctor_options *options, struct fault *fault);
