/* Reads what file.stat gives, for adapters whose clients know only text. */
#pragma once

#include <sys/stat.h>

#include "api/common/text.h"
#include "base/jsonx.h"

static inline int file_mode(const json_t *status)
{
	return (int)(number_at(status, "mode") & ALLPERMS);
}

/* A path or name as a new string, in which bytes that are not UTF-8 are replaced. */
static inline json_t *file_text(const json_t *status, const char *key)
{
	AUTO(free) char *bytes = NULL;

	return jsonx_bytes_get(json_object_get(status, key), &bytes) < 0 ? NULL : jsonx_string(bytes);
}
