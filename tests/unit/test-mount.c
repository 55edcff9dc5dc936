/* The mounts here have no server: nobody reads their /dev/fuse, so whatever asks them anything hangs. */
#include <fcntl.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "fs/view/common/mount.h"
#include "tests/unit/unit.h"

#define VIEW "fuse." MOUNT_SUBTYPE
#define USER 1

static struct fault fault;

static void namespace_enter(void)
{
	char uid_map[32], gid_map[32];

	snprintf(uid_map, sizeof(uid_map), "0 %u 1", geteuid());
	snprintf(gid_map, sizeof(gid_map), "0 %u 1", getegid());
	if (geteuid() != 0) {
		ck_assert_int_eq(unshare(CLONE_NEWUSER), 0);
		unit_write_file("/proc/self/setgroups", "deny");
		unit_write_file("/proc/self/uid_map", uid_map);
		unit_write_file("/proc/self/gid_map", gid_map);
	}
	ck_assert_int_eq(unshare(CLONE_NEWNS), 0);
	ck_assert_int_eq(mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
}

/* Returns the connection. */
static int fuse_mount(const char *source, const char *path, const char *type, uid_t owner)
{
	int fd = open("/dev/fuse", O_RDWR | O_NONBLOCK | O_CLOEXEC);
	char options[128];

	ck_assert_msg(fd >= 0, "open /dev/fuse: %s", strerror(errno));
	ck_assert(mkdir(path, 0755) == 0 || errno == EEXIST);
	snprintf(options, sizeof(options), "fd=%d,rootmode=40000,user_id=%u,group_id=%u", fd, owner, owner);
	ck_assert_int_eq(mount(source, path, type, 0, options), 0);
	return fd;
}

static bool is_mounted(const char *path)
{
	struct statx here, there;

	ck_assert_int_eq(statx(AT_FDCWD, ".", 0, 0, &here), 0);
	ck_assert_int_eq(statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &there), 0);
	return here.stx_dev_major != there.stx_dev_major || here.stx_dev_minor != there.stx_dev_minor;
}

static bool is_aborted(int connection)
{
	static char request[1 << 16];

	return read(connection, request, sizeof(request)) < 0 && errno == ENODEV;
}

static const struct {
	const char *reason, *folder, *spelling;
} spellings[] = {
	{ "a relative path", "view", "view" },
	{ "dots and a final slash", "view", ".//view/" },
	{ "a link on the way", "view", "here/view" },
	{ "bytes that the table escapes", "a b\t\n\\040\xff", "a b\t\n\\040\xff" },
};

START_TEST(remove_aborts_a_hung_view_in_use)
{
	int connection;

	namespace_enter();
	ck_assert_int_eq(symlink(".", "here"), 0);
	connection = fuse_mount("node", spellings[_i].folder, VIEW, 0);
	ck_assert_int_ge(open(spellings[_i].folder, O_PATH), 0);
	ASSERT_OK(mount_remove(spellings[_i].spelling, &fault), &fault);
	ck_assert_msg(!is_mounted(spellings[_i].folder) && is_aborted(connection), "%s",
		      spellings[_i].reason);
}
END_TEST

START_TEST(only_views_are_removed)
{
	namespace_enter();
	fuse_mount("node", "other", "fuse.other", 0);
	fuse_mount("node", "covered", VIEW, 0);
	fuse_mount("node", "covered", "fuse.other", 0);
	ASSERT_OK(mount_remove("missing/too", &fault), &fault);
	ASSERT_OK(mount_remove("other", &fault), &fault);
	ASSERT_OK(mount_remove_unused("other", &fault), &fault);
	ck_assert(is_mounted("other"));
	ck_assert_int_eq(mount_remove("covered", &fault), -EBUSY);
	ck_assert_int_eq(umount("covered"), 0);
	ck_assert(is_mounted("covered"));
}
END_TEST

static bool is_named_kept(const char *path, void *data)
{
	(void)data;
	return strcmp(strrchr(path, '/'), "/kept") == 0;
}

START_TEST(remove_all_goes_by_source)
{
	namespace_enter();
	close(fuse_mount(unit_dir(), "dead", VIEW, 0));
	fuse_mount(unit_dir(), "twice", VIEW, 0);
	fuse_mount(unit_dir(), "twice", VIEW, 0);
	fuse_mount("another node", "theirs", VIEW, 0);
	fuse_mount(unit_dir(), "other", "fuse.other", 0);
	fuse_mount(unit_dir(), "kept", VIEW, 0);
	ck_assert_int_eq(mount_remove_all(unit_dir(), is_named_kept, NULL, &fault), 0);
	ck_assert(!is_mounted("dead") && !is_mounted("twice") && is_mounted("theirs") && is_mounted("other"));
	ck_assert(is_mounted("kept"));
}
END_TEST

static void check_busy_view_stays(const char *path, int connection)
{
	int user = open(path, O_PATH);

	ck_assert_int_eq(mount_remove_unused(path, &fault), -EBUSY);
	ck_assert(is_mounted(path) && !is_aborted(connection));
	close(user);
	ASSERT_OK(mount_remove_unused(path, &fault), &fault);
	ck_assert(!is_mounted(path));
}

START_TEST(remove_unused_spares_a_busy_view)
{
	namespace_enter();
	check_busy_view_stays("view", fuse_mount("node", "view", VIEW, 0));
}
END_TEST

START_TEST(an_ordinary_user_goes_through_fusermount)
{
	int busy, hung;

	namespace_enter();
	ck_assert_int_eq(chmod("..", 0755) | chmod(".", 0755), 0);
	ck_assert(mount("none", "/sys/fs/fuse/connections", "fusectl", 0, NULL) == 0 || errno == EBUSY);
	busy = fuse_mount("node", "busy", VIEW, USER);
	hung = fuse_mount("node", "hung", VIEW, USER);
	fuse_mount("node", "root's", VIEW, 0);
	ck_assert_int_eq(setresgid(USER, USER, 0) | setresuid(USER, USER, 0), 0);

	check_busy_view_stays("busy", busy);
	ck_assert_int_ge(open("hung", O_PATH), 0);
	ASSERT_OK(mount_remove("hung", &fault), &fault);
	ck_assert(!is_mounted("hung") && is_aborted(hung));
	ck_assert_int_eq(mount_remove("root's", &fault), -EPERM);
	setenv("PATH", unit_dir(), 1);
	ck_assert_int_eq(mount_remove("root's", &fault), -ENOENT);
	ck_assert_str_eq(fault.remedy, "install the fuse3 package");

	/* LeakSanitizer has to trace this process as it exits. */
	ck_assert_int_eq(setresuid(0, 0, 0), 0);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, remove_aborts_a_hung_view_in_use, 0, COUNT_OF(spellings));
	tcase_add_test(tests, only_views_are_removed);
	tcase_add_test(tests, remove_all_goes_by_source);
	tcase_add_test(tests, remove_unused_spares_a_busy_view);
	if (geteuid() == 0 || getenv("CI"))
		tcase_add_test(tests, an_ordinary_user_goes_through_fusermount);
	else
		puts("skipped the test of fusermount3: only root can make mounts for another user");
}
