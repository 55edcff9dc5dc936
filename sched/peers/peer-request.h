/*
 * One request to a lease's holder, and its answer: over the network if the holder has an address that
 * works, and otherwise through the volume. No thread waits for it.
 */
#pragma once

#include "fs/context/lease.h"
#include "sched/core/worker.h"
#include "sched/peers/peer-http.h"

struct peers;

/* Embed it, zeroed. */
struct peer_request {
	void (*done)(struct peer_request *request);
	int64_t hold_ms;         /* for how long the holder may keep it waiting on purpose */
	int64_t silent_since_us; /* keeps count across requests, and starts at 0 */

	/* 1: the holder answered. 0: it didn't, so start over. A fault: not for lease_timeout_seconds. */
	int status;
	bool may_have_arrived; /* unless it is answered */
	struct buffer answer;  /* the owner clears it */
	struct fault fault;

	struct peers *peers; /* private from here on */
	const struct holder *holder;
	char *text;
	struct list link;
	struct loop_timer timer;
	struct task task;
	struct peer_post post;
	char id[MAIL_NAME_SIZE];
	int64_t wait_ms;
	bool is_waiting, was_taken, is_last, is_cut;
};

/* Those that are under way. */
struct peer_requests {
	size_t count;
	struct list all;
	struct peer_http *http;
	struct loop_timer timer;
	struct task task;
	json_t *answered;
	int64_t pause_ms, rest_ms;
	bool is_looking;
};

/* holder must last until done is called, which is never from within this. */
void peer_request_start(struct peer_request *request, struct peers *peers, const struct holder *holder,
			const json_t *message);

/* Waits no longer for the answer. done follows soon. */
void peer_request_cut(struct peer_request *request);

void peer_requests_clear(struct peer_requests *requests);
