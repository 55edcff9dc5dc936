#include <stdbool.h>

#include "base/cleanup.h"
#include "fs/view/stamp.h"
#include "tests/unit/unit.h"

static const struct timespec now = { 1000, 500 };

static const struct {
	struct timespec changed;
	bool is_trusted;
	const char *reason;
} ages[] = {
	{ { 1000, 400 }, false, "the next change could fall in the same tick" },
	{ { 999, 501 }, false, "not quite a second old" },
	{ { 999, 500 }, true, "a second old" },
	{ { 998, 0 }, false, "whole seconds may count in twos" },
	{ { 997, 0 }, true, "old enough for a coarse clock" },
	{ { 2000, 1 }, false, "the storage's clock is ahead" },
	{ { 0, 0 }, false, "the storage keeps no change time" },
};

START_TEST(only_a_settled_time_is_trusted)
{
	struct stat st = { .st_ctim = ages[_i].changed };

	ck_assert_msg((stamp_of(&st, now) != 0) == ages[_i].is_trusted, "%s", ages[_i].reason);
}
END_TEST

START_TEST(each_fact_counts)
{
	const struct stat st = { .st_ctim = { 5, 5 }, .st_mtim = { 5, 5 }, .st_size = 5 };
	struct stat changed[] = { st, st, st, st, st };

	changed[0].st_ctim.tv_sec++;
	changed[1].st_ctim.tv_nsec++;
	changed[2].st_mtim.tv_sec++;
	changed[3].st_mtim.tv_nsec++;
	changed[4].st_size++;
	for (size_t i = 0; i < COUNT_OF(changed); i++)
		ck_assert(stamp_of(&changed[i], now) != stamp_of(&st, now));
	ck_assert(stamp_of(&st, now) == stamp_of(&st, (struct timespec){ .tv_sec = 9999 }));
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, only_a_settled_time_is_trusted, 0, COUNT_OF(ages));
	tcase_add_test(tests, each_fact_counts);
}
