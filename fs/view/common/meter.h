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
	METER_SENT, /* requests that the stage has finished on the volume: while it rises, nothing hangs */
	METER_SENT_BYTES,
	METER_FETCHED, /* names and files that were fetched ahead, and those of them that were then used */
	METER_FETCHED_USED,
	/* These are levels, and mean nothing once the server is gone. */
	METER_STAGE_BYTES,
	METER_BACKLOG_BYTES,
	METER_BACKLOG_CHANGES,
	METER_COUNT
};

struct meter {
	_Atomic uint64_t counts[METER_COUNT];
};

/* Counts in that memfd from now on, and closes it. The first call comes before any thread starts. */
void meter_attach(int fd);

void meter_note(unsigned what);
void meter_add(unsigned what, uint64_t count);
void meter_set(unsigned what, uint64_t level);
