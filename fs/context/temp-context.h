/*
 * Contexts that last only as long as a process: those of workfs bench.
 *
 * The process locks a file with a random name in .workfs/claims, and owns every context whose id starts with
 * that name and a dash. Once nobody holds the lock, any node may delete them.
 */
#pragma once

#include <stdint.h>

#include "fs/volume/volume.h"

struct temp_context {
	int fd; /* the lock; negative while none is held */
	char name[32];
};

int temp_context_take(struct volume *volume, struct temp_context *temp, struct fault *fault);

/* Deletes its contexts, waiting for those in use, and then the locked file. A failure leaves them to
 * temp_context_sweep.
 */
int temp_context_release(struct volume *volume, struct temp_context *temp, int64_t patience_ms,
			 struct fault *fault);

/* Releases those whose lock is free. One with a context that is still in use waits for the next sweep. */
int temp_context_sweep(struct volume *volume, struct fault *fault);
