/* The two clocks, and how times are printed. */
#pragma once

#include <stdint.h>

#define CLOCK_TEXT_SIZE 40

/* For deadlines and durations. */
int64_t clock_steady_us(void);

/* Since 1970, for records. */
int64_t clock_wall_us(void);

/* Writes 2026-02-14T10:00:00.123456Z, and returns buffer. */
const char *clock_format(int64_t wall_us, char buffer[CLOCK_TEXT_SIZE]);
