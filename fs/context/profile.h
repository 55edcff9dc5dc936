/* What a client has said about a context that it uses as a sandbox: a JSON object in the private state. */
#pragma once

#include "fs/context/context.h"

#define PROFILE_SIZE_MAX ((size_t)256 << 10)

/* An empty object if there is none. */
int profile_read(const struct volume *volume, const char *id, json_t **ret, struct fault *fault);

/* Replaces it atomically. -EINVAL unless text is a JSON object; -E2BIG. */
int profile_write(const struct context *context, const char *text, struct fault *fault);

/* An object with the profile of each context that has a readable one. */
int profile_list(const struct volume *volume, json_t **ret, struct fault *fault);
