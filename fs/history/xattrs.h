/* A file's "user." extended attributes as one value: for each, its name, a NUL, a 32-bit size and its bytes.
 */
#pragma once

#include "base/buffer.h"

/* Both take a descriptor that may be O_PATH, and need /proc. A volume without such attributes has none. */
int xattrs_pack(int fd, struct buffer *ret);

/* Gives the file these and no others. -EBADMSG if they are malformed. */
int xattrs_unpack(int fd, const char *data, size_t size);

/* Moves *at past one, and points to its parts. 0 at the end. */
int xattrs_next(const char *data, size_t size, size_t *at, const char **ret_name, const char **ret_value,
		size_t *ret_size);
