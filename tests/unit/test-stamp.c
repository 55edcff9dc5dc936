#include <fcntl.h>
#include <stdbool.h>
#include <time.h>

#include "base/cleanup.h"
#include "fs/view/inodes/stamp.h"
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

static const time_t clock_errors_s[] = { 3456000, 5, -3456000 };
static time_t clock_error_s;

int __real_clock_gettime(clockid_t clock, struct timespec *ret);
int __wrap_clock_gettime(clockid_t clock, struct timespec *ret);

int __wrap_clock_gettime(clockid_t clock, struct timespec *ret)
{
	int r = __real_clock_gettime(clock, ret);

	if (clock == CLOCK_REALTIME)
		ret->tv_sec += clock_error_s;
	return r;
}

START_TEST(the_storages_clock_decides)
{
	AUTO(close) int fd = open("/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	struct volume volume = { .trash_fd = fd };
	struct timespec found;
	struct stat st;

	clock_error_s = clock_errors_s[_i];
	found = stamp_now(&volume);
	ck_assert_int_eq(fstat(fd, &st), 0);
	ck_assert_int_ge(found.tv_sec, st.st_ctim.tv_sec);
	ck_assert_int_le(found.tv_sec, time(NULL) + 1);
}
END_TEST

START_TEST(storage_that_cannot_be_touched_gets_the_nodes_time)
{
	clock_error_s = clock_errors_s[0];
	ck_assert_int_ge(stamp_now(&(struct volume){ .trash_fd = -1 }).tv_sec,
			 time(NULL) + clock_error_s - 60);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, only_a_settled_time_is_trusted, 0, COUNT_OF(ages));
	tcase_add_test(tests, each_fact_counts);
	tcase_add_loop_test(tests, the_storages_clock_decides, 0, COUNT_OF(clock_errors_s));
	tcase_add_test(tests, storage_that_cannot_be_touched_gets_the_nodes_time);
}
