/* Scope-bound cleanup, and the few macros that every layer uses. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <unistd.h>

/* AUTO(close) int fd = ...; calls auto_close(&fd) when fd leaves its scope. */
#define AUTO(name) __attribute__((cleanup(auto_##name)))

/* Makes AUTO(function) usable on pointers to struct tag. NULL is skipped. */
#define DEFINE_AUTO(tag, function)                                                                           \
	static inline void auto_##function(struct tag **pointer)                                             \
	{                                                                                                    \
		if (*pointer)                                                                                \
			function(*pointer);                                                                  \
	}

/* Moves a pointer out of its variable, leaving NULL. */
#define TAKE(variable)                                                                                       \
	({                                                                                                   \
		__typeof__(variable) taken_ = (variable);                                                    \
		(variable) = NULL;                                                                           \
		taken_;                                                                                      \
	})

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Moves a descriptor out of its variable, leaving -1. */
static inline int fd_take(int *fd)
{
	int taken = *fd;

	*fd = -1;
	return taken;
}

/* Closes *fd unless it is negative, and leaves -1. Keeps errno. */
static inline void auto_close(int *fd)
{
	int saved = errno;

	if (*fd >= 0)
		close(fd_take(fd));
	errno = saved;
}

static inline void fd_close(int *fd)
{
	auto_close(fd);
}

static inline void auto_free(void *pointer)
{
	free(*(void **)pointer);
}

static inline void auto_closedir(DIR **dir)
{
	if (*dir)
		closedir(*dir);
}

/* Turns a system call's -1 into a negative errno. */
static inline int errno_result(long result)
{
	if (result >= 0)
		return (int)result;
	return errno > 0 ? -errno : -EIO;
}
