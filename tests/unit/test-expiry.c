#include <stdio.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/timestamp.h"
#include "fs/context/expiry.h"
#include "tests/unit/unit.h"

#define TEN_US INT64_C(1771063200000000) /* 2026-02-14T10:00:00Z */
#define ID "\"context_id\": \"demo\""
#define OLD "\"last_accessed_at\": \"2020-02-14T10:00:00Z\""

static struct fault fault;

static const struct {
	const char *text;
	int64_t us;
	const char *reason;
} moments[] = {
	{ "2026-02-14T10:00:00Z", TEN_US, "plain" },
	{ "2026-02-14t10:00z", TEN_US, "lower case, no seconds" },
	{ "2026-02-14 10:00:00.25+00:00", TEN_US + 250000, "Python's str" },
	{ "2026-02-14T15:30:00.000001999+05:30", TEN_US + 1, "nanoseconds, east" },
	{ "2026-02-13 23:00:00 -1100", TEN_US, "git, west" },
	{ "2026-02-14 12:00:00+02", TEN_US, "PostgreSQL" },
	{ "2026-02-14T10:00:00,5+00:00", TEN_US + 500000, "date -Ins" },
	{ "2026-02-14 10:00:00 UTC", TEN_US, "Ruby" },
	{ "2026-02-14T10:00:00", -EINVAL, "no zone" },
	{ "2026-02-14", -EINVAL, "no time" },
	{ "02/03/2026 10:00:00Z", -EINVAL, "day or month first" },
	{ "2026-02-30T10:00:00Z", -EINVAL, "no such day" },
	{ "2026-00-10T10:00:00Z", -EINVAL, "no such month" },
	{ "2026-02-14T10:00:00+02:", -EINVAL, "cut off" },
	{ "2026-02-14T10:00:00Z ago", -EINVAL, "more follows" },
	{ "0001-01-01T00:00:00Z", -EINVAL, "Go's unset time" },
	{ "1970-01-01T00:00:00Z", -EINVAL, "C's unset time" },
};

START_TEST(times_are_read_for_certain_or_not_at_all)
{
	ck_assert_msg(timestamp_parse(moments[_i].text) == moments[_i].us, "%s", moments[_i].reason);
}
END_TEST

START_TEST(any_offset_gives_the_same_moment)
{
	uint64_t seed = 5;

	for (int i = 0; i < 2000; i++) {
		int64_t us = (unit_random(&seed, 2000000000) + INT64_C(100000)) * 1000000 + i;
		int minutes = (int)unit_random(&seed, 1600) - 800;
		char local[CLOCK_TEXT_SIZE], text[64];

		snprintf(text, sizeof(text), "%.26s%c%02d:%02d",
			 clock_format(us + minutes * 60000000LL, local), minutes < 0 ? '-' : '+',
			 abs(minutes) / 60, abs(minutes) % 60);
		ck_assert_msg(timestamp_parse(text) == us, "%s", text);
	}
}
END_TEST

static const struct {
	const char *text;
	enum verdict verdict;
	const char *reason;
} files[] = {
	{ "{" ID ", " OLD ", \"ttl_days\": 7}", VERDICT_DUE, "plain" },
	{ "{" ID ", " OLD "}", VERDICT_FOREVER, "nobody gave it a TTL" },
	{ "{" ID ", " OLD ", \"ttl_days\": null}", VERDICT_FOREVER, "null" },
	{ "\xef\xbb\xbf{" ID ",\r\n" OLD ", \"ttl_days\": 7}", VERDICT_DUE, "from Windows" },
	{ "{" ID ", " OLD ", \"ttl_days\": 0.5}", VERDICT_DUE, "a fraction is not 0" },
	{ "{" ID ", " OLD ", \"ttl_days\": 0.0}", VERDICT_FOREVER, "never" },
	{ "{" ID ", " OLD ", \"ttl_days\": 1e300}", VERDICT_RECENT, "no overflow" },
	{ "{" ID ", " OLD ", \"ttl_days\": -1}", VERDICT_UNREADABLE, "negative" },
	{ "{" ID ", " OLD ", \"ttl_days\": \"1\"}", VERDICT_UNREADABLE, "text" },
	{ "{" ID ", " OLD ", \"TTL_DAYS\": 0}", VERDICT_UNREADABLE, "another letter case" },
	{ "{" ID ", \"ttl_days\": 7, \"created_at\": \"2020-02-14T10:00:00Z\"}", VERDICT_UNREADABLE,
	  "no last use" },
	{ "{" ID ", \"ttl_days\": 7, \"last_accessed_at\": \"9999-01-01T00:00:00Z\"}", VERDICT_RECENT,
	  "the future" },
	{ "{" ID ", " OLD, VERDICT_UNREADABLE, "cut off" },
	{ "{\"context_id\": \"other\", " OLD "}", VERDICT_NOT_CONTEXT, "a copy" },
	{ "{" OLD "}", VERDICT_NOT_CONTEXT, "no id" },
	{ NULL, VERDICT_NOT_CONTEXT, "no file" },
};

START_TEST(only_what_is_certainly_due_is_due)
{
	AUTO(volume_close) struct volume *volume = NULL;
	struct expiry expiry = { 0 };

	ASSERT_OK(volume_open(unit_dir(), &volume, &fault), &fault);
	ck_assert_int_eq(mkdir("demo", 0755), 0);
	if (files[_i].text)
		unit_write_file("demo/" CONTEXT_FILE, files[_i].text);
	ck_assert_msg(expiry_judge(volume, "demo", &expiry) == files[_i].verdict, "%s: %s", files[_i].reason,
		      expiry.reason.text);
	ck_assert_int_lt(access(".workfs/contexts/demo", F_OK), 0);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, times_are_read_for_certain_or_not_at_all, 0, COUNT_OF(moments));
	tcase_add_test(tests, any_offset_gives_the_same_moment);
	tcase_add_loop_test(tests, only_what_is_certainly_due_is_due, 0, COUNT_OF(files));
}
