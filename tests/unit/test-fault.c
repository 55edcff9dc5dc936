#include <string.h>

#include "tests/unit/unit.h"

START_TEST(reads_as_a_sentence)
{
	struct fault fault;

	ck_assert_int_eq(fault_set(&fault, -ENOENT, "open \"%s\"", "%s"), -ENOENT);
	ck_assert_int_eq(fault_remedy(&fault, "make it"), -ENOENT);
	ck_assert_int_eq(fault_wrap(&fault, "start job %d", 7), -ENOENT);
	ck_assert_str_eq(FAULT_MESSAGE(&fault),
			 "start job 7: open \"%s\": No such file or directory (make it)");
}
END_TEST

START_TEST(a_new_fault_drops_the_old_remedy_and_is_never_success)
{
	struct fault fault = { .remedy = "old" };

	ck_assert_int_eq(fault_say(&fault, 0, "new"), -EIO);
	ck_assert_str_eq(FAULT_MESSAGE(&fault), "new");
}
END_TEST

START_TEST(the_cause_survives_steps_of_any_length)
{
	static const char end[] = ": Permission denied";
	uint64_t seed = 1;
	struct fault fault;

	for (int round = 0; round < 2000; round++) {
		if (round % 4 == 0)
			fault_set(&fault, -EACCES, "%*s", (int)unit_random(&seed, 1200), "open");
		else
			fault_wrap(&fault, "%*s", (int)unit_random(&seed, 1200), "step");
		ck_assert_str_eq(strchr(fault.text, 0) - strlen(end), end);
	}
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_test(tests, reads_as_a_sentence);
	tcase_add_test(tests, a_new_fault_drops_the_old_remedy_and_is_never_success);
	tcase_add_test(tests, the_cause_survives_steps_of_any_length);
}
