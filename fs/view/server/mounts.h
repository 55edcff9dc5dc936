/* control.h's requests about the mounts in the host's tree, and noticing when one has gone. Thread-safe. */
#pragma once

#include "fs/view/common/view.h"
#include "fs/view/server/daemon-link.h"

/* "mount". jobs_view is NULL if it has not been opened. */
int host_mounts_add(struct view *base, struct view *jobs_view, struct request *request, struct fault *fault);

/* Any other request that names a mount. */
int host_mounts_answer(const char *op, struct request *request, struct fault *fault);

/* Those that are ending count too. */
size_t host_mounts_count(void);
