/*
 * The latest output of a job that someone follows, beyond what its receipt will keep.
 *
 * Readers have no identity, so each answer leaves a mark at the offsets that its reader will ask for next.
 * While there are marks, the output buffer keeps a window of each stream. When a mark is about to fall out of
 * the window, the job waits, as it would for a pipe, but only on credit that its output earns. A mark that
 * uses up the credit never holds the job again.
 */
#pragma once

#include "sched/receipts/capture.h"
#include "sched/receipts/receipt.h"

struct output_buffer;
struct job;
struct job_queue;
struct active_context;

/* The output buffer of a job that is live, or that has ended a moment ago. NULL if there is none. */
struct output_buffer *output_buffer_find(struct active_context *active, const char *job_id);

/* Made if need be, as job->relay.output buffer. NULL without memory. */
struct output_buffer *output_buffer_of(struct job *job);

/* When a detached job starts: its first reader may still be on the way. */
void output_buffer_expect_reader(struct job *job);

/* A reader that was at from will be back for to, within wait_ms and a little. */
void output_buffer_move_mark(struct output_buffer *recent, const int64_t from[STREAM_COUNT],
			     const int64_t to[STREAM_COUNT], int64_t wait_ms);

/* The first bytes that it has at or after offset. */
struct span output_buffer_span(const struct output_buffer *recent, int stream, int64_t offset);

/* For the relay. The output buffer calls relay_resume when output_buffer_holds_job may have changed. */
void output_buffer_add(struct output_buffer *recent, int stream, const char *data, size_t size);
void output_buffer_wake_readers(const struct output_buffer *recent);
bool output_buffer_holds_job(struct output_buffer *recent);

/* When the job ends. The buffer stays while a reader may need it, and the context is active. */
void output_buffer_end(struct job *job);
void output_buffers_free(struct job_queue *queue);
