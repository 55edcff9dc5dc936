#include "fs/view/locks/lock-ranges.h"
#include "tests/unit/unit.h"

#define END INT64_MAX

static const struct {
	const char *why;
	struct lock_range changes[3], expected[3];
	size_t change_count, expected_count;
} cases[] = {
	{ "neighbours of one type join",
	  { { 0, 4, F_RDLCK }, { 5, 9, F_RDLCK } },
	  { { 0, 9, F_RDLCK } },
	  2,
	  1 },
	{ "neighbours of two types stay apart",
	  { { 5, 9, F_WRLCK }, { 0, 4, F_RDLCK } },
	  { { 0, 4, F_RDLCK }, { 5, 9, F_WRLCK } },
	  2,
	  2 },
	{ "an unlock splits",
	  { { 0, END, F_WRLCK }, { 3, 3, F_UNLCK } },
	  { { 0, 2, F_WRLCK }, { 4, END, F_WRLCK } },
	  2,
	  2 },
	{ "a conversion splits",
	  { { 0, 9, F_RDLCK }, { 3, 4, F_WRLCK } },
	  { { 0, 2, F_RDLCK }, { 3, 4, F_WRLCK }, { 5, 9, F_RDLCK } },
	  2,
	  3 },
	{ "a lock bridges a gap",
	  { { 0, 1, F_RDLCK }, { 8, 9, F_RDLCK }, { 1, 7, F_RDLCK } },
	  { { 0, 9, F_RDLCK } },
	  3,
	  1 },
	{ "the last byte is a byte like others",
	  { { END, END, F_WRLCK }, { 0, END - 1, F_WRLCK } },
	  { { 0, END, F_WRLCK } },
	  2,
	  1 },
	{ "unlocking all leaves nothing",
	  { { 1, 2, F_RDLCK }, { 4, END, F_WRLCK }, { 0, END, F_UNLCK } },
	  { { 0 } },
	  3,
	  0 },
};

static void apply(struct lock_ranges *ranges, const struct lock_range *change)
{
	struct lock_ranges next = { 0 };

	ck_assert_int_eq(lock_ranges_with(ranges, change, &next), 0);
	free(ranges->items);
	*ranges = next;
}

START_TEST(changes)
{
	struct lock_ranges ranges = { 0 };

	for (size_t i = 0; i < cases[_i].change_count; i++)
		apply(&ranges, &cases[_i].changes[i]);
	ck_assert_msg(ranges.count == cases[_i].expected_count, "%s", cases[_i].why);
	for (size_t i = 0; i < ranges.count; i++) {
		const struct lock_range *got = &ranges.items[i], *expected = &cases[_i].expected[i];

		ck_assert_msg(got->first == expected->first && got->last == expected->last &&
				      got->type == expected->type,
			      "%s", cases[_i].why);
	}
	free(ranges.items);
}
END_TEST

START_TEST(conflicts_agree_with_a_map_of_bytes)
{
	static const short types[] = { F_RDLCK, F_WRLCK, F_UNLCK };
	struct lock_ranges ranges = { 0 };
	bool held[48] = { 0 }, exclusive[48] = { 0 };
	uint64_t seed = 1;

	for (int round = 0; round < 300; round++) {
		struct lock_range change = { .first = unit_random(&seed, 32),
					     .type = types[unit_random(&seed, 3)] };

		change.last = change.first + unit_random(&seed, 12);
		apply(&ranges, &change);
		for (int64_t at = change.first; at <= change.last; at++) {
			held[at] = change.type != F_UNLCK;
			exclusive[at] = change.type == F_WRLCK;
		}
		for (int64_t at = 0; at < 48; at++) {
			struct lock_range write = { at, at, F_WRLCK }, read = { at, at, F_RDLCK };

			ck_assert(!lock_ranges_conflict(&ranges, &write) == !held[at] &&
				  !lock_ranges_conflict(&ranges, &read) == !exclusive[at]);
		}
	}
	free(ranges.items);
}
END_TEST

START_TEST(a_full_set_can_only_shrink)
{
	static struct lock_range items[LOCK_RANGES_MAX];
	struct lock_ranges full = { items, LOCK_RANGES_MAX }, next = { 0 };

	for (int64_t i = 0; i < LOCK_RANGES_MAX; i++)
		items[i] = (struct lock_range){ 2 * i, 2 * i, F_RDLCK };
	ck_assert_int_eq(lock_ranges_with(&full, &(struct lock_range){ 1, 1, F_WRLCK }, &next), -ENOLCK);
	ck_assert_int_eq(lock_ranges_with(&full, &(struct lock_range){ 1, 1, F_RDLCK }, &next), 0);
	ck_assert_uint_eq(next.count, LOCK_RANGES_MAX - 1);
	free(next.items);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, changes, 0, COUNT_OF(cases));
	tcase_add_test(tests, conflicts_agree_with_a_map_of_bytes);
	tcase_add_test(tests, a_full_set_can_only_shrink);
}
