/* Writing a report over nothing but an earlier one, which is a regular file that starts with mark. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "base/fault.h"

#define SAVE_NOWHERE "/dev/null"

struct target {
	const char *path, *option, *mark;
	void (*write)(FILE *out, const json_t *report);
};

/* Whether both could be written now, each to a file of its own. Changes nothing. */
int save_check(const struct target targets[2], struct fault *fault);

int save_write(const struct target *target, const json_t *report, struct fault *fault);
