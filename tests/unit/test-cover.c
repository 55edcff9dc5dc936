#include <string.h>

#include "sched/init/cover.h"
#include "tests/unit/unit.h"

static int listing_error;

struct dirent *__real_readdir64(DIR *dir);
struct dirent *__wrap_readdir64(DIR *dir);

struct dirent *__wrap_readdir64(DIR *dir)
{
	errno = listing_error;
	return listing_error ? NULL : __real_readdir64(dir);
}

static const struct {
	int error, result, found;
	const char *reason;
} listings[] = {
	{ 0, 0, 1, "the match is found" },
	{ EIO, -EIO, 0, "a match may have been missed, so the job must not run" },
	{ EACCES, 0, 0, "the job can't list it either" },
};

static int count_match(const char *path, void *data)
{
	ck_assert_str_eq(basename(path), "a.key");
	++*(int *)data;
	return 0;
}

START_TEST(a_failed_listing_is_not_taken_for_an_empty_one)
{
	int found = 0, result;

	unit_write_file("a.key", "");
	listing_error = listings[_i].error;
	result = cover_search(unit_dir(), "*.key", count_match, &found);
	listing_error = 0;
	ck_assert_msg(result == listings[_i].result && found == listings[_i].found, "%s",
		      listings[_i].reason);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, a_failed_listing_is_not_taken_for_an_empty_one, 0, COUNT_OF(listings));
}
