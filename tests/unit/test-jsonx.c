#include <string.h>

#include "base/jsonx.h"
#include "tests/unit/unit.h"

#define BAD "\xef\xbf\xbd"

static const struct {
	const char *reason, *bytes, *text;
} texts[] = {
	{ "nothing", "", "" },
	{ "characters of each size", "a\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80",
	  "a\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80" },
	{ "the last code point", "\xf4\x8f\xbf\xbf", "\xf4\x8f\xbf\xbf" },
	{ "past the last code point", "\xf4\x90\x80\x80", BAD BAD BAD BAD },
	{ "Latin-1", "caf\xe9!", "caf" BAD "!" },
	{ "an overlong slash", "\xc0\xaf", BAD BAD },
	{ "an overlong form of three bytes", "\xe0\x9f\xbf", BAD BAD BAD },
	{ "a surrogate", "\xed\xa0\x80", BAD BAD BAD },
	{ "a character cut by the end", "x\xe2\x82", "x" BAD BAD },
};

START_TEST(text)
{
	AUTO(json_decref) json_t *value = jsonx_string(texts[_i].bytes);

	ck_assert_msg(strcmp(json_string_value(value), texts[_i].text) == 0, "%s", texts[_i].reason);
}
END_TEST

static const struct {
	const char *reason, *json;
} refused[] = {
	{ "neither form", "7" },
	{ "no hex key", "{}" },
	{ "half a byte", "{\"hex\": \"616\"}" },
	{ "not a digit", "{\"hex\": \"6g\"}" },
	{ "a NUL in hex", "{\"hex\": \"6100\"}" },
	{ "a NUL among the digits", "{\"hex\": \"6\\u0000\"}" },
	{ "a NUL in a string", "\"a\\u0000b\"" },
};

START_TEST(bytes_refused)
{
	AUTO(json_decref)
	json_t *value = json_loads(refused[_i].json, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
	char *bytes = NULL;

	ck_assert_ptr_nonnull(value);
	ck_assert_msg(jsonx_bytes_get(value, &bytes) == -EINVAL && !bytes, "%s", refused[_i].reason);
}
END_TEST

START_TEST(any_bytes_come_back_and_jansson_agrees_on_utf8)
{
	static const char edges[] = "a\x7f\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xdf\xe0\xed\xef\xf0\xf4\xf5\xff";
	uint64_t seed = 1;

	for (int round = 0; round < 20000; round++) {
		AUTO(json_decref) json_t *exact = NULL, *checked = NULL, *shown = NULL;
		AUTO(free) char *back = NULL;
		char bytes[6] = { 0 };
		size_t size = unit_random(&seed, sizeof(bytes));

		for (size_t i = 0; i < size; i++)
			bytes[i] = edges[unit_random(&seed, sizeof(edges) - 1)];
		exact = jsonx_bytes(bytes);
		checked = json_string(bytes);
		shown = jsonx_string(bytes);
		ck_assert(jsonx_bytes_get(exact, &back) == 0 && strcmp(back, bytes) == 0 &&
			  jsonx_is_utf8(bytes, size) == (checked != NULL) &&
			  jsonx_is_utf8(json_string_value(shown), json_string_length(shown)));
	}
}
END_TEST

START_TEST(faults_come_back)
{
	AUTO(json_decref) json_t *value = NULL;
	struct fault sent, got;

	fault_say(&sent, -EBUSY, "in use");
	fault_remedy(&sent, "wait");
	value = jsonx_fault(&sent);
	ck_assert_int_eq(jsonx_fault_get(value, &got), -EBUSY);
	ck_assert_str_eq(FAULT_MESSAGE(&got), "in use (wait)");
	ck_assert_msg(jsonx_fault_get(NULL, &got) == -EIO, "a broken fault is still a fault");
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, text, 0, COUNT_OF(texts));
	tcase_add_loop_test(tests, bytes_refused, 0, COUNT_OF(refused));
	tcase_add_test(tests, any_bytes_come_back_and_jansson_agrees_on_utf8);
	tcase_add_test(tests, faults_come_back);
}
