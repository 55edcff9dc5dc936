/* Carries a job's bytes between the daemon and our own standard streams. */
#pragma once

#include <stdbool.h>

#include "base/fault.h"
#include "base/frame.h"

/* A zeroed one is ready. */
struct relay {
	unsigned credit; /* how many frames of input the daemon has asked for */
	bool input_ended;
	bool is_terminal;        /* ours is the job's: see terminal.h */
	bool is_detached;        /* by its key */
	struct buffer *gathered; /* if set, it takes the place of standard output */
	bool dropped[3];         /* by descriptor: no more is written there */
	struct fault fault;      /* why the first of the three streams failed, if one did */
};

/* Writes a WIRE_STDOUT or WIRE_STDERR frame. After a signal, a stream that stays stalled is dropped. */
void relay_output(struct relay *relay, const struct frame *frame);

static inline bool relay_wants_input(const struct relay *relay)
{
	return relay->credit > 0 && !relay->input_ended;
}

/* Sends one read of standard input, which should be readable. */
void relay_input(struct relay *relay);
