#include "sched/core/counters.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/timestamp.h"

#define FIRST_LEVEL METER_STAGE_BYTES

struct counters counters;

const int64_t histogram_bounds_ms[HISTOGRAM_BOUNDS] = {
	5, 10, 25, 50, 100, 250, 1000, 2500, 10000, 30000, 60000, 300000, 900000, 3600000,
};

static struct list meters = { &meters, &meters };

static void histogram_note(struct histogram *histogram, int64_t from_us, int64_t to_us)
{
	int64_t span_us = to_us > from_us ? to_us - from_us : 0;
	size_t bucket = 0;

	while (bucket < HISTOGRAM_BOUNDS && span_us > histogram_bounds_ms[bucket] * 1000)
		bucket++;
	histogram->buckets[bucket]++;
	histogram->sum_us += (uint64_t)span_us;
}

/* A job that asked joins the queue when it is approved. */
static int64_t receipt_queued_us(const struct receipt *receipt)
{
	const char *at = json_string_value(json_object_get(receipt->approval, "at"));
	int64_t approved_us = at ? timestamp_parse(at) : -1;

	return approved_us > receipt->submitted_us ? approved_us : receipt->submitted_us;
}

void counters_note_state(const struct receipt *receipt)
{
	counters.jobs[receipt->state]++;
	if (receipt->started_us < 0 || !job_state_is_final(receipt->state))
		return;
	histogram_note(&counters.queue_time, receipt_queued_us(receipt), receipt->started_us);
	if (receipt->state != JOB_UNCERTAIN && receipt->ended_us >= 0)
		histogram_note(&counters.run_time, receipt->started_us, receipt->ended_us);
}

void counters_note_http(int status)
{
	if (status >= 0 && status < COUNTED_STATUSES)
		counters.http_replies[status]++;
}

int view_meter_open(struct view_meter *meter)
{
	AUTO(close) int fd = memfd_create("workfs-meter", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	void *shared;

	/* Signed, so that the server can't make a read here fault. */
	if (fd < 0 || ftruncate(fd, sizeof(struct meter)) < 0 ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
		return errno_result(-1);
	shared = mmap(NULL, sizeof(struct meter), PROT_READ, MAP_SHARED, fd, 0);
	if (shared == MAP_FAILED)
		return errno_result(-1);
	*meter = (struct view_meter){ .shared = shared };
	list_append(&meters, &meter->link);
	/* Above all the places of a view server's descriptors. */
	return errno_result(fcntl(fd, F_DUPFD_CLOEXEC, METER_FD + 3));
}

uint64_t view_meter_read(const struct view_meter *meter, unsigned what)
{
	return meter->shared ? atomic_load_explicit(&meter->shared->counts[what], memory_order_relaxed) : 0;
}

void view_meter_end(struct view_meter *meter)
{
	meter->is_over = true;
}

static void view_meter_collect(struct view_meter *meter)
{
	for (unsigned i = 0; i < FIRST_LEVEL; i++) {
		uint64_t count = view_meter_read(meter, i);

		if (count > meter->collected[i]) {
			counters.views[i] += count - meter->collected[i];
			meter->collected[i] = count;
		}
	}
}

void view_meter_close(struct view_meter *meter)
{
	if (!meter->shared)
		return;
	view_meter_collect(meter);
	munmap(TAKE(meter->shared), sizeof(struct meter));
	list_remove(&meter->link);
}

size_t counters_collect_views(void)
{
	size_t count = 0;

	for (unsigned i = FIRST_LEVEL; i < METER_COUNT; i++)
		counters.views[i] = 0;
	LIST_EACH (meter, &meters, struct view_meter, link) {
		view_meter_collect(meter);
		for (unsigned i = FIRST_LEVEL; !meter->is_over && i < METER_COUNT; i++)
			counters.views[i] += view_meter_read(meter, i);
		count++;
	}
	return count;
}

uint64_t counters_sending_progress(void)
{
	counters_collect_views();
	return counters.views[METER_SENT] + counters.views[METER_SENT_BYTES];
}
