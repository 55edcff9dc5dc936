#include <string.h>

#include "base/verdict.h"
#include "fs/volume/lock-reach.h"
#include "tests/unit/unit.h"

#define OTHERS "4 1 0:4 / /a rw - nfs s:/ rw,nolock\n420 1 0:5 / /b rw - nfs s:/ rw,nolock\n"
#define MOUNT(rest) OTHERS "42 1 0:9 /sub /mnt/a\\040-\\040b rw shared:1 - " rest "\n"

static const struct {
	const char *reason, *table;
	int verdict;
	const char *words;
} cases[] = {
	{ "NFS's defaults", MOUNT("nfs4 s:/ rw,vers=4.1,local_lock=none"), VERDICT_PASSED, "nfs4" },
	{ "nolock", MOUNT("nfs s:/ rw,nolock,local_lock=all"), -ENOLCK, "option nolock" },
	{ "all", MOUNT("nfs s:/ rw,local_lock=all,addr=x"), -ENOLCK, "local_lock=all" },
	{ "flock alone", MOUNT("nfs s:/ rw,local_lock=flock"), -ENOLCK, "local_lock=flock" },
	{ "records alone", MOUNT("nfs s:/ local_lock=posix"), -ENOLCK, "local_lock=posix" },
	{ "an empty source", MOUNT("nfs  nolock"), -ENOLCK, "option nolock" },
	{ "a source is no option", MOUNT("nfs s:/a,nolock,b rw"), VERDICT_PASSED, "nfs" },
	{ "part of an option", MOUNT("nfs s:/ rw,xnolock,nolocks"), VERDICT_PASSED, "nfs" },
	{ "another type's option", MOUNT("nfs s:/ rw,noextend"), VERDICT_PASSED, "nfs" },
	{ "CIFS's defaults", MOUNT("cifs //s/a rw"), VERDICT_PASSED, "cifs" },
	{ "CIFS without locks", MOUNT("smb3 //s/a rw,nobrl"), -ENOLCK, "nobrl" },
	{ "9p before it had locks", MOUNT("9p a rw,version=9p2000.u"), -ENOLCK, "9p2000.u" },
	{ "9p's server decides", MOUNT("9p a rw,trans=virtio"), VERDICT_WARNING, "9p" },
	{ "GFS2", MOUNT("gfs2 /dev/a rw,localflocks"), -ENOLCK, "localflocks" },
	{ "FUSE that forwards", MOUNT("fuse.ceph-fuse ceph-fuse rw"), VERDICT_PASSED, "ceph-fuse" },
	{ "other FUSE", MOUNT("fuse.sshfs s: rw"), VERDICT_WARNING, "fuse.sshfs" },
	{ "a disk", MOUNT("ext4 /dev/a rw"), VERDICT_PASSED, "local" },
	{ "a line cut short", MOUNT("nfs"), VERDICT_WARNING, "not in" },
	{ "no such mount", OTHERS, VERDICT_WARNING, "not in" },
};

static int judge(const char *text, bool is_single_node, struct fault *fault)
{
	AUTO(free) char *table = strdup(text);

	ck_assert_ptr_nonnull(table);
	return lock_reach_judge(table, 42, is_single_node, fault);
}

START_TEST(test_cases)
{
	struct fault fault;
	int verdict = judge(cases[_i].table, false, &fault);

	ck_assert_msg(verdict == cases[_i].verdict && strstr(fault.text, cases[_i].words), "%s: %d, %s",
		      cases[_i].reason, verdict, fault.text);
	ck_assert_int_eq(strstr(fault.remedy, "single_node") != NULL, verdict != VERDICT_PASSED);
	ck_assert_int_eq(judge(cases[_i].table, true, &fault), VERDICT_PASSED);
}
END_TEST

START_TEST(test_an_option_counts_wherever_it_stands)
{
	static const char *const options[] = { "nolock", "rw", "lock", "nolock2", "x=nolock", "", "hard" };
	uint64_t seed = 1;

	for (int round = 0; round < 1000; round++) {
		char table[256] = OTHERS "42 1 0:9 / /c rw - nfs s:/ rw";
		bool is_local = false;
		struct fault fault;

		for (unsigned left = unit_random(&seed, 8); left > 0; left--) {
			unsigned pick = unit_random(&seed, COUNT_OF(options));
			size_t used = strlen(table);

			snprintf(table + used, sizeof(table) - used, ",%s", options[pick]);
			is_local |= pick == 0;
		}
		ck_assert_msg(judge(table, false, &fault) == (is_local ? -ENOLCK : VERDICT_PASSED), "%s",
			      table);
	}
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, test_cases, 0, COUNT_OF(cases));
	tcase_add_test(tests, test_an_option_counts_wherever_it_stands);
}
