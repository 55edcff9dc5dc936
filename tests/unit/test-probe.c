#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "tests/unit/refuse.h"
#include "tools/doctor/probe-volume.h"

static const struct {
	const char *reason;
	int (*probe)(int here_fd, int there_fd, struct fault *fault);
	const char *words;
} cases[] = {
	{ "both get the flock", probe_flock, "granted while another was held" },
	{ "the locked file is missing", probe_record_locks, "open a locked file" },
	{ "both create the file", probe_exclusive_create, "created one file twice" },
	{ "the new file is missing", probe_visibility, "a file that the other mount made" },
};

static int folder_new(const char *name)
{
	ck_assert_int_eq(mkdir(name, 0700), 0);
	return open(name, O_RDONLY | O_DIRECTORY);
}

/* Two folders behave as two mounts that never hear of each other's changes. */
START_TEST(test_mounts_that_share_nothing)
{
	AUTO(close) int here_fd = folder_new("here");
	AUTO(close) int there_fd = folder_new("there");
	struct fault fault;

	ASSERT_OK(cases[_i].probe(here_fd, here_fd, &fault), &fault);
	ck_assert_int_lt(cases[_i].probe(here_fd, there_fd, &fault), 0);
	ck_assert_msg(strstr(fault.text, cases[_i].words), "%s: %s", cases[_i].reason, fault.text);
}
END_TEST

START_TEST(test_storage_without_rename)
{
	AUTO(close) int fd = folder_new("here");
	struct fault fault;

	refuse_system_call(SYS_renameat, EXDEV);
	ck_assert_int_eq(probe_rename(fd, &fault), -EXDEV);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, test_mounts_that_share_nothing, 0, COUNT_OF(cases));
	tcase_add_test(tests, test_storage_without_rename);
}
