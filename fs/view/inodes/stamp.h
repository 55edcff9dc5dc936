/* Tells whether a file on network storage has changed, without reading it. */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#include "fs/volume/volume.h"

/*
 * A time that the storage's clock has reached, whatever the inode's says. It is asked once a minute, by
 * touching a folder; where that is refused, this is the inode's time. Thread-safe, for one volume in a
 * process.
 */
struct timespec stamp_now(const struct volume *volume);

/*
 * A digest of the times and size, which any later change alters. 0 if that is not certain: the last change is
 * so recent that the next could get the same change time.
 */
uint64_t stamp_of(const struct stat *st, struct timespec now);

/* The same for a file that has just been opened, which refreshed its attributes. */
uint64_t stamp_read(const struct volume *volume, int fd);
