/* For LD_PRELOAD: sets a program's wall clock off by WRONG_CLOCK_DAYS, and leaves the files' times alone. */
#include <stdlib.h>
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
