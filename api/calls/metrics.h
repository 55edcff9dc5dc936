/* Metrics in Prometheus's text format, version 0.0.4. docs/reference/monitoring.md lists the series. */
#pragma once

#include <stdio.h>

#include "api/calls/call.h"

/* Answers {"text"}. A bound principal gets only its context's series. */
int metrics_read_call(const struct call *call, struct fault *fault);

/* Opens a family of series. */
void metrics_family(FILE *out, const char *name, const char *type, const char *help);

/* The workfs_* series of this node. On the loop's thread; it never blocks. */
void metrics_write_node(FILE *out, const struct scheduler *scheduler);
