/*
 * For LD_PRELOAD: sets a program's wall clock off by WRONG_CLOCK_DAYS. With WRONG_FILE_TIMES the change times
 * that statx gives are off too, as on storage that takes them from the node.
 */
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int clock_gettime(clockid_t clock, struct timespec *ret)
{
	const char *days = getenv("WRONG_CLOCK_DAYS");
	int r = (int)syscall(SYS_clock_gettime, clock, ret);

	if (r == 0 && days && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE))
		ret->tv_sec += strtol(days, NULL, 10) * 86400;
	return r;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int statx(int dir_fd, const char *path, int flags, unsigned mask, struct statx *ret)
{
	const char *days = getenv("WRONG_CLOCK_DAYS");
	int r = (int)syscall(SYS_statx, dir_fd, path, flags, mask, ret);

	if (r == 0 && days && getenv("WRONG_FILE_TIMES"))
		ret->stx_ctime.tv_sec += strtol(days, NULL, 10) * 86400;
	return r;
}
