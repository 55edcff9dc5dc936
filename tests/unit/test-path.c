#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/path.h"
#include "tests/unit/unit.h"

static const struct {
	const char *reason, *path;
	int flags, error;
} opens[] = {
	{ "a file", "sub/file", O_RDONLY, 0 },
	{ "a new file", "sub/new", O_WRONLY | O_CREAT, 0 },
	{ "dots that stay inside", "sub/../sub/file", O_RDONLY, 0 },
	{ "dots that leave", "../outside", O_RDONLY, -EXDEV },
	{ "an absolute path", "/", O_RDONLY, -EXDEV },
	{ "a final link", "link", O_RDONLY, -ELOOP },
	{ "a link on the way, even to a place inside", "link/file", O_RDONLY, -ELOOP },
	{ "a link itself", "link", O_PATH | O_NOFOLLOW, 0 },
	{ "creating through a dangling link", "dangling", O_WRONLY | O_CREAT, -ELOOP },
};

START_TEST(open_stays_beneath)
{
	AUTO(close) int top = -1, fd = -1;

	ck_assert_int_eq(path_make_dirs("top/sub", 0755), 0);
	unit_write_file("top/sub/file", "");
	unit_write_file("outside", "");
	ck_assert(symlink("sub", "top/link") == 0 && symlink("../missing", "top/dangling") == 0);
	top = open("top", O_PATH);
	fd = open_beneath(top, opens[_i].path, opens[_i].flags, 0600);
	ck_assert_msg((fd < 0 ? fd : 0) == opens[_i].error, "%s: %d", opens[_i].reason, fd);
	ck_assert(fd < 0 || fcntl(fd, F_GETFD) == FD_CLOEXEC);
}
END_TEST

static const struct {
	const char *reason, *path, *parent, *rest;
} beneaths[] = {
	{ "inside", "/a/b/c", "/a", "b/c" },
	{ "equal", "/a", "/a", "" },
	{ "a longer name is no child", "/ab", "/a", NULL },
	{ "above", "/a", "/a/b", NULL },
	{ "everything is beneath the root", "/a", "/", "a" },
	{ "the root itself", "/", "/", "" },
};

START_TEST(beneath)
{
	const char *rest = path_beneath(beneaths[_i].path, beneaths[_i].parent), *want = beneaths[_i].rest;
	AUTO(free) char *joined = rest && rest[0] ? path_join(beneaths[_i].parent, rest) : NULL;

	ck_assert_msg(rest && want ? strcmp(rest, want) == 0 : rest == want, "%s", beneaths[_i].reason);
	ck_assert(!joined || strcmp(joined, beneaths[_i].path) == 0);
}
END_TEST

START_TEST(make_dirs_gives_the_mode_to_the_last)
{
	struct stat status;

	umask(022);
	ck_assert_int_eq(path_make_dirs("a/b/c/", 0700), 0);
	ck_assert_int_eq(path_make_dirs("a/b/c", 0777), 0);
	ck_assert(stat("a/b", &status) == 0 && (status.st_mode & 0777) == 0755);
	ck_assert(stat("a/b/c", &status) == 0 && (status.st_mode & 0777) == 0700);
	unit_write_file("file", "");
	ck_assert_int_eq(path_make_dirs("file/a", 0700), -ENOTDIR);
}
END_TEST

START_TEST(programs_are_found_beside_this_one)
{
	AUTO(free) char *path = NULL;

	ck_assert_int_eq(path_find_program("no-such-program", &path), -ENOENT);
	ck_assert_int_eq(path_find_program(program_invocation_short_name, &path), 0);
	ck_assert(path[0] == '/' && access(path, X_OK) == 0);
}
END_TEST

START_TEST(dots_are_followed_while_others_rename)
{
	int fd = 0;
	pid_t renamer;

	ck_assert_int_eq(mkdir("down", 0700), 0);
	unit_write_file("up", "");
	unit_write_file("one", "");
	renamer = fork();
	ck_assert_int_ge(renamer, 0);
	while (renamer == 0)
		if (rename("one", "other") < 0 || rename("other", "one") < 0)
			_exit(1);
	for (int round = 0; round < 20000 && fd >= 0; round++)
		if ((fd = open_beneath(AT_FDCWD, "down/../up", O_PATH, 0)) >= 0)
			close(fd);
	kill(renamer, SIGKILL);
	waitpid(renamer, NULL, 0);
	ck_assert_int_ge(fd, 0);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, open_stays_beneath, 0, COUNT_OF(opens));
	tcase_add_loop_test(tests, beneath, 0, COUNT_OF(beneaths));
	tcase_add_test(tests, dots_are_followed_while_others_rename);
	tcase_add_test(tests, make_dirs_gives_the_mode_to_the_last);
	tcase_add_test(tests, programs_are_found_beside_this_one);
}
