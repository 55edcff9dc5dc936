/* Reads a point in time as other tools write it. */
#pragma once

#include <stdint.h>

/*
 * YYYY-MM-DD, "T" or a space, HH:MM[:SS[.fraction]], and "Z", "UTC", "GMT" or an offset, in either letter
 * case. Returns microseconds since 1970, or -EINVAL. A time without a zone is refused, and so is one that is
 * not after 1970, which is how programs spell "never set".
 */
int64_t timestamp_parse(const char *text);
