#include <inttypes.h>
#include <stdio.h>

#include "api/rest/headers.h"
#include "base/size.h"
#include "tests/unit/unit.h"

static const struct {
	const char *text;
	bool is_range;
	int64_t offset, length;
	const char *reason;
} ranges[] = {
	{ "bytes=0-0", true, 0, 1, "the last byte is included" },
	{ "Bytes=5- ", true, 5, -1, "the rest, and the unit in any case" },
	{ "bytes=-3", true, -3, -1, "a suffix" },
	{ "bytes=-0", true, SIZE_MAX_BYTES, -1, "an empty suffix is in no file" },
	{ "bytes=1-18446744073709551617", true, 1, -1, "would wrap to 1" },
	{ "bytes=3-2", false, 0, 0, "backwards" },
	{ "bytes=0-1,4-5", false, 0, 0, "several" },
	{ "bytes=-", false, 0, 0, "no number" },
	{ "bytes=7", false, 0, 0, "no dash" },
	{ "lines=1-2", false, 0, 0, "another unit" },
};

START_TEST(parses_ranges)
{
	struct byte_range range = { 0 };

	ck_assert_msg(byte_range_parse(ranges[_i].text, &range) == ranges[_i].is_range &&
			      range.offset == ranges[_i].offset && range.length == ranges[_i].length,
		      "%s", ranges[_i].reason);
}
END_TEST

static const struct {
	const char *text;
	bool is_valid, is_strong_match, is_weak_match; /* for the tag a */
	const char *reason;
} lists[] = {
	{ "\"a\"", true, true, true, "one tag" },
	{ " * ", true, true, true, "any" },
	{ "\"x,y\" ,, \"a\"", true, true, true, "a comma in a tag, and an empty member" },
	{ "W/\"a\"", true, false, true, "weak" },
	{ "\"ab\", \"\", \"*\"", true, false, false, "other tags" },
	{ "a", false, false, false, "no quotes" },
	{ "\"a", false, false, false, "not closed" },
	{ "\"b\" \"a\"", false, false, false, "no comma" },
	{ "", false, false, false, "empty" },
};

START_TEST(matches_etags)
{
	ck_assert_msg(etags_are_valid(lists[_i].text) == lists[_i].is_valid &&
			      etags_match(lists[_i].text, "a", false) == lists[_i].is_strong_match &&
			      etags_match(lists[_i].text, "a", true) == lists[_i].is_weak_match,
		      "%s", lists[_i].reason);
}
END_TEST

static const char *const bad_ids[] = { "",     "1",     "1-",       "-1-2",
				       "1-2-", "1-2-3", "1-2-ends", "18446744073709551617-0" };

START_TEST(refuses_event_ids)
{
	struct event_id id;

	ck_assert_int_eq(event_id_parse(bad_ids[_i], &id), -EINVAL);
}
END_TEST

START_TEST(reads_what_was_written)
{
	uint64_t seed = 1;

	for (int round = 0; round < 1000; round++) {
		int64_t first = (int64_t)unit_random(&seed, 1 << 30) << unit_random(&seed, 29);
		int64_t count = 1 + unit_random(&seed, 1 << 30);
		struct event_id id = { { first, count }, round % 2 }, again;
		struct byte_range range;
		char text[EVENT_ID_SIZE];

		ck_assert_int_eq(event_id_parse(event_id_format(&id, text), &again), 0);
		ck_assert(again.offsets[0] == first && again.offsets[1] == count &&
			  again.is_end == id.is_end);
		snprintf(text, sizeof(text), "bytes=%" PRId64 "-%" PRId64, first, first + count - 1);
		ck_assert(byte_range_parse(text, &range) && range.offset == first && range.length == count);
	}
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, parses_ranges, 0, COUNT_OF(ranges));
	tcase_add_loop_test(tests, matches_etags, 0, COUNT_OF(lists));
	tcase_add_loop_test(tests, refuses_event_ids, 0, COUNT_OF(bad_ids));
	tcase_add_test(tests, reads_what_was_written);
}
