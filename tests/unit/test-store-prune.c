#include <stdio.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "sched/store/store.h"
#include "tests/unit/unit.h"

#define DAY_MS INT64_C(86400000)

static struct store *store;
static struct fault fault;
static int serial, flushes;

/* Stands in front of the C library's, for SQLite too. */
int fdatasync(int fildes)
{
	(void)fildes;
	flushes++;
	return 0;
}

static struct receipt *job(enum job_state state, int days_ago, size_t size)
{
	struct receipt *receipt = receipt_new();

	snprintf(receipt->id, sizeof(receipt->id), "%012x", ++serial);
	receipt->state = state;
	receipt->submitted_us = receipt->ended_us = clock_wall_us() - days_ago * DAY_MS * 1000;
	receipt->output[STREAM_OUT] = (struct output){ calloc(1, size + 1), size, size, (int64_t)size };
	return receipt;
}

static void add(struct receipt *receipt)
{
	if (!store)
		ASSERT_OK(store_open(".", "demo", &store, &fault), &fault);
	ASSERT_OK(store_insert(store, receipt, &fault), &fault);
	receipt_free(receipt);
}

/* Returns how many receipts are left. */
static int prune(struct retention limits, int64_t *ret_bytes)
{
	struct receipt *receipt;
	int64_t cursor = 0;
	int r, count = 0;

	while ((r = store_prune(store, &limits, &fault)) != 0)
		ASSERT_OK(r, &fault);
	for (*ret_bytes = 0; (r = store_next(store, STORE_ALL, &cursor, &receipt, &fault)) > 0; count++) {
		*ret_bytes += (int64_t)receipt->output[STREAM_OUT].size;
		receipt_free(receipt);
	}
	ASSERT_OK(r, &fault);
	return count;
}

static const struct {
	struct retention limits;
	int left;
	const char *reason;
} cases[] = {
	{ { DAY_MS, 0, 0, 0, NULL, NULL }, 214, "no limit" },
	{ { DAY_MS, 30 * DAY_MS, 0, 0, NULL, NULL }, 114, "age" },
	{ { DAY_MS, 0, 50, 0, NULL, NULL }, 54, "count" },
	{ { DAY_MS, 0, 1, 0, NULL, NULL }, 14, "the count can't undercut the least age" },
	{ { 50 * DAY_MS, DAY_MS, 1, 0, NULL, NULL }, 214, "nor can the greatest age" },
};

START_TEST(limits_spare_the_young_the_unfinished_and_the_reserving)
{
	struct receipt *reserving = job(JOB_UNCERTAIN, 99, 0), *freed = job(JOB_UNCERTAIN, 99, 0);
	char now[CLOCK_TEXT_SIZE];
	int64_t bytes;

	reserving->identity = json_object();
	freed->recovery = json_pack("{s:s}", "at", clock_format(clock_wall_us() - 5000000, now));
	add(reserving);
	add(freed);
	add(job(JOB_WORKING, 99, 0));
	add(job(JOB_COMPLETED, -9, 0));
	for (int i = 0; i < 210; i++)
		add(job(JOB_COMPLETED, i < 100 ? 40 : i < 200 ? 2 : 0, 10));
	ck_assert_msg(prune(cases[_i].limits, &bytes) == cases[_i].left, "%s", cases[_i].reason);
	flushes = 0;
	add(job(JOB_COMPLETED, 0, 0));
	ck_assert_msg(flushes > 0, "receipts are still flushed");
	store_close(TAKE(store));
}
END_TEST

START_TEST(output_goes_first_and_the_file_stops_growing)
{
	struct retention limits = { DAY_MS, 0, 50, 200000, NULL, NULL };
	struct stat status;
	int64_t bytes;

	for (int i = 0; i < 300; i++) {
		add(job(JOB_COMPLETED, 2, 20000));
		ck_assert_int_eq(prune(limits, &bytes), i < 50 ? i + 1 : 50);
		ck_assert(bytes <= 200000 && (i < 10 || bytes >= 180000));
		if (i % 70 == 0)
			store_close(TAKE(store));
	}
	add(job(JOB_COMPLETED, 0, 300000));
	prune(limits, &bytes);
	ck_assert_msg(bytes == 300000, "the newest output stays, whatever its size");
	store_close(TAKE(store));
	ck_assert_int_eq(stat("receipts.db", &status), 0);
	ck_assert_int_lt(status.st_size, 800000);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, limits_spare_the_young_the_unfinished_and_the_reserving, 0,
			    COUNT_OF(cases));
	tcase_add_test(tests, output_goes_first_and_the_file_stops_growing);
}
