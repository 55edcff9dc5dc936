#include "base/clock.h"

#include <stdio.h>
#include <time.h>

static _Atomic int64_t boot_wall_us; /* when the machine started; 0: not set */

static int64_t clock_us(clockid_t id)
{
	struct timespec now;

	clock_gettime(id, &now);
	return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int64_t clock_steady_us(void)
{
	return clock_us(CLOCK_MONOTONIC);
}

int64_t clock_boot_us(void)
{
	return clock_us(CLOCK_BOOTTIME);
}

int64_t clock_node_us(void)
{
	return clock_us(CLOCK_REALTIME);
}

int64_t clock_wall_us(void)
{
	int64_t offset_us = boot_wall_us;

	return offset_us ? offset_us + clock_boot_us() : clock_node_us();
}

void clock_follow(int64_t now_us)
{
	boot_wall_us = now_us - clock_boot_us();
}

const char *clock_format(int64_t wall_us, char buffer[CLOCK_TEXT_SIZE])
{
	int fraction_us = (int)((wall_us % 1000000 + 1000000) % 1000000);
	time_t seconds = (wall_us - fraction_us) / 1000000;
	struct tm parts = { 0 };
	size_t size;

	gmtime_r(&seconds, &parts);
	size = strftime(buffer, CLOCK_TEXT_SIZE, "%Y-%m-%dT%H:%M:%S", &parts);
	snprintf(buffer + size, CLOCK_TEXT_SIZE - size, ".%06dZ", fraction_us);
	return buffer;
}
