#include "fs/history/xattrs.h"

#include <linux/limits.h>
#include <string.h>
#include <sys/xattr.h>

#include "fs/history/journal.h"

#define PREFIX "user."
#define PATH_OF(fd) path_of((fd), (char[48]){ 0 })

static const char *path_of(int fd, char buffer[48])
{
	snprintf(buffer, 48, "/proc/thread-self/fd/%d", fd);
	return buffer;
}

static int xattr_pack(int fd, const char *name, struct buffer *out)
{
	AUTO(free) char *value = malloc(XATTR_SIZE_MAX);
	int r = value ? errno_result(getxattr(PATH_OF(fd), name, value, XATTR_SIZE_MAX)) : -ENOMEM;
	uint32_t size = r;

	if (r < 0)
		return r == -ENODATA ? 0 : r;
	r = buffer_append(out, name, strlen(name) + 1) ?: buffer_append(out, &size, sizeof(size));
	r = r ?: buffer_append(out, value, size);
	return r == 0 && buffer_size(out) > RECORD_DATA_MAX ? -E2BIG : r;
}

int xattrs_pack(int fd, struct buffer *ret)
{
	AUTO(free) char *names = malloc(XATTR_LIST_MAX);
	int size = names ? errno_result(listxattr(PATH_OF(fd), names, XATTR_LIST_MAX)) : -ENOMEM;
	int r = size < 0 && size != -EOPNOTSUPP ? size : 0;

	for (int at = 0; r == 0 && at < size; at += (int)strlen(names + at) + 1)
		if (strncmp(names + at, PREFIX, strlen(PREFIX)) == 0)
			r = xattr_pack(fd, names + at, ret);
	return r;
}

int xattrs_next(const char *data, size_t size, size_t *at, const char **ret_name, const char **ret_value,
		size_t *ret_size)
{
	size_t value_at;
	uint32_t value_size;

	if (*at == size)
		return 0;
	value_at = *at + strnlen(data + *at, size - *at) + 1 + sizeof(value_size);
	if (value_at > size)
		return -EBADMSG;
	memcpy(&value_size, data + value_at - sizeof(value_size), sizeof(value_size));
	if (value_size > size - value_at)
		return -EBADMSG;
	*ret_name = data + *at;
	*ret_value = data + value_at;
	*ret_size = value_size;
	*at = value_at + value_size;
	return 1;
}

int xattrs_unpack(int fd, const char *data, size_t size)
{
	AUTO(buffer_clear) struct buffer old = { 0 };
	const char *name, *value;
	size_t at = 0, value_size;
	int r = xattrs_pack(fd, &old);

	if (r < 0 ||
	    (buffer_size(&old) == size && (size == 0 || memcmp(buffer_front(&old), data, size) == 0)))
		return r;
	while (xattrs_next(buffer_front(&old), buffer_size(&old), &at, &name, &value, &value_size) > 0)
		if (removexattr(PATH_OF(fd), name) < 0)
			return -errno;
	for (at = 0; (r = xattrs_next(data, size, &at, &name, &value, &value_size)) > 0;)
		if (setxattr(PATH_OF(fd), name, value, value_size, 0) < 0)
			return -errno;
	return r;
}
