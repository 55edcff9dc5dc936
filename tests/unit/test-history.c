#include "tests/unit/history-properties.h"
#include "tests/unit/unit.h"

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
	tcase_add_loop_test(tests, an_index_may_differ_only_in_what_git_caches, 2, 5);
	tcase_add_loop_test(tests, amending_changes_the_change_time_and_number_of_a_sound_index, 2, 5);
}
