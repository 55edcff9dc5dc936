#include <string.h>

#include "base/jsonx.h"
#include "fs/context/state-table.h"
#include "sched/jobs/grant.h"
#include "tests/unit/unit.h"

#define GRANT                                                                                                \
	"{\"id\": \"0123456789ab\", \"credentials\": [\"a\"], \"endpoints\": [\"a.test\"], "                 \
	"\"files\": {\"f\": \"${credential:a}\"}, \"env\": {\"V\": \"\"}}"

static const struct {
	const char *key, *value, *cause;
} flaws[] = {
	{ "id", "\"standing\"", "no id" },
	{ "id", "\"0123456789abc\"", "no id" },
	{ "credentials", "\"a\"", "must be a list" },
	{ "credentials", "[\"b\"]", "does not give" },
	{ "endpoints", "[1]", "each of endpoints" },
	{ "endpoints", "[\"\"]", "each of endpoints" },
	{ "endpoints", "[\"a.test\\u0000b\"]", "each of endpoints" },
	{ "files", "[]", "must be an object" },
	{ "files", "{\"\": \"\"}", "its name" },
	{ "files", "{\"..\": \"\"}", "its name" },
	{ "files", "{\"a/b\": \"\"}", "its name" },
	{ "files", "{\"a\": {\"hex\": \"ff\"}}", "UTF-8 text" },
	{ "files", "{\"a\": \"-----BEGIN PGP PRIVATE KEY BLOCK-----\"}", "private key" },
	{ "files", "{\"a\": \"PuTTY-User-Key-File-3: ssh-ed25519\"}", "private key" },
	{ "env", "{\"A=B\": \"\"}", "its name" },
	{ "env", "{\"A\": \"a\\u0000b\"}", "without a NUL" },
};

START_TEST(a_flaw_is_named)
{
	AUTO(json_decref) json_t *grant = json_loads(GRANT, 0, NULL);
	json_t *value = json_loads(flaws[_i].value, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
	struct fault fault;

	ASSERT_OK(grant_check(grant, &fault), &fault);
	ck_assert_int_eq(json_object_set_new(grant, flaws[_i].key, value), 0);
	ck_assert_int_eq(grant_check(grant, &fault), -EINVAL);
	ck_assert_msg(strstr(fault.text, flaws[_i].cause), "%s: %s", flaws[_i].value, fault.text);
}
END_TEST

START_TEST(expanding_replaces_references_and_nothing_else)
{
	static const char *const pieces[][2] = {
		{ "${credential:a}", "${credential:b}" },
		{ "${credential:b}", "B" },
		{ "${HOME}", "${HOME}" },
		{ "$", "$" },
		{ "}", "}" },
		{ "\r\n", "\r\n" },
	};
	AUTO(json_decref) json_t *placeholders = json_pack("{s:s, s:s}", "a", pieces[0][1], "b", "B");
	uint64_t seed = 1;

	for (int round = 0; round < 1000; round++) {
		char text[256] = "", expected[256] = "", *text_end = text, *expected_end = expected;
		AUTO(json_decref) json_t *expanded = NULL;
		struct fault fault;

		for (unsigned count = unit_random(&seed, 12); count > 0; count--) {
			const char *const *piece = pieces[unit_random(&seed, COUNT_OF(pieces))];

			text_end = stpcpy(text_end, piece[0]);
			expected_end = stpcpy(expected_end, piece[1]);
		}
		ASSERT_OK(grant_expand(text, placeholders, &expanded, &fault), &fault);
		ck_assert_str_eq(json_string_value(expanded), expected);
	}
}
END_TEST

START_TEST(a_file_that_is_cut_short_is_damaged)
{
	static const char text[] = "{\"version\": 1, \"grants\": [" GRANT "]}";
	AUTO(json_decref) json_t *grants = NULL;
	struct fault fault;

	for (size_t size = 0; size < strlen(text); size++)
		ck_assert_int_eq(state_table_parse(&grant_table, text, size, &grants, &fault), -EIO);
	ASSERT_OK(state_table_parse(&grant_table, text, strlen(text), &grants, &fault), &fault);
	ck_assert_ptr_nonnull(grants_find(grants, "0123456789ab", NULL));
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, a_flaw_is_named, 0, COUNT_OF(flaws));
	tcase_add_test(tests, expanding_replaces_references_and_nothing_else);
	tcase_add_test(tests, a_file_that_is_cut_short_is_damaged);
}
