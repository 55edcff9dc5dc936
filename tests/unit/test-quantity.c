#include <inttypes.h>
#include <stdio.h>

#include "sched/cluster/quantity.h"
#include "tests/unit/unit.h"

static const struct {
	const char *text;
	int64_t bytes;
	const char *reason;
} cases[] = {
	{ "128974848", 128974848, "plain" },
	{ "123Mi", 128974848, "binary" },
	{ "129M", 129000000, "decimal" },
	{ "129e6", 129000000, "an exponent" },
	{ "129E+6", 129000000, "a capital and a sign" },
	{ "128974848000m", 128974848, "thousandths" },
	{ "1288490188800m", 1288490189, "how the API writes 1.2Gi" },
	{ "1.2Gi", 1288490189, "rounded up" },
	{ "5k", 5000, "the one small letter above 1" },
	{ "1E", INT64_C(1000000000000000000), "a unit, not an exponent" },
	{ "1Ei", INT64_C(1) << 60, "the largest unit" },
	{ "1n", 1, "a part of a byte is one" },
	{ "2000000u", 2, "millionths" },
	{ "15e-1", 2, "a negative exponent" },
	{ "+.5Ki", 512, "a sign, and no whole part" },
	{ "5.", 5, "no places" },
	{ "0e999999999999999999999", 0, "nothing, however often" },
	{ "1e-999999999999999999999", 1, "next to nothing" },
	{ "9223372036854775806.5", INT64_MAX, "rounds to the largest" },
	{ "9223372036854775807.5", INT64_MAX, "but not past it" },
	{ "8Ei", INT64_MAX, "too large" },
	{ "999999999999999999999999999999999999999999999999999999999999"
	  "99Ei",
	  INT64_MAX, "the longest" },
	{ "999999999999999999999999999999999999999999999999999999999999"
	  "999Ei",
	  -EINVAL, "too long" },
	{ "", -EINVAL, "empty" },
	{ ".Gi", -EINVAL, "no digit" },
	{ "-1Gi", -EINVAL, "negative" },
	{ "1K", -EINVAL, "letter case matters" },
	{ "1ki", -EINVAL, "here too" },
	{ "1GiB", -EINVAL, "no B" },
	{ "1 ", -EINVAL, "no space" },
	{ "1e", -EINVAL, "no exponent" },
	{ "1e1.5", -EINVAL, "exponents are whole" },
	{ "1e3Ki", -EINVAL, "one suffix" },
};

START_TEST(parses)
{
	int64_t bytes = quantity_parse(cases[_i].text);

	ck_assert_msg(bytes == cases[_i].bytes, "%s: got %" PRId64, cases[_i].reason, bytes);
}
END_TEST

START_TEST(formats_in_the_largest_unit)
{
	char text[QUANTITY_TEXT_SIZE];

	ck_assert_str_eq(quantity_format(INT64_C(2000) << 30, text), "2000Gi");
	ck_assert_str_eq(quantity_format(INT64_C(20000000000), text), "20G");
	ck_assert_str_eq(quantity_format(1025, text), "1025");
	ck_assert_str_eq(quantity_format(0, text), "0");
}
END_TEST

START_TEST(spellings_agree)
{
	uint64_t seed = 1;

	for (int round = 0; round < 2000; round++) {
		unsigned eighths = unit_random(&seed, 8000), unit = unit_random(&seed, 5);
		int64_t bytes = (int64_t)eighths << (10 * unit + 7);
		char text[QUANTITY_LENGTH_MAX];

		snprintf(text, sizeof(text), "%u.%03u%ci", eighths / 8, eighths % 8 * 125, "KMGTP"[unit]);
		ck_assert_int_eq(quantity_parse(text), bytes);
		snprintf(text, sizeof(text), "%" PRId64 "001m", bytes);
		ck_assert_int_eq(quantity_parse(text), bytes + 1);
		snprintf(text, sizeof(text), "0.%019" PRId64 "e19", bytes);
		ck_assert_int_eq(quantity_parse(text), bytes);
		ck_assert_int_eq(quantity_parse(quantity_format(bytes, text)), bytes);
	}
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, parses, 0, COUNT_OF(cases));
	tcase_add_test(tests, formats_in_the_largest_unit);
	tcase_add_test(tests, spellings_agree);
}
