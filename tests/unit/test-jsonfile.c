#include <stdio.h>
#include <string.h>

#include "base/jsonfile.h"
#include "base/jsonx.h"
#include "tests/unit/unit.h"

#define BYTES(text) text, sizeof(text) - 1

static struct fault fault;

static const struct {
	const char *text;
	size_t size;
	const char *message, *reason;
} refusals[] = {
	{ BYTES(" \n"), "line 1: the file is empty", "jansson's own words would puzzle" },
	{ BYTES("\n[]"), "line 2: expected a JSON object", "not an object" },
	{ BYTES("{\"a\": 1,\r\n\"a\": 2}"), "line 2: duplicate", "CRLF is one line end" },
	{ BYTES("{\r\"a\": 1,\r}"), "line 3: JSON allows no comma", "so is a lone CR" },
	{ BYTES("\xef\xbb\xbf\n\n{\n// note\n}"), "line 4: JSON has no comments",
	  "lines before the brace count" },
	{ BYTES("{\"a\": \"open\n}"), "line 1: ", "the string's line, not the next" },
	{ BYTES("# note\n{}"), "line 1: JSON has no comments", "before the brace too" },
	{ BYTES("{}\n{}"), "line 2: ", "something follows" },
	{ BYTES("\xff\xfe{\0}\0"), "UTF-16", "as PowerShell saves it" },
	{ BYTES("\0{\0}"), "UTF-16", "big-endian, with no mark" },
	{ BYTES("{\n\"caf\xe9\": 1}"), "line 2: not UTF-8", "Latin-1" },
	{ BYTES("{}\n\0"), "line 2: holds a NUL", "it would cut the text short" },
	{ BYTES("{\"a\": \"\\u0000\"}"), "\\u0000", "it would cut a C string short" },
};

START_TEST(refusal_names_line_and_cause)
{
	struct jsonfile *file;

	ck_assert_int_eq(jsonfile_parse("f", refusals[_i].text, refusals[_i].size, &file, &fault), -EINVAL);
	ck_assert_msg(strstr(fault.text, refusals[_i].message), "%s: %s", refusals[_i].reason, fault.text);
}

START_TEST(limits_are_exact)
{
	AUTO(free) char *text = malloc(JSONFILE_SIZE_MAX + 1);
	size_t arrays = JSONFILE_DEPTH_MAX - 1 + _i;
	struct jsonfile *file = NULL;
	char *end;

	memset(text, ' ', JSONFILE_SIZE_MAX + 1);
	end = stpcpy(text, "{\"[\\\"[\":");
	memset(end, '[', arrays);
	memset(end + arrays, ']', arrays);
	end[2 * arrays] = '}';
	ck_assert_int_eq(jsonfile_parse("f", text, JSONFILE_SIZE_MAX, &file, &fault), _i ? -EINVAL : 0);
	jsonfile_free(file);
	ck_assert_int_eq(jsonfile_parse("f", text, JSONFILE_SIZE_MAX + 1, &file, &fault), -EFBIG);
}

/* Setting a key in the text gives what setting it in jansson's tree does, order included. */
START_TEST(set_agrees_with_jansson)
{
	static const char *const blanks[] = { "", " ", "\r\n", "\n\t" };
	static const char *const values[] = { "1",       "-2.5e3",     "null", "\"},\\\"\xc3\xa9\"",
					      "[{}, 3]", "{\"k1\": 0}" };
	uint64_t seed = 7;

	for (int round = 0; round < 300; round++) {
		AUTO(json_decref)
		json_t *value = json_loads(values[unit_random(&seed, 6)], JSON_DECODE_ANY, NULL);
		AUTO(jsonfile_free) struct jsonfile *file = NULL;
		AUTO(json_decref) json_t *expected = NULL;
		AUTO(json_decref) json_t *actual = NULL;
		AUTO(free) char *expected_text = NULL;
		AUTO(free) char *actual_text = NULL;
		char text[512] = "{", *end = text + 1, key[] = { 'k', '0' + unit_random(&seed, 6), 0 };

		for (unsigned i = 0, count = unit_random(&seed, 5); i < count; i++) {
			const char *blank = blanks[unit_random(&seed, 4)];

			end += sprintf(end, "%s%s\"\\u006b%u\"%s:%s%s%s", i ? "," : "", blank, i, blank,
				       blank, values[unit_random(&seed, 6)], blank);
		}
		*end = '}';
		expected = json_loads(text, 0, NULL);
		ck_assert_int_eq(json_object_set(expected, key, value), 0);
		ASSERT_OK(jsonfile_parse("f", text, strlen(text), &file, &fault), &fault);
		ASSERT_OK(jsonfile_set(file, key, value, &fault), &fault);
		actual = json_loads(file->text, 0, NULL);
		expected_text = json_dumps(expected, 0);
		actual_text = json_dumps(actual, 0);
		ck_assert_pstr_eq(actual_text, expected_text);
	}
}

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, refusal_names_line_and_cause, 0, COUNT_OF(refusals));
	tcase_add_loop_test(tests, limits_are_exact, 0, 2);
	tcase_add_test(tests, set_agrees_with_jansson);
}
