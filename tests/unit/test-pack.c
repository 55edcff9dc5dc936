#include "fs/context/pack.h"
#include "tests/unit/pack-properties.h"
#include "tests/unit/volume-fixture.h"

#define STATE ".workfs/contexts/a/"
#define DUE "{\"context_id\": \"a\", \"last_accessed_at\": \"2020-02-14T10:00:00Z\", \"ttl_days\": 7}"

static struct fault fault;
static struct expiry expiry;

/* Called once the archive has been written, and before the commit. */
static void (*meanwhile)(struct volume *volume);
static int check_result;

static int check_as_told(void *data, int files_fd, int state_fd, struct fault *ret_fault)
{
	(void)data, (void)files_fd, (void)state_fd;
	return check_result < 0 ? fault_say(ret_fault, check_result, "changed") : 0;
}

static int pack_a(struct volume *volume)
{
	AUTO(close) int files_fd = open("a", O_RDONLY | O_CLOEXEC);
	AUTO(pack_close) struct pack pack = PACK_CLOSED;
	AUTO(json_decref) json_t *result = NULL;
	struct pack_request request = { .op = PACK_WRITE, .files_fd = files_fd, .context_id = "a" };

	expiry = (struct expiry){ 0 };
	if (pack_begin(&pack, volume, "a", &fault) < 0)
		return fault.code;
	request.archive_fd = pack.archive_fd;
	request.state_fd = pack.state_fd;
	if (pack_write(&request, &result, &fault) < 0)
		return fault.code;
	if (meanwhile)
		meanwhile(volume);
	return pack_commit(&pack, &expiry, check_as_told, NULL, &fault);
}

static int unpack_a(struct volume *volume)
{
	AUTO(pack_close) struct pack pack = PACK_CLOSED;
	AUTO(json_decref) json_t *result = NULL;
	struct pack_request request = { .op = PACK_UNPACK };
	int r = unpack_begin(&pack, volume, "a", &fault);

	if (r <= 0)
		return r;
	request.archive_fd = pack.archive_fd;
	request.files_fd = pack.tree_fd;
	return pack_read(&request, &result, &fault) < 0 ? fault.code : unpack_commit(&pack, &fault);
}

/* As small as it can be, since the tests take a turn for each system call. */
static struct volume *volume_with_work(void)
{
	fixture_shell("mkdir -p a " STATE "git; echo work >a/work; echo stash >" STATE "git/stash;"
		      "echo receipts >" STATE "receipts.db; echo grants >" STATE "grants.json;"
		      "echo 1 >.workfs/format");
	unit_write_file("a/" CONTEXT_FILE, DUE);
	return fixture_volume();
}

static void expect_whole(void)
{
	fixture_expect_text("a/work", "work\n");
	fixture_expect_text(STATE "git/stash", "stash\n");
	fixture_expect_text(STATE "receipts.db", "receipts\n");
	fixture_expect_text(STATE "grants.json", "grants\n");
	ck_assert(!fixture_mode(STATE "packed") && !fixture_mode(STATE PACK_ARCHIVE));
	ck_assert_int_eq(fixture_count("a"), 2);
}

/* Either the next use or a sweep comes first. Half a context must never open. */
static void recover(struct volume *volume, int step)
{
	bool is_packed = pack_find(volume, "a", &(struct stat){ 0 }) > 0;

	if (!is_packed)
		expect_whole();
	if (step % 2)
		ASSERT_OK(volume_sweep(volume, &fault), &fault);
	ASSERT_OK(unpack_a(volume), &fault);
	expect_whole();
	ASSERT_OK(volume_sweep(volume, &fault), &fault);
	ck_assert(!fixture_mode(STATE "pack.tmp") && fixture_count(".workfs/trash") == 0);
}

START_TEST(killed_packing_loses_nothing)
{
	AUTO(volume_close) struct volume *volume = volume_with_work();
	int step = 0;

	for (; fixture_kill_at(step, EVERY_CHANGE, pack_a, volume); step++)
		recover(volume, step);
	ck_assert(step > 50 && !fixture_mode("a") && !fixture_mode(STATE "git"));
	recover(volume, 0);
}

START_TEST(killed_unpacking_loses_nothing)
{
	AUTO(volume_close) struct volume *volume = volume_with_work();
	bool was_killed = true;
	int step = 0;

	for (; was_killed; step++) {
		ASSERT_OK(pack_a(volume), &fault);
		ck_assert(expiry.is_done);
		was_killed = fixture_kill_at(step, EVERY_CHANGE, unpack_a, volume);
		recover(volume, step);
	}
	ck_assert_int_gt(step, 50);
}

static void use_a(struct volume *volume)
{
	(void)volume;
	unit_write_file("a/" CONTEXT_FILE, "{\"context_id\": \"a\", \"ttl_days\": 0}");
}

START_TEST(a_use_just_before_the_locks_wins)
{
	AUTO(volume_close) struct volume *volume = volume_with_work();

	meanwhile = use_a;
	ASSERT_OK(pack_a(volume), &fault);
	ck_assert(!expiry.is_done && expiry.verdict == VERDICT_FOREVER);
	expect_whole();
}

START_TEST(files_that_changed_go_back)
{
	AUTO(volume_close) struct volume *volume = volume_with_work();

	check_result = -EBUSY;
	ASSERT_FAULT(pack_a(volume), &fault, -EBUSY, "changed");
	expect_whole();
}

START_TEST(a_damaged_archive_is_refused_or_reads_the_same)
{
	AUTO(volume_close) struct volume *volume = volume_with_work();
	char good[4096], bad[sizeof(good)];
	uint64_t seed = 13;
	int refused = 0;

	for (int round = 0; round < 60; round++) {
		AUTO(close) int fd = -1;
		ssize_t size, kept;

		if (fixture_mode("a"))
			ASSERT_OK(pack_a(volume), &fault);
		fd = open(STATE PACK_ARCHIVE, O_RDWR | O_CLOEXEC);
		size = read(fd, good, sizeof(good));
		ck_assert(size > 0 && size < (ssize_t)sizeof(good));
		memcpy(bad, good, size);
		((unsigned char *)bad)[unit_random(&seed, size)] ^= round % 2 << unit_random(&seed, 8);
		kept = round % 2 ? size : unit_random(&seed, size);
		ck_assert(pwrite(fd, bad, kept, 0) == kept && ftruncate(fd, kept) == 0);
		if (unpack_a(volume) < 0) {
			refused++;
			ck_assert(!fixture_mode("a") && pwrite(fd, good, size, 0) == size);
			ASSERT_OK(unpack_a(volume), &fault);
		}
		expect_whole();
	}
	ck_assert_int_gt(refused, 50);
}

START_TEST(an_import_stays_inside_and_within_limits)
{
	uint64_t seed = 7;
	int taken = 0;

	for (int round = 0; round < 600; round++) {
		uint8_t choices[24];
		int r;

		for (size_t i = 0; i < sizeof(choices); i++)
			choices[i] = unit_random(&seed, i % 4 == 1 && round % 2 ? 5 : 256);
		r = forged_import_of(choices, unit_random(&seed, sizeof(choices) + 1));
		ck_assert_msg(r >= 0, "round %d", round);
		taken += r;
	}
	ck_assert(taken > 50 && taken < 550);
}

static const struct {
	uint8_t choices[16];
	size_t size;
	int taken;
	const char *reason;
} forgeries[] = {
	{ { 2, 0, 11, 0 }, 4, 1, "a link may lead anywhere" },
	{ { 2, 0, 11, 0, 0, 4, 9, 6 }, 8, 0, "a file beyond a link" },
	{ { 2, 0, 11, 0, 3, 1, 2, 0 }, 8, 0, "a hard link through a link" },
	{ { 2, 0, 12, 0, 0, 0, 9, 6 }, 8, 0, "a file in the place of a link" },
	{ { 2, 0, 11, 0, 1, 0, 0, 7 }, 8, 0, "a folder in the place of a link" },
	{ { 0, 14, 9, 6 }, 4, 0, "dots" },
	{ { 2, 8, 11, 0 }, 4, 0, "a link among workfs's own files" },
	{ { 0, 9, 9, 6 }, 4, 0, "a lock" },
	{ { 7, 0, 0, 6 }, 4, 0, "a device" },
	{ { 0, 0, 9, 63 }, 4, 1, "set-id bits are dropped" },
	{ { 0, 0, 255, 6, 1, 1, 0, 7, 0, 3, 255, 6, 0, 1, 255, 6 }, 16, 0, "over the quota" },
};

START_TEST(forged_members_do_no_harm)
{
	ck_assert_msg(forged_import_of(forgeries[_i].choices, forgeries[_i].size) == forgeries[_i].taken,
		      "%s", forgeries[_i].reason);
}

void unit_register(TCase *tests)
{
	tcase_set_timeout(tests, 100);
	tcase_add_test(tests, killed_packing_loses_nothing);
	tcase_add_test(tests, killed_unpacking_loses_nothing);
	tcase_add_test(tests, a_use_just_before_the_locks_wins);
	tcase_add_test(tests, files_that_changed_go_back);
	tcase_add_test(tests, a_damaged_archive_is_refused_or_reads_the_same);
	tcase_add_test(tests, an_import_stays_inside_and_within_limits);
	tcase_add_loop_test(tests, forged_members_do_no_harm, 0, COUNT_OF(forgeries));
}
