/* Which volume, config folder and runtime folder a command means. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/fault.h"

/* The paths are absolute and resolved. */
struct places {
	char volume[PATH_MAX], config[PATH_MAX], runtime[PATH_MAX];
	bool runtime_is_default;
	uid_t uid; /* the caller */
};

/* volume and config are the options' values, or NULL. With create, a missing volume is made. */
int places_find(struct places *places, const char *volume, const char *config, bool create,
		struct fault *fault);

/* An O_PATH descriptor of the runtime folder, if the caller may talk to a daemon there. May be -ENOENT. */
int places_open_runtime(const struct places *places, uid_t *ret_owner, struct fault *fault);

/* The same, making the folder if need be, if the caller may start a daemon there. */
int places_claim_runtime(const struct places *places, struct fault *fault);
