/* The file operations. */
#pragma once

#include "api/calls/call.h"
#include "sched/files/files.h"

/* The variant is an enum file_verb. */
int file_call(const struct call *call, struct fault *fault);
