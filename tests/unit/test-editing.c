#include <stdio.h>
#include <sys/param.h>

#include "tests/unit/editing-properties.h"
#include "tests/unit/unit.h"

#define SECTOR 512
#define HEAD "{\"format\":%d,\"path\":\"demo/f\",\"step\":\"s\",\"sizes\":[%d,%d],\"modified\":[1,%d]}"

static const struct {
	int format, old_size, new_size, nanoseconds, result;
	const char *reason;
} records[] = {
	{ 1, 3, 5, 0, 0, "whole" },
	{ 1, 8, 0, 0, 0, "the edit empties the file" },
	{ 1, 3, 6, 0, -ENODATA, "cut short" },
	{ 1, 9, -1, 0, -ENODATA, "the sizes only add up" },
	{ 1, 3, 5, 1000000000, -EINVAL, "no time" },
	{ 2, 3, 6, 0, -EPROTONOSUPPORT, "a newer one is kept, whatever its size" },
};

static size_t record_make(int row, char record[256])
{
	return sprintf(record, HEAD "%coldnewer", records[row].format, records[row].old_size,
		       records[row].new_size, records[row].nanoseconds, 0);
}

START_TEST(parses)
{
	AUTO(overwrite_clear) struct overwrite overwrite = { 0 };
	char record[256];
	size_t size = record_make(_i, record);

	ck_assert_msg(overwrite_parse(record, size, &overwrite) == records[_i].result &&
			      editing_holds(record, size),
		      "%s", records[_i].reason);
}
END_TEST

START_TEST(damage_is_harmless)
{
	uint64_t seed = 1;

	for (int round = 0; round < 5000; round++) {
		char record[256];
		size_t size = record_make(0, record);

		record[unit_random(&seed, size)] = "-0189\"[x"[unit_random(&seed, 9)];
		ck_assert(editing_holds(record, round % 4 ? size : unit_random(&seed, size)));
	}
}
END_TEST

START_TEST(only_whole_sectors_mix)
{
	static char old[4 * SECTOR], new[4 * SECTOR], now[4 * SECTOR];
	uint64_t seed = 1;

	memset(old, 'o', sizeof(old));
	memset(new, 'n', sizeof(new));
	for (int round = 0; round < 2000; round++) {
		struct overwrite edit = { .old = { old, 2 + unit_random(&seed, sizeof(old) - 2) },
					  .new = { new, 2 + unit_random(&seed, sizeof(new) - 2) } };
		size_t common = MIN(edit.old.size, edit.new.size), size = MAX(edit.old.size, edit.new.size);
		char longer = edit.old.size > common ? 'o' : 'n', shorter = longer == 'o' ? 'n' : 'o';
		size_t at = unit_random(&seed, common - 1);

		if (size == common)
			continue;
		memset(now, longer, size);
		for (size_t from = 0; from < common; from += SECTOR) {
			if (from == 0 || unit_random(&seed, 2))
				memset(now + from, shorter, MIN(SECTOR, common - from));
		}
		ck_assert(overwrite_can_leave(&edit, (struct bytes){ now, size }));
		ck_assert(!overwrite_can_leave(&edit, (struct bytes){ now, size + 1 }));
		if (size - 1 > common)
			ck_assert_int_eq(overwrite_can_leave(&edit, (struct bytes){ now, size - 1 }),
					 (size - 1) % SECTOR == 0);
		now[at] = now[at] == 'o' ? 'n' : 'o';
		ck_assert(!overwrite_can_leave(&edit, (struct bytes){ now, size }));
	}
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, parses, 0, COUNT_OF(records));
	tcase_add_test(tests, damage_is_harmless);
	tcase_add_test(tests, only_whole_sectors_mix);
}
