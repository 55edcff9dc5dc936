#include <stdio.h>
#include <string.h>

#include "sched/sandbox/cgroup-file.h"
#include "tests/unit/unit.h"

static const struct {
	const char *text, *controller, *path, *reason;
} paths[] = {
	{ "0::/a/b\n", "", "/a/b", "v2" },
	{ "4:memory:/m\n0::/\n", "", "/", "v2 beside v1" },
	{ "3:cpuset:/s\n2:cpuacct,cpu:/c\n", "cpu", "/c", "a whole word, in a list" },
	{ "1:name=memory:/n\n", "memory", NULL, "a name is no controller" },
	{ "0::/pod.slice:cri:1\n", "", "/pod.slice:cri:1", "colons in the path" },
	{ "0::/../other\n", "", NULL, "outside our namespace" },
	{ "0::/a..b", "", "/a..b", "dots in a name" },
	{ "0:\n\n", "", NULL, "cut short" },
};

START_TEST(finds_the_path)
{
	AUTO(free) char *text = strdup(paths[_i].text);
	const char *path = cgroup_parse_path(text, paths[_i].controller), *wanted = paths[_i].path;

	ck_assert_msg(path && wanted ? !strcmp(path, wanted) : path == wanted, "%s", paths[_i].reason);
}
END_TEST

START_TEST(finds_each_counter_among_keys_that_begin_alike)
{
	uint64_t seed = _i + 1;
	int64_t oom = unit_random(&seed, 1000), kills = (int64_t)unit_random(&seed, 1 << 30) << 20;
	char text[128];

	snprintf(text, sizeof(text), "oom_kill_disable 1\nunder_oom 0\noom_kill %lld\noom %lld\n",
		 (long long)kills, (long long)oom);
	ck_assert_int_eq(cgroup_parse_number(text, "oom"), oom);
	ck_assert_int_eq(cgroup_parse_number(text, "oom_kill"), kills);
	ck_assert_int_eq(cgroup_parse_number(text, "max"), -ENOENT);
	ck_assert_int_eq(cgroup_parse_number(text, NULL), -EINVAL);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, finds_the_path, 0, COUNT_OF(paths));
	tcase_add_loop_test(tests, finds_each_counter_among_keys_that_begin_alike, 0, 8);
}
