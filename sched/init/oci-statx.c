/*
 * A library that jobs preload under a gVisor that refuses AT_NO_AUTOMOUNT, as Debian 12's does. ls and stat
 * pass that flag, and gVisor has no automounts for it to prevent.
 */
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
__attribute__((visibility("default"))) int statx(int dir_fd, const char *path, int flags, unsigned mask,
						 struct statx *ret)
{
	return (int)syscall(SYS_statx, dir_fd, path, flags & ~AT_NO_AUTOMOUNT, mask, ret);
}
