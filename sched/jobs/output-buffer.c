#include "sched/jobs/output-buffer.h"

#include <string.h>

#include "base/clock.h"
#include "sched/context/watch.h"
#include "sched/jobs/job.h"

#define LAG_MAX (2 << 20)
#define WINDOW_MAX (LAG_MAX + (1 << 20) + 65536) /* also takes the largest pipe, and one read, at the end */
#define MARKS_MAX 64
#define MARK_LIFE_US 10000000
#define FIRST_MARK_LIFE_US 1000000
#define CREDIT_MAX_US 3000000
#define BYTES_PER_CREDIT_US 2 /* so readers can't slow a job to less than 2 MB/s */
#define SWEEP_MS 1000
#define REST_MS 10000 /* between sweeps while the job is silent */

struct mark {
	int64_t offsets[STREAM_COUNT];
	int64_t expires_us;
	bool is_slow;
};

struct output_buffer {
	struct list link;
	struct active_context *active;
	struct job *job; /* NULL once it has ended */
	char job_id[JOB_ID_SIZE];
	struct buffer windows[STREAM_COUNT];
	int64_t totals[STREAM_COUNT]; /* where the windows end */
	struct mark marks[MARKS_MAX];
	size_t mark_count;
	int64_t credit_us, held_since_us;
	struct loop_timer timer;
	bool is_quiet; /* since the last sweep */
};

static void output_buffer_free(struct output_buffer *recent)
{
	if (recent->job)
		recent->job->callers.relay.recent = NULL;
	list_remove(&recent->link);
	loop_timer_stop(&recent->timer);
	for (int i = 0; i < STREAM_COUNT; i++)
		buffer_clear(&recent->windows[i]);
	free(recent);
}

static int64_t window_start(const struct output_buffer *recent, int stream)
{
	return recent->totals[stream] - (int64_t)buffer_size(&recent->windows[stream]);
}

static void output_buffer_on_timer(void *data)
{
	struct output_buffer *recent = data;
	int64_t now_us = clock_steady_us();

	for (size_t i = recent->mark_count; i-- > 0;) {
		if (recent->marks[i].expires_us <= now_us)
			recent->marks[i] = recent->marks[--recent->mark_count];
	}
	loop_timer_start(&recent->timer, recent->active->node->loop, recent->is_quiet ? REST_MS : SWEEP_MS,
			 output_buffer_on_timer, recent);
	recent->is_quiet = true;
	if (recent->job)
		relay_resume(&recent->job->callers.relay);
	if (recent->mark_count > 0)
		return;
	if (!recent->job) {
		output_buffer_free(recent);
		return;
	}
	/* The rest stays, so that a new reader does not bring new credit. */
	loop_timer_stop(&recent->timer);
	for (int i = 0; i < STREAM_COUNT; i++)
		buffer_clear(&recent->windows[i]);
}

static void output_buffer_set_timer(struct output_buffer *recent, int64_t delay_ms)
{
	loop_timer_start(&recent->timer, recent->active->node->loop, delay_ms, output_buffer_on_timer,
			 recent);
}

struct output_buffer *output_buffer_find(struct active_context *active, const char *job_id)
{
	const struct job_queue *queue = active->data;

	if (!queue)
		return NULL;
	LIST_EACH (recent, &queue->output_buffers, struct output_buffer, link) {
		if (strcmp(recent->job_id, job_id) == 0)
			return recent;
	}
	return NULL;
}

struct output_buffer *output_buffer_of(struct job *job)
{
	struct output_buffer *recent = job->callers.relay.recent;

	if (recent || !(recent = calloc(1, sizeof(*recent))))
		return recent;
	recent->active = job->active;
	recent->job = job;
	recent->credit_us = CREDIT_MAX_US;
	memcpy(recent->job_id, job->id, sizeof(recent->job_id));
	for (int i = 0; i < STREAM_COUNT; i++)
		recent->totals[i] = job->callers.relay.streams[i].capture.total;
	list_append(&job->slot.queue->output_buffers, &recent->link);
	job->callers.relay.recent = recent;
	return recent;
}

void output_buffer_expect_reader(struct job *job)
{
	struct output_buffer *recent = output_buffer_of(job);

	if (!recent || recent->mark_count > 0)
		return;
	recent->marks[recent->mark_count++] =
		(struct mark){ .expires_us = clock_steady_us() + FIRST_MARK_LIFE_US };
	output_buffer_set_timer(recent, SWEEP_MS);
}

void output_buffer_move_mark(struct output_buffer *recent, const int64_t from[STREAM_COUNT],
			     const int64_t to[STREAM_COUNT], int64_t wait_ms)
{
	struct mark *mark = recent->marks, *end = mark + recent->mark_count;

	while (mark < end && memcmp(mark->offsets, from, sizeof(mark->offsets)) != 0)
		mark++;
	if (mark == recent->marks + MARKS_MAX)
		return;
	if (mark == end)
		recent->marks[recent->mark_count++] = (struct mark){ 0 };
	memcpy(mark->offsets, to, sizeof(mark->offsets));
	mark->expires_us = clock_steady_us() + wait_ms * 1000 + MARK_LIFE_US;
	if (!loop_timer_is_running(&recent->timer))
		output_buffer_set_timer(recent, SWEEP_MS);
	if (recent->job)
		relay_resume(&recent->job->callers.relay);
}

struct span output_buffer_span(const struct output_buffer *recent, int stream, int64_t offset)
{
	const struct buffer *window = &recent->windows[stream];

	return span_from(
		(struct span){ window_start(recent, stream), buffer_front(window), buffer_size(window) },
		offset);
}

void output_buffer_add(struct output_buffer *recent, int stream, const char *data, size_t size)
{
	struct buffer *window = &recent->windows[stream];

	recent->is_quiet = false;
	recent->totals[stream] += (int64_t)size;
	recent->credit_us += (int64_t)size / BYTES_PER_CREDIT_US;
	if (recent->credit_us > CREDIT_MAX_US)
		recent->credit_us = CREDIT_MAX_US;
	if (buffer_size(window) + size > WINDOW_MAX)
		buffer_consume(window, buffer_size(window) + size - WINDOW_MAX);
	if (recent->mark_count > 0 && buffer_append(window, data, size) < 0)
		buffer_clear(window);
	output_buffer_wake_readers(recent);
}

void output_buffer_wake_readers(const struct output_buffer *recent)
{
	watches_wake_readers(recent->active, recent->job_id);
}

static bool mark_lags(const struct output_buffer *recent, const struct mark *mark)
{
	for (int i = 0; i < STREAM_COUNT; i++) {
		if (output_buffer_span(recent, i, mark->offsets[i]).size >= LAG_MAX)
			return true;
	}
	return false;
}

bool output_buffer_holds_job(struct output_buffer *recent)
{
	int64_t now_us = clock_steady_us();
	bool holds = false;

	if (recent->held_since_us)
		recent->credit_us -= now_us - recent->held_since_us;
	for (struct mark *mark = recent->marks; mark < recent->marks + recent->mark_count; mark++) {
		if (mark->is_slow || mark->expires_us <= now_us || !mark_lags(recent, mark))
			continue;
		mark->is_slow = recent->credit_us <= 0;
		holds |= !mark->is_slow;
	}
	if (recent->credit_us < 0)
		recent->credit_us = 0;
	recent->held_since_us = holds ? now_us : 0;
	if (holds)
		output_buffer_set_timer(recent, SWEEP_MS / 10);
	return holds;
}

void output_buffer_end(struct job *job)
{
	struct output_buffer *recent = TAKE(job->callers.relay.recent);
	bool has_gap = false;

	if (!recent)
		return;
	recent->job = NULL;
	for (int i = 0; i < STREAM_COUNT; i++)
		has_gap |= recent->totals[i] > (int64_t)job->callers.relay.streams[i].capture.limit;
	if (!has_gap || recent->mark_count == 0)
		output_buffer_free(recent);
}

void output_buffers_free(struct job_queue *queue)
{
	LIST_EACH (recent, &queue->output_buffers, struct output_buffer, link)
		output_buffer_free(recent);
}
