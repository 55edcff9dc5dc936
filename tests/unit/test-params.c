#include <string.h>

#include "api/calls/params.h"
#include "base/jsonx.h"
#include "tests/unit/unit.h"

static const char *const names[] = { "context", "argv?", "timeout_seconds?", "ttl_days?", "detach?", NULL };

static const struct {
	const char *json, *message;
} refusals[] = {
	{ "[]", "must be an object" },
	{ "{}", "context is missing" },
	{ "{\"context\": null}", "context is missing" },
	{ "{\"context\": 1}", "context must be text" },
	{ "{\"context\": \"a\\u0000b\"}", "context must be text" },         /* it would be cut short */
	{ "{\"context\": \"a\", \"key\": \"k\"}", "no parameter \"key\"" }, /* another operation's */
	{ "{\"context\": \"a\", \"argv?\": []}", "no parameter \"argv?\"" },
	{ "{\"context\": \"a\", \"argv\": []}", "one or more words" },
	{ "{\"context\": \"a\", \"argv\": [\"ls\", 1]}", "one or more words" },
	{ "{\"context\": \"a\", \"detach\": 1}", "true or false" },
	{ "{\"context\": \"a\", \"ttl_days\": -1}", "from 0 to 36500" },
	{ "{\"context\": \"a\", \"ttl_days\": 1.5}", "whole number" },
	{ "{\"context\": \"a\", \"timeout_seconds\": 0}", "from 0.001" }, /* it would mean the default */
	{ "{\"context\": \"a\", \"timeout_seconds\": 1e300}", "from 0.001" },
	{ "{\"context\": \"a\", \"timeout_seconds\": \"5\"}", "must be a number" },
};

START_TEST(refuses)
{
	AUTO(json_decref) json_t *object = json_loads(refusals[_i].json, JSON_ALLOW_NUL, NULL);
	AUTO(params_clear) struct params params = { 0 };
	struct fault fault;

	ck_assert_ptr_nonnull(object);
	ck_assert_int_eq(params_read(object, names, &params, &fault), -EINVAL);
	ck_assert_msg(strstr(fault.text, refusals[_i].message), "%s", fault.text);
}
END_TEST

START_TEST(keeps_any_words_and_milliseconds)
{
	uint64_t seed = _i;
	AUTO(buffer_clear) struct buffer expected = { 0 };
	AUTO(params_clear) struct params params = { 0 };
	int timeout_ms = 1 + (int)unit_random(&seed, 1000000);
	AUTO(json_decref)
	json_t *object =
		json_pack("{s:s, s:[], s:f}", "context", "a", "argv", "timeout_seconds", timeout_ms / 1000.0);
	struct fault fault;

	for (unsigned words = 1 + unit_random(&seed, 5); words > 0; words--) {
		char word[8] = "";

		for (unsigned size = unit_random(&seed, sizeof(word)); size > 0; size--)
			word[size - 1] = (char)(1 + unit_random(&seed, 255));
		json_array_append_new(json_object_get(object, "argv"), jsonx_bytes(word));
		ck_assert_int_eq(buffer_append(&expected, word, strlen(word) + 1), 0);
	}
	ASSERT_OK(params_read(object, names, &params, &fault), &fault);
	ck_assert_int_eq(params.timeout_ms, timeout_ms);
	ck_assert_int_eq(params.ttl_days, -1);
	ck_assert_uint_eq(buffer_size(&params.argv), buffer_size(&expected));
	ck_assert_mem_eq(buffer_front(&params.argv), buffer_front(&expected), buffer_size(&expected));
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, refuses, 0, COUNT_OF(refusals));
	tcase_add_loop_test(tests, keeps_any_words_and_milliseconds, 0, 30);
}
