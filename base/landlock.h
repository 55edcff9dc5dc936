/*
 * Landlock, at whatever ABI the kernel has. Once enforced, the calling thread and all that it starts can
 * open or change only what was allowed, and from ABI 6 can't signal a process outside. Threads that already
 * run are not confined, and descriptors that are already open keep working.
 *
 * A rule holds for an inode and everything beneath it. Errors are negative errnos.
 */
#pragma once

#include <stdint.h>

#include "base/cleanup.h"

enum landlock_rights {
	LANDLOCK_READ = 1,    /* read files and list folders */
	LANDLOCK_EXECUTE = 2, /* execute files */
	LANDLOCK_WRITE = 4,   /* write to files and devices that exist */
	LANDLOCK_CHANGE = 8,  /* that, and create, delete, rename and link anything but devices */
	LANDLOCK_LIST = 16,   /* only list folders */
};

struct landlock {
	int fd;
	uint64_t handled;
};

/* 0: the kernel has no Landlock, or it is switched off or filtered. */
int landlock_abi(void);

/* -EOPNOTSUPP below ABI 2: ABI 1 would refuse every rename across folders. Sets *ret even then. */
int landlock_open(struct landlock *ret);

/* The same, but abstract Unix sockets stay within reach: for a process whose network namespace bounds those.
 */
int landlock_open_sharing_sockets(struct landlock *ret);

/* Follows links. An empty path is dir_fd itself, which may be O_PATH. */
int landlock_allow(const struct landlock *landlock, int dir_fd, const char *path, unsigned rights);

/* Also sets no_new_privs. */
int landlock_enforce(const struct landlock *landlock);

static inline void auto_landlock_close(struct landlock *landlock)
{
	fd_close(&landlock->fd);
}
