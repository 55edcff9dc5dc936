/* The operations that follow a job or page through a list. */
#pragma once

#include "api/calls/call.h"

int job_read_call(const struct call *call, struct fault *fault);
int job_find_call(const struct call *call, struct fault *fault);
int job_list_call(const struct call *call, struct fault *fault);
int context_list_call(const struct call *call, struct fault *fault);
