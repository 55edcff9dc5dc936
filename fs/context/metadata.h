/* .context.json. Private to fs/context. */
#pragma once

#include <sys/stat.h>

#include "base/jsonfile.h"
#include "fs/context/context.h"

/* How far last_accessed_at may lag behind. */
#define METADATA_STALE_US (60 * 1000000LL)

/* Reads the file in dir_fd, the folder of id. -ENOENT: there is none. ret_status may be NULL. */
int metadata_read(const struct volume *volume, const char *id, int dir_fd, struct jsonfile **ret,
		  struct stat *ret_status, struct fault *fault);

/* Writes a first file into dir_fd unless that has one, of any kind. The caller holds the edit lock. */
int metadata_seed(const struct context *context, int dir_fd, const struct context_defaults *defaults,
		  struct fault *fault);

/* Moves last_accessed_at forward if it is stale. Returns the microseconds until it will be. */
int64_t metadata_touch(struct context *context, const struct context_defaults *defaults, struct fault *fault);
