/* The clocks, and how times are printed. */
#pragma once

#include <stdint.h>

#define CLOCK_TEXT_SIZE 40

/* For deadlines and durations. */
int64_t clock_steady_us(void);

/* Since the machine started, with the time that it slept. */
int64_t clock_boot_us(void);

/* Since 1970, for records and ages. It is the node's clock until clock_follow is called. Thread-safe. */
int64_t clock_wall_us(void);

/* Always the node's, for comparing with the times of the node's own files. */
int64_t clock_node_us(void);

/* Sets the wall clock of this process. From then on it runs steadily, however the node's is set. */
void clock_follow(int64_t now_us);

/* Writes 2026-02-14T10:00:00.123456Z, and returns buffer. */
const char *clock_format(int64_t wall_us, char buffer[CLOCK_TEXT_SIZE]);
