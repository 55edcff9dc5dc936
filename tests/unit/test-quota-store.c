#include <sys/resource.h>

#include "fs/context/quota-store.h"
#include "fs/context/usage-file.h"
#include "tests/unit/volume-fixture.h"

#define STATE ".workfs/contexts/demo/"
#define FIRST_FOLDERS 6

static struct usage usage_of(struct volume *volume, const char *id)
{
	struct usage usage = { 0 };
	struct fault fault;

	ASSERT_OK(quota_store_read(volume, id, &usage, &fault), &fault);
	return usage;
}

static struct usage recounted(struct context *context)
{
	struct fault fault;

	ASSERT_OK(quota_store_recount(context, &fault), &fault);
	return usage_of(context->volume, context->id);
}

static const struct {
	const char *reason, *script;
	int64_t bytes, inodes;
} trees[] = {
	{ "a new context has only its folders", "true", 0, 0 },
	{ "holes count", "truncate -s 1G demo/f", 1 << 30, 1 },
	{ "a hard link counts only as a name", "echo abc > demo/f; ln demo/f demo/data/g", 4, 2 },
	{ "a link counts as its text, and is not followed", "ln -s /usr demo/l", 4, 1 },
	{ "folders and FIFOs have no bytes", "mkdir demo/d; mkfifo demo/d/p", 0, 2 },
	{ "scratch and HOME count", "echo > demo/.scratch/f; echo > demo/.home/f", 2, 2 },
	{ "only the top .context.json is free", "echo > demo/data/.context.json", 1, 1 },
	{ "git state counts, and no other", "mkdir " STATE "git; echo | tee " STATE "git/f > " STATE "f", 1,
	  1 },
	{ "deeper than there are descriptors", "mkdir -p demo/$(printf 'd/%.0s' $(seq 1500))", 0, 1500 },
};

START_TEST(what_counts)
{
	AUTO(volume_close) struct volume *volume = fixture_volume();
	AUTO(context_close) struct context *context = fixture_context(volume, "demo");
	struct rlimit limit;
	struct usage usage;

	fixture_shell(trees[_i].script);
	ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &limit), 0);
	ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 32, limit.rlim_max }), 0);
	usage = recounted(context);
	ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);
	ck_assert_msg(usage.bytes == trees[_i].bytes && usage.inodes == trees[_i].inodes + FIRST_FOLDERS,
		      "%s", trees[_i].reason);
}
END_TEST

START_TEST(a_folder_that_cannot_be_read_hides_nothing)
{
	fixture_leave_root();
	AUTO(volume_close) struct volume *volume = fixture_volume();
	AUTO(context_close) struct context *context = fixture_context(volume, "demo");

	fixture_shell("echo abc > demo/data/f");
	ck_assert_int_eq(recounted(context).bytes, 4);
	fixture_shell("chmod 0 demo/data");
	ck_assert_int_eq(recounted(context).bytes, 4);
}
END_TEST

START_TEST(a_count_ends_at_its_bound)
{
	AUTO(volume_close) struct volume *volume = fixture_volume();
	AUTO(context_close) struct context *context = fixture_context(volume, "demo");
	atomic_bool gives_up = false;
	struct usage_scan_bound bound = { FIRST_FOLDERS + 2, &gives_up };
	struct amount found;

	fixture_shell("touch demo/data/a demo/data/b");
	ck_assert_int_eq(usage_scan_bounded(context, NULL, bound, &found), 0);
	bound.inodes--;
	ck_assert_int_eq(usage_scan_bounded(context, NULL, bound, &found), -ECANCELED);
	bound.inodes = 0;
	gives_up = true;
	ck_assert_int_eq(usage_scan_bounded(context, NULL, bound, &found), -ECANCELED);
}
END_TEST

START_TEST(limits_are_kept)
{
	AUTO(volume_close) struct volume *volume = fixture_volume();
	AUTO(context_close) struct context *context = fixture_context(volume, "demo");
	struct usage usage = usage_of(volume, "missing");
	struct fault fault;

	ck_assert(usage.limits.bytes == -1 && usage.bytes == -1 && !fixture_mode(".workfs/contexts/missing"));
	fixture_shell("rm -f " STATE "limits.json");
	ASSERT_OK(quota_store_set_limits(context, &(struct limits){ 0, -1 }, false, &fault), &fault);
	ASSERT_OK(quota_store_set_limits(context, &(struct limits){ 5, INT64_MAX }, true, &fault), &fault);
	unit_write_file(STATE USAGE_FILE, "damaged");
	usage = usage_of(volume, "demo");
	ck_assert(usage.limits.bytes == 0 && usage.limits.inodes == INT64_MAX && usage.bytes == -1);
	ck_assert_int_eq(recounted(context).inodes, FIRST_FOLDERS);
	unit_write_file(STATE "limits.json", "{\"version\": 2, \"bytes\": 1, \"inodes\": 1}");
	ASSERT_FAULT(quota_store_read(volume, "demo", &usage, &fault), &fault, -EBADMSG, "newer workfs");
}
END_TEST

static struct usage_file *begun(struct context *context)
{
	struct usage_file *usage_file = NULL;

	ck_assert_int_eq(usage_file_open(context, &usage_file), 0);
	ck_assert_int_eq(usage_file_begin(usage_file), 0);
	return usage_file;
}

START_TEST(a_slice_counts_as_used_once_its_view_is_dead)
{
	AUTO(volume_close) struct volume *volume = fixture_volume();
	AUTO(context_close) struct context *context = fixture_context(volume, "demo");
	struct usage_file *dead = begun(context);
	AUTO(usage_file_close) struct usage_file *usage_file = NULL;

	ck_assert_int_eq(usage_file_take_slot(dead), 0);
	dead->page.slots[dead->slot] = (struct slot){ .state = SLOT_CHANGING, .slice = { 100, 1 } };
	ck_assert_int_eq(usage_file_commit(dead), 0);
	usage_file = begun(context);
	ck_assert(usage_file->page.head.used.bytes == 0 && usage_file_slices(usage_file).bytes == 100);
	ck_assert_int_eq(usage_file_commit(usage_file), 0);
	usage_file_close(dead);
	ck_assert_int_eq(usage_file_begin(usage_file), 0);
	ck_assert(usage_file->page.head.used.bytes == 100 && usage_file->page.head.is_stale &&
		  !usage_file_slices(usage_file).bytes);
}
END_TEST

START_TEST(usage_from_before_a_restart_is_not_trusted)
{
	AUTO(volume_close) struct volume *volume = fixture_volume();
	AUTO(context_close) struct context *context = fixture_context(volume, "demo");
	AUTO(usage_file_close) struct usage_file *usage_file = begun(context);

	usage_file_record_count(usage_file, (struct amount){ 1, 1 }, true);
	ck_assert_int_eq(usage_file_commit(usage_file), 0);
	usage_file->boot++;
	ck_assert_int_eq(usage_file_begin(usage_file), 0);
	ck_assert(!usage_file->page.head.is_counted);
}
END_TEST

START_TEST(any_damage_to_the_head_is_noticed)
{
	AUTO(volume_close) struct volume *volume = fixture_volume();
	AUTO(context_close) struct context *context = fixture_context(volume, "demo");
	AUTO(usage_file_close) struct usage_file *usage_file = begun(context);
	size_t first = offsetof(struct usage_head, checksum);
	uint64_t seed = 1;

	ck_assert_int_eq(usage_file_commit(usage_file), 0);
	ck_assert_int_eq(usage_file_check(&usage_file->page, USAGE_FILE_SIZE), 0);
	for (int i = 0; i < 1000; i++) {
		struct usage_page page = usage_file->page;

		((uint8_t *)&page)[first + unit_random(&seed, sizeof(page.head) - first)] ^=
			1 + unit_random(&seed, 255);
		ck_assert_int_eq(usage_file_check(&page, USAGE_FILE_SIZE), -EBADMSG);
	}
	usage_file->page.head.version++;
	ck_assert_int_eq(usage_file_check(&usage_file->page, USAGE_FILE_SIZE), -EPROTO);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, what_counts, 0, COUNT_OF(trees));
	tcase_add_test(tests, a_folder_that_cannot_be_read_hides_nothing);
	tcase_add_test(tests, a_count_ends_at_its_bound);
	tcase_add_test(tests, limits_are_kept);
	tcase_add_test(tests, a_slice_counts_as_used_once_its_view_is_dead);
	tcase_add_test(tests, usage_from_before_a_restart_is_not_trusted);
	tcase_add_test(tests, any_damage_to_the_head_is_noticed);
}
