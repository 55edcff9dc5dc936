/* Sizes as people type them. */
#pragma once

#include <stdint.h>

#define SIZE_MAX_BYTES (INT64_C(1) << 60)
#define SIZE_FORM "a size such as 500M, 1.5GiB or 10GB, or 0 for no limit"

/*
 * A number, an optional space, and a unit in any letter case. K, M, G, T and P are powers of 1024, also
 * with "i" or "iB" after them, as in du and Kubernetes; with "B" alone they are powers of 1000. A fraction
 * has up to three places, needs a unit, and is rounded down. Returns the bytes, or -EINVAL.
 */
int64_t size_parse(const char *text);
