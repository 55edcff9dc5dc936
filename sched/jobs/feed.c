#include "sched/jobs/feed.h"

#include <string.h>

#include "base/clock.h"
#include "sched/jobs/job.h"
#include "sched/jobs/watch.h"

#define LAG_MAX (2 << 20)
#define WINDOW_MAX (LAG_MAX + (1 << 20) + 65536) /* also takes the largest pipe, and one read, at the end */
#define MARKS_MAX 64
#define MARK_LIFE_US 10000000
#define FIRST_MARK_LIFE_US 1000000
#define CREDIT_MAX_US 3000000
#define BYTES_PER_CREDIT_US 2 /* so readers can't slow a job to less than 2 MB/s */
#define SWEEP_MS 1000

struct mark {
	int64_t offsets[STREAM_COUNT];
	int64_t expires_us;
	bool is_slow;
};

struct feed {
	struct list link;
	struct seat *seat;
	struct job *job; /* NULL once it has ended */
	char job_id[JOB_ID_SIZE];
	struct buffer windows[STREAM_COUNT];
	int64_t totals[STREAM_COUNT]; /* where the windows end */
	struct mark marks[MARKS_MAX];
	size_t mark_count;
	int64_t credit_us, held_since_us;
	struct loop_timer timer;
};

static void feed_free(struct feed *feed)
{
	if (feed->job)
		feed->job->relay.feed = NULL;
	list_remove(&feed->link);
	loop_timer_stop(&feed->timer);
	for (int i = 0; i < STREAM_COUNT; i++)
		buffer_clear(&feed->windows[i]);
	free(feed);
}

static int64_t window_start(const struct feed *feed, int stream)
{
	return feed->totals[stream] - (int64_t)buffer_size(&feed->windows[stream]);
}

static void feed_on_timer(void *data)
{
	struct feed *feed = data;
	int64_t now_us = clock_steady_us();

	for (size_t i = feed->mark_count; i-- > 0;) {
		if (feed->marks[i].expires_us <= now_us)
			feed->marks[i] = feed->marks[--feed->mark_count];
	}
	loop_timer_start(&feed->timer, feed->seat->scheduler->options.loop, SWEEP_MS, feed_on_timer, feed);
	if (feed->job)
		relay_resume(&feed->job->relay);
	if (feed->mark_count > 0)
		return;
	if (!feed->job) {
		feed_free(feed);
		return;
	}
	/* The rest stays, so that a new reader does not bring new credit. */
	loop_timer_stop(&feed->timer);
	for (int i = 0; i < STREAM_COUNT; i++)
		buffer_clear(&feed->windows[i]);
}

static void feed_set_timer(struct feed *feed, int64_t delay_ms)
{
	loop_timer_start(&feed->timer, feed->seat->scheduler->options.loop, delay_ms, feed_on_timer, feed);
}

struct feed *feed_find(struct seat *seat, const char *job_id)
{
	LIST_EACH (feed, &seat->feeds, struct feed, link) {
		if (strcmp(feed->job_id, job_id) == 0)
			return feed;
	}
	return NULL;
}

struct feed *feed_of(struct job *job)
{
	struct feed *feed = job->relay.feed;

	if (feed || !(feed = calloc(1, sizeof(*feed))))
		return feed;
	feed->seat = job->seat;
	feed->job = job;
	feed->credit_us = CREDIT_MAX_US;
	memcpy(feed->job_id, job->id, sizeof(feed->job_id));
	for (int i = 0; i < STREAM_COUNT; i++)
		feed->totals[i] = job->relay.streams[i].capture.total;
	list_append(&job->seat->feeds, &feed->link);
	job->relay.feed = feed;
	return feed;
}

void feed_expect_reader(struct job *job)
{
	struct feed *feed = feed_of(job);

	if (!feed || feed->mark_count > 0)
		return;
	feed->marks[feed->mark_count++] =
		(struct mark){ .expires_us = clock_steady_us() + FIRST_MARK_LIFE_US };
	feed_set_timer(feed, SWEEP_MS);
}

void feed_move_mark(struct feed *feed, const int64_t from[STREAM_COUNT], const int64_t to[STREAM_COUNT],
		    int64_t wait_ms)
{
	struct mark *mark = feed->marks, *end = mark + feed->mark_count;

	while (mark < end && memcmp(mark->offsets, from, sizeof(mark->offsets)) != 0)
		mark++;
	if (mark == feed->marks + MARKS_MAX)
		return;
	if (mark == end)
		feed->marks[feed->mark_count++] = (struct mark){ 0 };
	memcpy(mark->offsets, to, sizeof(mark->offsets));
	mark->expires_us = clock_steady_us() + wait_ms * 1000 + MARK_LIFE_US;
	if (!loop_timer_is_running(&feed->timer))
		feed_set_timer(feed, SWEEP_MS);
	if (feed->job)
		relay_resume(&feed->job->relay);
}

struct span feed_span(const struct feed *feed, int stream, int64_t offset)
{
	const struct buffer *window = &feed->windows[stream];

	return span_from(
		(struct span){ window_start(feed, stream), buffer_front(window), buffer_size(window) },
		offset);
}

void feed_add(struct feed *feed, int stream, const char *data, size_t size)
{
	struct buffer *window = &feed->windows[stream];

	feed->totals[stream] += (int64_t)size;
	feed->credit_us += (int64_t)size / BYTES_PER_CREDIT_US;
	if (feed->credit_us > CREDIT_MAX_US)
		feed->credit_us = CREDIT_MAX_US;
	if (buffer_size(window) + size > WINDOW_MAX)
		buffer_consume(window, buffer_size(window) + size - WINDOW_MAX);
	if (feed->mark_count > 0 && buffer_append(window, data, size) < 0)
		buffer_clear(window);
	watches_wake_readers(feed->seat, feed->job_id);
}

static bool mark_lags(const struct feed *feed, const struct mark *mark)
{
	for (int i = 0; i < STREAM_COUNT; i++) {
		if (feed_span(feed, i, mark->offsets[i]).size >= LAG_MAX)
			return true;
	}
	return false;
}

bool feed_holds_job(struct feed *feed)
{
	int64_t now_us = clock_steady_us();
	bool holds = false;

	if (feed->held_since_us)
		feed->credit_us -= now_us - feed->held_since_us;
	for (struct mark *mark = feed->marks; mark < feed->marks + feed->mark_count; mark++) {
		if (mark->is_slow || mark->expires_us <= now_us || !mark_lags(feed, mark))
			continue;
		mark->is_slow = feed->credit_us <= 0;
		holds |= !mark->is_slow;
	}
	if (feed->credit_us < 0)
		feed->credit_us = 0;
	feed->held_since_us = holds ? now_us : 0;
	if (holds)
		feed_set_timer(feed, SWEEP_MS / 10);
	return holds;
}

void feed_end(struct job *job)
{
	struct feed *feed = TAKE(job->relay.feed);
	bool has_gap = false;

	if (!feed)
		return;
	feed->job = NULL;
	for (int i = 0; i < STREAM_COUNT; i++)
		has_gap |= feed->totals[i] > (int64_t)job->relay.streams[i].capture.limit;
	if (!has_gap || feed->mark_count == 0)
		feed_free(feed);
}

void feeds_free(struct seat *seat)
{
	LIST_EACH (feed, &seat->feeds, struct feed, link)
		feed_free(feed);
}
