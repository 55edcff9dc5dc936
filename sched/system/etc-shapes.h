/*
 * Knows the files of /etc that installed software can't do without, although no package's checksum vouches
 * for them: they are generated, or often edited, or the machine has no dpkg. Each has a shape, which says
 * what in it is harmless. Jobs get those parts alone, so a comment or a setting that is not known here never
 * reaches them. Paths are relative to /etc.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/buffer.h"

struct etc_shape;

/* NULL if the file has none. */
const struct etc_shape *etc_shape_find(const char *path);

/* Whether a file with a shape could lie beneath the folder. */
bool etc_shapes_reach(const char *folder);

/* Appends the harmless parts of data, which has a NUL after it. There may be none. 0 or -ENOMEM. */
int etc_shape_extract(const struct etc_shape *shape, const char *data, size_t size, struct buffer *parts);
