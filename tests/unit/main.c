#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>

#include "base/path.h"
#include "tests/unit/unit.h"

static char *suite_dir, *test_dir;

const char *unit_dir(void)
{
	return test_dir;
}

void unit_write_file(const char *path, const char *text)
{
	FILE *file = fopen(path, "we");

	ck_assert_msg(file, "create %s", path);
	ck_assert_int_ge(fputs(text, file), 0);
	ck_assert_int_eq(fclose(file), 0);
}

unsigned unit_random(uint64_t *state, unsigned bound)
{
	*state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
	return (unsigned)(*state >> 33) % bound;
}

static void test_enter(void)
{
	free(test_dir);
	test_dir = path_join(suite_dir, "XXXXXX");
	ck_assert_ptr_nonnull(mkdtemp(test_dir));
	ck_assert_int_eq(chdir(test_dir), 0);
}

static void suite_remove(void)
{
	char *argv[] = { "sh", "-c", "chmod -R u+rwX \"$0\"; rm -rf --one-file-system \"$0\"", suite_dir,
			 NULL };
	pid_t pid;

	if (posix_spawnp(&pid, argv[0], NULL, NULL, argv, environ) == 0)
		waitpid(pid, NULL, 0);
}

int main(void)
{
	const char *temporary = getenv("TMPDIR");
	Suite *suite = suite_create(program_invocation_short_name);
	TCase *tests = tcase_create("unit");
	SRunner *runner;
	int failed;

	suite_dir = path_join(temporary ? temporary : "/tmp", "workfs-unit-XXXXXX");
	if (!suite_dir || !mkdtemp(suite_dir)) {
		perror("make a temporary folder");
		return 1;
	}
	tcase_set_timeout(tests, 60);
	tcase_add_checked_fixture(tests, test_enter, NULL);
	unit_register(tests);
	suite_add_tcase(suite, tests);
	runner = srunner_create(suite);
	srunner_run_all(runner, CK_NORMAL);
	failed = srunner_ntests_failed(runner);
	srunner_free(runner);
	suite_remove();
	return failed ? 1 : 0;
}
