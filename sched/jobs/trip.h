/*
 * One request to a lease's holder, and its answer: over the network if the holder has an address that
 * works, and otherwise through the volume. No thread waits for it.
 */
#pragma once

#include "fs/volume/lease.h"
#include "sched/jobs/dialer.h"
#include "sched/jobs/worker.h"

struct scheduler;

/* Embed it, zeroed. */
struct trip {
	void (*done)(struct trip *trip);
	int64_t hold_ms;         /* for how long the holder may keep it waiting on purpose */
	int64_t silent_since_us; /* keeps count across trips, and starts at 0 */

	/* 1: the holder answered. 0: it didn't, so start over. A fault: not for lease_timeout_seconds. */
	int status;
	struct buffer answer; /* the owner clears it */
	struct fault fault;

	struct scheduler *scheduler; /* private from here on */
	const struct holder *holder;
	char *text;
	struct list link;
	struct loop_timer timer;
	struct task task;
	struct dial dial;
	char id[MAIL_NAME_SIZE];
	int64_t wait_ms;
	bool is_waiting, was_taken, is_last;
};

/* The scheduler's share. Embed it, zeroed. */
struct trips {
	size_t count;
	struct list all;
	struct dialer *dialer;
	struct loop_timer timer;
	struct task task;
	json_t *answered;
	int64_t pause_ms, rest_ms;
	bool is_looking;
};

/* holder must last until done is called, which is never from within this. */
void trip_start(struct trip *trip, struct scheduler *scheduler, const struct holder *holder,
		const json_t *request);

/* Cuts short those that wait for a job. */
void trips_stop(struct trips *trips);
void trips_clear(struct trips *trips);
