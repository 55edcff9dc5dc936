#include <inttypes.h>
#include <stdio.h>

#include "base/size.h"
#include "tests/unit/unit.h"

static const struct {
	const char *text;
	int64_t bytes;
	const char *reason;
} cases[] = {
	{ "0", 0, "no limit" },
	{ "010", 10, "not octal" },
	{ "512B", 512, "bytes, spelled out" },
	{ "1K", 1024, "as in du" },
	{ "5Gi", INT64_C(5) << 30, "as in Kubernetes" },
	{ "2 mib", 2 << 20, "any case, and a space" },
	{ "10GB", INT64_C(10000000000), "decimal" },
	{ "1.5M", 3 << 19, "a fraction" },
	{ "0.001K", 1, "the least fraction is not 0, which would lift the limit" },
	{ "1024P", SIZE_MAX_BYTES, "the largest" },
	{ "1024.001P", -EINVAL, "past the largest" },
	{ "9999999999999999999", -EINVAL, "past 63 bits" },
	{ "18446744073709551617", -EINVAL, "would wrap to 1" },
	{ "", -EINVAL, "empty" },
	{ "G", -EINVAL, "no number" },
	{ "-1", -EINVAL, "negative" },
	{ "1.5", -EINVAL, "half a byte: the unit was forgotten" },
	{ "1,5G", -EINVAL, "a comma may be a decimal point or a separator" },
	{ "1.G", -EINVAL, "no places" },
	{ "1e3", -EINVAL, "no exponents" },
	{ "1GG", -EINVAL, "trailing text" },
	{ "1 ", -EINVAL, "a space and no unit" },
};

START_TEST(parses)
{
	int64_t bytes = size_parse(cases[_i].text);

	ck_assert_msg(bytes == cases[_i].bytes, "%s: got %" PRId64, cases[_i].reason, bytes);
}
END_TEST

START_TEST(each_unit_is_1024_of_the_one_before)
{
	uint64_t seed = 1;

	for (int round = 0; round < 1000; round++) {
		unsigned count = unit_random(&seed, 1024), unit = 1 + unit_random(&seed, 5);
		char larger[32], smaller[32];

		snprintf(larger, sizeof(larger), "%u%c", count, "BKMGTP"[unit]);
		snprintf(smaller, sizeof(smaller), "%u %c", count * 1024, "bkmgtp"[unit - 1]);
		ck_assert_int_eq(size_parse(larger), (int64_t)count << (10 * unit));
		ck_assert_int_eq(size_parse(larger), size_parse(smaller));
	}
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, parses, 0, COUNT_OF(cases));
	tcase_add_test(tests, each_unit_is_1024_of_the_one_before);
}
