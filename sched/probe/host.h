/* Tries what the kernel must offer. Each returns a verdict, and may fork: call it with one thread. */
#pragma once

#include "base/verdict.h"

int probe_user_namespaces(struct fault *fault);
int probe_fresh_proc(struct fault *fault);
int probe_io_uring(struct fault *fault);
int probe_landlock(struct fault *fault);
int probe_cgroups(struct fault *fault);
