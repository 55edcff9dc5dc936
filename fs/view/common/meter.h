/*
 * What a view server counts. The counts lie in memory that the daemon shares, so reading them asks the
 * server nothing, and they outlast it. Thread-safe.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

/* A sealed memfd that holds a struct meter. Without one, the server counts for nobody. */
#define METER_FD 4

/* Those below METER_OPCODES are FUSE's opcodes. 0 is none of them, and stands for any higher one. */
enum {
	METER_OPCODES = 64,
	METER_QUOTA_REFUSALS = METER_OPCODES,
	METER_CAP_REFUSALS,
	METER_COUNT
};

struct meter {
	_Atomic uint64_t counts[METER_COUNT];
};

/* Counts in that memfd from now on, and closes it. The first call comes before any thread starts. */
void meter_attach(int fd);

void meter_note(unsigned what);
