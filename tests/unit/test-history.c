#include "base/path.h"
#include "fs/history/prune.h"
#include "tests/unit/history-properties.h"
#include "tests/unit/volume-fixture.h"

static const struct {
	const char *text;
	int result;
	const char *reason;
} names[] = {
	{ "1-10-20-3e8-2-0-0123456789ab", 0, "a closed one" },
	{ "1-10-0-0-0-1-0123456789ab", 0, "an open undo" },
	{ "2-anything", -EPROTO, "a newer format" },
	{ "1-010-20-3e8-2-0-0123456789ab", -EINVAL, "it could not be opened under its own name" },
	{ "1-10-20-3e8-2-0-0123456789abc", -EINVAL, "the id is too long" },
	{ "1-10-20--1-2-0-0123456789ab", -EINVAL, "a negative size" },
	{ ".nfs0001", -EINVAL, "NFS's own" },
	{ "", -EINVAL, "nothing" },
};

START_TEST(only_a_journals_name_is_taken)
{
	struct step_name name;

	ck_assert_msg(step_name_parse(names[_i].text, &name) == names[_i].result, "%s", names[_i].reason);
	check_step_name(names[_i].text);
}
END_TEST

static const char *const bad_paths[] = { "/a", "a/", "a//b", "a/../b", ".", "a/." };

START_TEST(a_path_that_could_lead_elsewhere_ends_a_journal)
{
	struct journal journal = { 0 };

	journal_add(&journal, &(struct record_head){ .type = RECORD_INTENT }, "a/..b", NULL, NULL);
	journal_add(&journal, &(struct record_head){ .type = RECORD_INTENT }, bad_paths[_i], NULL, NULL);
	ck_assert_int_eq(check_journal(buffer_front(&journal.unwritten), buffer_size(&journal.unwritten)), 1);
	buffer_clear(&journal.unwritten);
}
END_TEST

static void bytes_draw(uint64_t *seed, unsigned char *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		bytes[i] = unit_random(seed, 256);
}

START_TEST(any_records_make_a_model_and_damage_ends_them)
{
	uint64_t seed = 16;

	for (int round = 0; round < 2000; round++) {
		struct journal journal = { 0 };
		unsigned char bytes[6 * 30];
		size_t size, at;

		bytes_draw(&seed, bytes, sizeof(bytes));
		journal_from_bytes(bytes, sizeof(bytes), &journal);
		size = buffer_size(&journal.unwritten);
		at = unit_random(&seed, size);
		ck_assert_int_eq(check_journal(journal.unwritten.data, size), 30);
		ck_assert_int_lt(check_journal(journal.unwritten.data, at), 30);
		journal.unwritten.data[at] ^= (char)(1 + unit_random(&seed, 255));
		ck_assert_int_lt(check_journal(journal.unwritten.data, size), 30);
		check_xattrs((char *)bytes, unit_random(&seed, sizeof(bytes)));
		buffer_clear(&journal.unwritten);
	}
}
END_TEST

static const struct {
	int64_t born_after_us;
	bool is_same_file;
	const char *reason;
} births[] = {
	{ -1000000, true, "it is older than the record" },
	{ 3000000, true, "the record's clock may be that far behind" },
	{ 3000001, false, "someone has made the name again, and got the same number" },
};

/* A view server has died after recording the removal of a file, and a file of that number is there. */
START_TEST(a_removal_is_void_if_its_file_is_still_there)
{
	struct volume *volume = fixture_volume();
	struct context *context = fixture_context(volume, "demo");
	struct step_name name = { .begin_us = 1, .id = "0123456789ab" }, *closed;
	struct record_head head = { .type = RECORD_REMOVE, .mode = S_IFREG };
	struct journal journal = { 0 };
	struct record record;
	struct statx file;
	size_t count;

	fixture_shell("touch demo/file");
	ck_assert_int_eq(statx(AT_FDCWD, "demo/file", 0, STATX_INO | STATX_BTIME, &file), 0);
	head.ino = file.stx_ino;
	head.time_us =
		file.stx_btime.tv_sec * 1000000 + file.stx_btime.tv_nsec / 1000 - births[_i].born_after_us;
	close(history_store_open_lock(context));
	journal.fd = open_beneath(context->state_fd, STEP_PATH(&name), O_WRONLY | O_CREAT, 0600);
	ck_assert_int_eq(journal_add(&journal, &head, "demo/file", NULL, NULL), 0);
	ck_assert_int_eq(journal_write(&journal), 0);

	history_measure(context, &(struct history_totals){ 0 });
	ck_assert_int_eq(history_store_list(context, &closed, &count), 0);
	ck_assert(count == 1 && (closed->flags & STEP_IS_INTERRUPTED));
	AUTO(fclose) FILE *stream = step_open(context, closed);
	bool is_void = births[_i].is_same_file || !(file.stx_mask & STATX_BTIME);

	ck_assert_msg(journal_next(stream, &record) == !is_void, "%s", births[_i].reason);
	free(closed);
	close(journal.fd);
	buffer_clear(&journal.unwritten);
	context_close(context);
	volume_close(volume);
}
END_TEST

/* One entry, named "file", and then the checksum. */
START_TEST(an_index_may_differ_only_in_what_git_caches)
{
	unsigned char index[12 + 72 + 20] = {
		'D', 'I', 'R', 'C', [7] = _i, [11] = 1, [12 + 26] = 0x81, [12 + 61] = 4
	};
	size_t size = _i == 4 ? sizeof(index) - 4 : sizeof(index);
	uint64_t seed = _i;

	memcpy(index + 12 + 62 + (_i == 4), "file", 5);
	for (size_t at = 0; at < size; at++) {
		bool is_cached =
			(at >= 12 && at < 12 + 24) || (at >= 12 + 28 && at < 12 + 40) || at >= size - 20;
		unsigned char other[sizeof(index)];

		memcpy(other, index, sizeof(index));
		other[at] ^= 1 + unit_random(&seed, 255);
		ck_assert_msg(git_index_equal(index, other, size) == is_cached, "byte %zu", at);
		check_index(other, size);
		check_index(index, at);
		check_amending(other, size);
		check_amending(index, at);
	}
}
END_TEST

START_TEST(amending_changes_the_change_time_and_number_of_a_sound_index)
{
	unsigned char index[12 + 72 + 20] = {
		'D', 'I', 'R', 'C', [7] = _i, [11] = 1, [12 + 26] = 0x81, [12 + 61] = 4
	};
	size_t size = _i == 4 ? sizeof(index) - 4 : sizeof(index);
	unsigned char wanted[sizeof(index)];

	memcpy(index + 12 + 62 + (_i == 4), "file", 5);
	ck_assert(!git_index_amend_data(index, size, stat_invert));
	memcpy(wanted, index, sizeof(index));
	memset(wanted + 12, 0xff, 8);
	memset(wanted + 12 + 20, 0xff, 4);
	index_seal(wanted, size);
	index_seal(index, size);
	ck_assert(git_index_amend_data(index, size, stat_invert));
	ck_assert_mem_eq(index, wanted, size);

	/* It claims a second entry. */
	index[11] = 2;
	index_seal(index, size);
	ck_assert(!git_index_amend_data(index, size, stat_invert));
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, only_a_journals_name_is_taken, 0, COUNT_OF(names));
	tcase_add_loop_test(tests, a_path_that_could_lead_elsewhere_ends_a_journal, 0, COUNT_OF(bad_paths));
	tcase_add_test(tests, any_records_make_a_model_and_damage_ends_them);
	tcase_add_loop_test(tests, a_removal_is_void_if_its_file_is_still_there, 0, COUNT_OF(births));
	tcase_add_loop_test(tests, an_index_may_differ_only_in_what_git_caches, 2, 5);
	tcase_add_loop_test(tests, amending_changes_the_change_time_and_number_of_a_sound_index, 2, 5);
}
