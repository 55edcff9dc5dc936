#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "tests/unit/unit.h"

static const struct {
	const char *reason;
	int64_t wall_us;
	const char *text;
} times[] = {
	{ "the epoch", 0, "1970-01-01T00:00:00.000000Z" },
	{ "before it, the fraction still counts forward", -1, "1969-12-31T23:59:59.999999Z" },
	{ "a leap day, with leading zeros", 1709164800000042, "2024-02-29T00:00:00.000042Z" },
	{ "past 32 bits of seconds", 4294967296000000, "2106-02-07T06:28:16.000000Z" },
};

START_TEST(format_is_utc)
{
	char text[CLOCK_TEXT_SIZE];

	setenv("TZ", "EAST-9", 1);
	tzset();
	clock_format(times[_i].wall_us, text);
	ck_assert_msg(strcmp(text, times[_i].text) == 0, "%s: %s", times[_i].reason, text);
}
END_TEST

START_TEST(clocks_count_microseconds)
{
	int64_t start_us = clock_steady_us();

	usleep(2000);
	ck_assert_int_ge(clock_steady_us() - start_us, 2000);
	ck_assert_int_lt(llabs(clock_wall_us() / 1000000 - time(NULL)), 60);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, format_is_utc, 0, COUNT_OF(times));
	tcase_add_test(tests, clocks_count_microseconds);
}
