#include <math.h>

#include "base/clock.h"
#include "fs/volume/clock-record.h"
#include "tests/unit/volume-fixture.h"

#define RECORD ".workfs/clock.json"
#define DAY_US 86400e6
#define KEPT_MS (INT64_C(30) * 86400000)

enum action {
	END,
	RESTART, /* the daemon, on the same machine */
	REBOOT,  /* or start it on another, with none left running */
	JOIN,    /* start one on another machine, beside the first */
};

/* Times are days from the start, at which a daemon ran with a right clock. */
static const struct {
	const char *reason;
	struct {
		enum action action;
		double wall, certain, likely;
	} steps[5];
} stories[] = {
	{ "a clock that is set ahead, and back", { { RESTART, 40, 0, 0 }, { RESTART, 0, 0, 0 } } },
	{ "another node is ahead", { { JOIN, 40, 0, 0 }, { JOIN, 0, 0, 0 }, { JOIN, 80, 0, 0 } } },
	{ "another node is behind", { { JOIN, -40, -40, -40 }, { REBOOT, 0, -40, -40 } } },
	{ "idle for months",
	  { { REBOOT, 200, 0, 200 }, { REBOOT, 229, 0, 229 }, { REBOOT, 231, 200, 231 } } },
	{ "a short leap waits less", { { REBOOT, 1, 0, 1 }, { REBOOT, 9, 0, 9 }, { REBOOT, 12, 1, 12 } } },
	{ "a wrong clock can't count its own leap", { { REBOOT, 3, 0, 3 }, { REBOOT, 900, 3, 900 } } },
	{ "a slower clock ends the wait",
	  { { REBOOT, 40, 0, 40 }, { REBOOT, 20, 0, 0 }, { REBOOT, 45, 0, 0 } } },
	{ "time goes back at once",
	  { { REBOOT, 40, 0, 40 }, { REBOOT, 71, 40, 71 }, { REBOOT, 31, 31, 31 } } },
};

static int64_t start_us;

static struct volume *daemon_start(double day)
{
	struct volume *volume = fixture_volume();

	clock_follow(start_us + (int64_t)(day * DAY_US));
	clock_record_update(volume, KEPT_MS);
	return volume;
}

static bool is_day(int64_t us, double day)
{
	return fabs((double)(us - start_us) / DAY_US - day) < 0.01;
}

static void record_set(const char *key, json_t *value)
{
	AUTO(json_decref) json_t *record = json_load_file(RECORD, 0, NULL);

	ck_assert_int_eq(json_object_set_new(record, key, value), 0);
	ck_assert_int_eq(json_dump_file(record, RECORD, 0), 0);
}

START_TEST(only_time_that_is_borne_out_counts)
{
	struct volume *volume;

	start_us = clock_wall_us();
	volume = daemon_start(0);
	for (const typeof(*stories->steps) *step = stories[_i].steps; step->action != END; step++) {
		AUTO(volume_close) struct volume *earlier = volume;

		if (step->action != JOIN)
			volume_close(TAKE(earlier));
		if (step->action != RESTART)
			record_set("boot_id", json_string("another"));
		volume = daemon_start(step->wall);
		ck_assert_msg(is_day(clock_record_certain_us(volume), step->certain) &&
				      is_day(clock_record_likely_us(volume), step->likely),
			      "%s, on day %g", stories[_i].reason, step->wall);
	}
	volume_close(volume);
}
END_TEST

static const struct {
	const char *text;
	bool is_replaced;
} odd_records[] = {
	{ "", true },
	{ "[1]", true },
	{ "{\"format\": 1, \"wall_us\": 0, \"boot_us\": 0, \"boot_id\": \"\", \"leap_us\": 0, "
	  "\"leap_seen_us\": 0,"
	  "\"certain_us\": 9223372036854775807, \"disputed\": false}",
	  true },
	{ "{\"format\": 2}", false },
};

START_TEST(a_record_that_is_not_understood_vouches_for_no_leap)
{
	AUTO(volume_close) struct volume *volume = NULL;
	AUTO(free) char *text = NULL;

	start_us = clock_wall_us();
	volume_close(fixture_volume());
	unit_write_file(RECORD, odd_records[_i].text);
	volume = daemon_start(40);
	text = fixture_read(RECORD);
	ck_assert_int_eq(strcmp(text, odd_records[_i].text) != 0, odd_records[_i].is_replaced);
	ck_assert_int_lt(clock_record_certain_us(volume), start_us + (int64_t)DAY_US);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, only_time_that_is_borne_out_counts, 0, COUNT_OF(stories));
	tcase_add_loop_test(tests, a_record_that_is_not_understood_vouches_for_no_leap, 0,
			    COUNT_OF(odd_records));
}
