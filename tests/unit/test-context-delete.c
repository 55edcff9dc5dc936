#include <pthread.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include "base/tree.h"
#include "tests/unit/volume-fixture.h"

#define RECEIPTS ".workfs/contexts/a/receipts.db"
#define WORK "a/data/work"

static struct fault fault;

static void expect_nothing_left(void)
{
	ck_assert_int_eq(fixture_mode("a"), 0);
	ck_assert_int_eq(fixture_count(".workfs/contexts"), 0);
	ck_assert_int_eq(fixture_count(".workfs/trash"), 0);
}

static void make_used_context(struct volume *volume)
{
	context_close(fixture_context(volume, "a"));
	unit_write_file(WORK, "work");
	unit_write_file(RECEIPTS, "receipts");
}

START_TEST(delete_refuses_while_open_or_leased)
{
	AUTO(volume_close) struct volume *volume = fixture_volume();
	struct context *context = fixture_context(volume, "a");
	struct lease *lease;

	ASSERT_FAULT(context_delete(volume, "a", &fault), &fault, -EBUSY, "in use");
	ASSERT_OK(lease_take(context, "node", "", NULL, &lease, &fault), &fault);
	context_close(context);
	ASSERT_FAULT(context_delete(volume, "a", &fault), &fault, -EBUSY, "in use");
	ck_assert_int_eq(fixture_count("a"), 7);
	lease_release(lease);
	ASSERT_OK(context_delete(volume, "a", &fault), &fault);
	expect_nothing_left();
	ASSERT_FAULT(context_delete(volume, "a", &fault), &fault, -ENOENT, "does not exist");
}

static const struct {
	const char *script, *reason;
} trees[] = {
	{ "mkdir a; touch a/file", "another tool's folder, never opened" },
	{ "mkdir -p .workfs/contexts/a; touch " RECEIPTS, "receipts whose folder another tool removed" },
	{ "mkdir a; ln -s ../other a/dir; ln -s ../other/kept a/file; ln other/kept a/hard", "links" },
	{ "mkdir -p a/b/c a/d; touch a/b/c/e a/d/f; chmod 0 a/b/c/e a/b/c a/b; chmod 555 a/d; chmod 0 a",
	  "modes" },
	{ "mkdir a; mkfifo a/fifo; touch 'a/new\nline' a/$(printf %0255d 0)", "odd entries" },
};

START_TEST(delete_removes_only_the_context)
{
	AUTO(volume_close) struct volume *volume = (fixture_leave_root(), fixture_volume());

	fixture_shell("mkdir other; echo kept >other/kept");
	fixture_shell(trees[_i].script);
	ck_assert_msg(context_delete(volume, "a", &fault) == 0, "%s: %s", trees[_i].reason, fault.text);
	expect_nothing_left();
	fixture_expect_text("other/kept", "kept\n");
}

static int create_a(struct volume *volume)
{
	return context_create(volume, "a", FIXTURE_DEFAULTS, &fault);
}

static int delete_a(struct volume *volume)
{
	return context_delete(volume, "a", &fault);
}

static void finish_by_sweep(struct volume *volume)
{
	ASSERT_OK(volume_sweep(volume, &fault), &fault);
}

static void finish_by_repeat(struct volume *volume)
{
	int r = context_delete(volume, "a", &fault);

	ck_assert_msg(r == 0 || r == -ENOENT, "%s", fault.text);
}

static void finish_by_create(struct volume *volume)
{
	ck_assert_int_eq(context_create(volume, "a", FIXTURE_DEFAULTS, &fault), 1);
	ck_assert(!fixture_mode(WORK) && !fixture_mode(RECEIPTS));
	finish_by_sweep(volume);
	ck_assert_int_eq(fixture_count("a"), 7);
	finish_by_repeat(volume);
}

static void finish_by_adoption(struct volume *volume)
{
	struct context *context;

	ck_assert_int_eq(mkdir("a", 0755), 0);
	ASSERT_OK(context_open(volume, "a", &context, &fault), &fault);
	ck_assert(!fixture_mode(RECEIPTS));
	context_close(context);
	finish_by_repeat(volume);
}

static void (*const finishers[])(struct volume *) = {
	finish_by_sweep,
	finish_by_repeat,
	finish_by_create,
	finish_by_adoption,
};

START_TEST(killed_delete_leaves_all_or_nothing)
{
	AUTO(volume_close) struct volume *volume = fixture_volume();
	int whole = 0, gone = 0;

	make_used_context(volume);
	for (int step = 0; fixture_kill_at(step, EVERY_CALL, delete_a, volume); step++) {
		if (fixture_mode("a")) {
			finish_by_sweep(volume);
			fixture_expect_text(WORK, "work");
			fixture_expect_text(RECEIPTS, "receipts");
			whole++;
			continue;
		}
		finishers[_i](volume);
		expect_nothing_left();
		make_used_context(volume);
		gone++;
	}
	ck_assert(whole > 10 && gone > 10);
	expect_nothing_left();
}

START_TEST(killed_create_shows_no_half_context)
{
	AUTO(volume_close) struct volume *volume = fixture_volume();
	int step = 0;

	for (; fixture_kill_at(step, EVERY_CALL, create_a, volume); step++) {
		bool was_made = fixture_mode("a");
		AUTO(json_decref) json_t *description = NULL;

		ck_assert_int_eq(fixture_count("a"), was_made ? 7 : -1);
		ck_assert_int_eq(context_create(volume, "a", FIXTURE_DEFAULTS, &fault), !was_made);
		ASSERT_OK(context_describe(volume, "a", &description, &fault), &fault);
		ck_assert_int_eq(json_object_size(description), 12);
		ASSERT_OK(context_delete(volume, "a", &fault), &fault);
		expect_nothing_left();
	}
	ck_assert_int_gt(step, 20);
}

static void *churn(void *volume)
{
	struct fault own;

	for (int round = 0; round < 30; round++) {
		struct context *context;
		int r;

		ASSERT_OK(context_create(volume, "a", FIXTURE_DEFAULTS, &own), &own);
		r = context_open(volume, "a", &context, &own);
		ck_assert_msg(r == 0 || r == -ENOENT, "%s", own.text);
		if (r == 0) {
			ck_assert_int_eq(fixture_count("a"), 7);
			ck_assert(context_is_current(context));
			context_close(context);
		}
		r = context_delete(volume, "a", &own);
		ck_assert_msg(r == 0 || r == -ENOENT || r == -EBUSY, "%s", own.text);
		ASSERT_OK(volume_sweep(volume, &own), &own);
	}
	return NULL;
}

START_TEST(create_delete_and_sweep_race)
{
	AUTO(volume_close) struct volume *volume = fixture_volume();
	pthread_t threads[4];

	for (size_t i = 0; i < COUNT_OF(threads); i++)
		ck_assert_int_eq(pthread_create(&threads[i], NULL, churn, volume), 0);
	for (size_t i = 0; i < COUNT_OF(threads); i++)
		pthread_join(threads[i], NULL);
	finish_by_repeat(volume);
	expect_nothing_left();
}

START_TEST(deep_and_wide_tree_needs_few_descriptors)
{
	AUTO(close) int top = open(".", O_RDONLY | O_CLOEXEC);
	struct rlimit old, few;

	for (int i = 0; i < 3000; i++)
		ck_assert(mkdir("deep", 0700) == 0 && chdir("deep") == 0);
	for (int i = 0; i < 2000; i++) {
		char name[32];

		snprintf(name, sizeof(name), "%d", i);
		ck_assert_int_eq(mkdir(name, 0700), 0);
		snprintf(name, sizeof(name), "%d/file", i);
		unit_write_file(name, "");
	}
	ck_assert(fchdir(top) == 0 && getrlimit(RLIMIT_NOFILE, &old) == 0);
	few = (struct rlimit){ fixture_count("/proc/self/fd") + 4, old.rlim_max };
	ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &few), 0);
	ASSERT_OK(tree_remove(top, "deep", &fault), &fault);
	ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &old), 0);
	ck_assert_int_eq(fixture_count("."), 0);
	ASSERT_OK(tree_remove(top, "deep", &fault), &fault);
}

static const char *const non_names[] = { "", ".", "..", "kept/.", "kept/file" };

START_TEST(tree_takes_only_a_name)
{
	AUTO(close) int fd = (fixture_shell("mkdir -p top/kept; touch top/kept/file"), open("top", O_RDONLY));

	ASSERT_FAULT(tree_remove(fd, non_names[_i], &fault), &fault, -EINVAL, "not the name");
	ck_assert(fixture_mode("top/kept/file"));
}

static void enter_mount_namespace(void)
{
	char uid_map[32], gid_map[32];

	snprintf(uid_map, sizeof(uid_map), "0 %u 1", geteuid());
	snprintf(gid_map, sizeof(gid_map), "0 %u 1", getegid());
	if (unshare(CLONE_NEWNS) < 0) {
		ck_assert_int_eq(unshare(CLONE_NEWUSER | CLONE_NEWNS), 0);
		unit_write_file("/proc/self/setgroups", "deny");
		unit_write_file("/proc/self/uid_map", uid_map);
		unit_write_file("/proc/self/gid_map", gid_map);
	}
	ck_assert_int_eq(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
}

START_TEST(delete_enters_no_mount)
{
	AUTO(volume_close) struct volume *volume = (enter_mount_namespace(), fixture_volume());

	make_used_context(volume);
	fixture_shell("mkdir other; echo kept >other/kept");
	ck_assert_int_eq(mount("other", "a", NULL, MS_BIND, NULL), 0);
	ASSERT_FAULT(context_delete(volume, "a", &fault), &fault, -EBUSY, "mount point");
	ck_assert_int_eq(umount("a"), 0);
	fixture_expect_text(RECEIPTS, "receipts");

	ck_assert_int_eq(mount("other", "a/repos", NULL, MS_BIND, NULL), 0);
	ASSERT_FAULT(context_delete(volume, "a", &fault), &fault, -EBUSY, "some of its files remain");
	fixture_shell("umount .workfs/trash/a@*/deleted/repos");
	finish_by_sweep(volume);
	expect_nothing_left();
	fixture_expect_text("other/kept", "kept\n");
}

void unit_register(TCase *tests)
{
	tcase_add_test(tests, delete_refuses_while_open_or_leased);
	tcase_add_loop_test(tests, delete_removes_only_the_context, 0, COUNT_OF(trees));
	tcase_add_loop_test(tests, killed_delete_leaves_all_or_nothing, 0, COUNT_OF(finishers));
	tcase_add_test(tests, killed_create_shows_no_half_context);
	tcase_add_test(tests, create_delete_and_sweep_race);
	tcase_add_test(tests, deep_and_wide_tree_needs_few_descriptors);
	tcase_add_loop_test(tests, tree_takes_only_a_name, 0, COUNT_OF(non_names));
	tcase_add_test(tests, delete_enters_no_mount);
}
