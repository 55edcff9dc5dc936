/* Tells whether a file on network storage has changed, without reading it. */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

/*
 * A digest of the times and size, which any later change alters. 0 if that is not certain: the last change is
 * so recent that the next could get the same change time.
 */
uint64_t stamp_of(const struct stat *st, struct timespec now);

/* The same for a file that has just been opened, which refreshed its attributes. */
uint64_t stamp_read(int fd);
