/* What we add to jansson: values for bytes that may not be UTF-8, and faults. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/buffer.h"
#include "base/fault.h"

static inline void auto_json_decref(json_t **value)
{
	json_decref(*value);
}

/* A string for people: each byte that is not part of valid UTF-8 becomes U+FFFD. */
json_t *jsonx_text(const char *data, size_t size);

/* The same for a C string. NULL gives null. */
json_t *jsonx_string(const char *text);

bool jsonx_is_utf8(const char *data, size_t size);

/* A C string, exactly: a JSON string if it is UTF-8, and otherwise {"hex": "..."}. */
json_t *jsonx_bytes(const char *text);

/* The inverse. *ret is malloc'd. -EINVAL: value has neither form, or holds a NUL. */
int jsonx_bytes_get(const json_t *value, char **ret);

/* Appends each of an array of one or more such strings, with its NUL. */
int jsonx_words_get(const json_t *array, struct buffer *words);

/* {"errno": 2, "message": "...", "remedy": "..."}, and back. jsonx_fault_get returns the fault's code. */
json_t *jsonx_fault(const struct fault *fault);
int jsonx_fault_get(const json_t *value, struct fault *fault);
