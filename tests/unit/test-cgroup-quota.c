#include "base/path.h"
#include "sched/sandbox/cgroup-quota.h"
#include "tests/unit/unit.h"

static const struct {
	const char *list, *file, *text;
	bool is_below;
	const char *reason;
} cases[] = {
	{ "0::/a/b\n", "a/b/cpu.max", "199999 100000\n", true, "just under two cores" },
	{ "0::/a/b\n", "a/b/cpu.max", "200000 100000\n", false, "two cores" },
	{ "0::/a/b\n", "a/b/cpu.max", "max 100000\n", false, "no limit" },
	{ "0::/a/b\n", "a/cpu.max", "50000 100000\n", true, "a group above" },
	{ "0::/a\n", "a/b/cpu.max", "50000 100000\n", false, "a group beneath" },
	{ "0::/elsewhere\n", "cpu.max", "50000 100000\n", true, "a container's own, at the root" },
	{ "0::/a\n", "a/cpu.max", "50000", false, "cut short" },
	{ "2:cpu,cpuacct:/a\n0::/\n", "cpu/a/cpu.cfs_quota_us", "150000\n", true, "v1" },
	{ "2:cpu,cpuacct:/a\n0::/\n", "cpu/a/cpu.cfs_quota_us", "-1\n", false, "v1, no limit" },
	{ "2:cpuset:/a\n", "cpu/a/cpu.cfs_quota_us", "150000\n", false, "another controller's path" },
};

START_TEST(finds_the_limit)
{
	ck_assert_int_eq(path_make_dirs("a/b", 0700) ?: path_make_dirs("cpu/a", 0700), 0);
	unit_write_file("cpu/a/cpu.cfs_period_us", "100000\n");
	unit_write_file("list", cases[_i].list);
	unit_write_file(cases[_i].file, cases[_i].text);
	ck_assert_msg(cgroup_quota_is_below("list", ".", 2) == cases[_i].is_below, "%s", cases[_i].reason);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, finds_the_limit, 0, COUNT_OF(cases));
}
