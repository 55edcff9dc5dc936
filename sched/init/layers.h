/* Landlock and the seccomp filter, which process 1 puts on itself and the job inherits. */
#pragma once

#include "base/fault.h"

/* Call in the finished file tree. A layer that the kernel lacks is left out of *ret, unless it is required.
 */
int layers_apply(const char *volume_path, unsigned required, unsigned *ret, struct fault *fault);

/* Fails unless the layers in force are enough for a job whose old root is only covered. */
int layers_check_cover(unsigned applied, struct fault *fault);
