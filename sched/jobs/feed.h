/*
 * The latest output of a job that someone follows, beyond what its receipt will keep.
 *
 * Readers have no identity, so each answer leaves a mark at the offsets that its reader will ask for next.
 * While there are marks, the feed keeps a window of each stream. When a mark is about to fall out of the
 * window, the job waits, as it would for a pipe, but only on credit that its output earns. A mark that uses
 * up the credit never holds the job again.
 */
#pragma once

#include "sched/jobs/capture.h"
#include "sched/jobs/receipt.h"

struct feed;
struct job;
struct seat;

/* The feed of a job that is live, or that has ended a moment ago. NULL if there is none. */
struct feed *feed_find(struct seat *seat, const char *job_id);

/* Made if need be, as job->relay.feed. NULL without memory. */
struct feed *feed_of(struct job *job);

/* When a detached job starts: its first reader may still be on the way. */
void feed_expect_reader(struct job *job);

/* A reader that was at from will be back for to, within wait_ms and a little. */
void feed_move_mark(struct feed *feed, const int64_t from[STREAM_COUNT], const int64_t to[STREAM_COUNT],
		    int64_t wait_ms);

/* The first bytes that it has at or after offset. */
struct span feed_span(const struct feed *feed, int stream, int64_t offset);

/* For the relay. The feed calls relay_resume when feed_holds_job may have changed. */
void feed_add(struct feed *feed, int stream, const char *data, size_t size);
bool feed_holds_job(struct feed *feed);

/* When the job ends. The feed stays while a reader may need it, and at most as long as the seat. */
void feed_end(struct job *job);
void feeds_free(struct seat *seat);
