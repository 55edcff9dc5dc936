#include "tests/unit/place-properties.h"
#include "tests/unit/unit.h"

static const struct {
	const char *why, *path;
	int result;
} rows[] = {
	{ "the context itself", "", 0 },
	{ "an absolute link stays in the view", "a/d/f", 0 },
	{ "dots go up from a link's target", "k/../../f", 0 },
	{ "a link into scratch", "t/d/b", 0 },
	{ "above /tmp is the root, not the context", "/tmp/../f", -EACCES },
	{ "out of the context and back", "../c/f", 0 },
	{ "above the root is the root", "r/../../tmp/f", 0 },
	{ "the git folders", "g/d/f", 0 },
	{ "another context", "../o", -EACCES },
	{ "a link to another context", "p", -EACCES },
	{ "a link to the host", "x", -EACCES },
	{ "the volume itself", "u", -EACCES },
	{ "a link to itself", "l", -ELOOP },
	{ "a link to nothing", "m", -ENOENT },
	{ "dots don't undo a missing name", "none/../f", -ENOENT },
	{ "dots don't undo a file", "f/../f", -ENOTDIR },
	{ "a slash after a file", "b/", -ENOTDIR },
};

static int stage_open(void)
{
	int fd = open(".", O_PATH | O_CLOEXEC);

	ck_assert(stage_make(fd));
	return fd;
}

START_TEST(paths_lead_where_a_job_would_go)
{
	AUTO(close) int root_fd = stage_open();
	int result;

	ck_assert_msg(place_agrees_with_kernel(root_fd, rows[_i].path, true, &result), "%s", rows[_i].why);
	ck_assert_msg(result == rows[_i].result, "%s: %d", rows[_i].why, result);
}
END_TEST

START_TEST(random_paths_agree_with_the_kernel)
{
	static const char *const starts[] = { "", "", "/", "/v/c/", "/tmp/", "/v/.repos/" };
	static const char *const names[] = { "",  ".", "..", "..", "a", "b", "c", "d",   "d",
					     "d", "f", "g",  "k",  "l", "m", "o", "p",   "r",
					     "s", "t", "u",  "v",  "x", "e", "z", "tmp", ".scratch" };
	AUTO(close) int root_fd = stage_open();
	unsigned found = 0, refused = 0;
	uint64_t seed = 1;

	for (int round = 0; round < 20000; round++) {
		char path[128];
		int size = snprintf(path, sizeof(path), "%s", starts[unit_random(&seed, COUNT_OF(starts))]);
		int result;

		for (unsigned left = 1 + unit_random(&seed, 6); left > 0; left--)
			size += snprintf(path + size, sizeof(path) - size, "%s%s",
					 names[unit_random(&seed, COUNT_OF(names))], left > 1 ? "/" : "");
		if (!place_agrees_with_kernel(root_fd, path, round % 2, &result))
			ck_abort_msg("\"%s\", following %d: %d", path, round % 2, result);
		found += result == 0;
		refused += result == -EACCES;
	}
	ck_assert_uint_gt(found, 1000);
	ck_assert_uint_gt(refused, 1000);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, paths_lead_where_a_job_would_go, 0, COUNT_OF(rows));
	tcase_add_test(tests, random_paths_agree_with_the_kernel);
}
