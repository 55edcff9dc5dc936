#include <string.h>

#include "base/jsonx.h"
#include "fs/view/common/rules.h"
#include "tests/unit/unit.h"

static const struct {
	const char *json, *cause;
} refused[] = {
	{ "{}", "must be an array" },
	{ "[1]", "\"access\" must be" },
	{ "[{\"access\": \"READ\", \"pattern\": \"a\", \"rule\": \"mine\"}]", "file rule 1, \"mine\"" },
	{ "[{\"access\": \"read\\u0000\", \"pattern\": \"a\"}]", "\"access\" must be" },
	{ "[{\"access\": \"read\", \"pattern\": \"a\"}, {\"access\": \"read\"}]", "file rule 2" },
	{ "[{\"access\": \"read\", \"pattern\": \"a\\u0000b\"}]", "not text" },
	{ "[{\"access\": \"read\", \"pattern\": \"a/../b\"}]", "match nothing" },
};

START_TEST(refuses)
{
	AUTO(json_decref) json_t *json = json_loads(refused[_i].json, JSON_ALLOW_NUL, NULL);
	struct rules *rules = NULL;
	struct fault fault;

	ck_assert_int_eq(rules_parse(json, &rules, &fault), -EINVAL);
	ck_assert_msg(strstr(fault.text, refused[_i].cause), "%s", fault.text);
}
END_TEST

START_TEST(a_rule_covers_what_it_matches_and_all_beneath)
{
	static const char *const parts[] = { "a/", "b/", "*/", "**/" };
	static const char *const accesses[] = { "read", "write", "delete" };
	static const unsigned denies[] = { DENY_READ, DENY_WRITE | DENY_DELETE, DENY_DELETE };
	uint64_t seed = 1;

	for (int round = 0; round < 3000; round++) {
		unsigned access = unit_random(&seed, 3);
		char pattern[32] = "", path[32] = "", *end = pattern;
		AUTO(rules_free) struct rules *rules = NULL;
		AUTO(json_decref) json_t *json = NULL;
		bool is_covered = false;
		struct fault fault;

		for (unsigned left = unit_random(&seed, 5); left; left--)
			end = stpcpy(end, parts[unit_random(&seed, 4)]);
		json = json_pack("[{s:s, s:s}]", "access", accesses[access], "pattern", pattern);
		ASSERT_OK(rules_parse(json, &rules, &fault), &fault);
		for (end = path; end < path + 12; end = stpcpy(end, parts[unit_random(&seed, 2)])) {
			is_covered |= glob_matches(pattern, path);
			ck_assert_uint_eq(rules_denied(rules, path), is_covered ? denies[access] : 0);
		}
	}
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, refuses, 0, COUNT_OF(refused));
	tcase_add_test(tests, a_rule_covers_what_it_matches_and_all_beneath);
}
