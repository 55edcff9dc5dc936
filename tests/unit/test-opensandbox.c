#include "tests/unit/opensandbox-properties.h"
#include "tests/unit/unit.h"

START_TEST(any_text_is_cut_and_quoted_alike)
{
	static const char *const words[] = { "\n",        "\r",   "'",     "\\",    "a", "é", "; } || exit; ",
					     "{ export ", "\xff", "\n{\n", "\n}\n", "=", "%", "%0A" };
	unsigned seed = 1;

	for (int round = 0; round < 5000; round++) {
		AUTO(buffer_clear) struct buffer text = { 0 };

		for (int count = rand_r(&seed) % 16; count > 0; count--) {
			const char *word = words[(size_t)rand_r(&seed) % COUNT_OF(words)];

			buffer_append(&text, word, strlen(word));
		}
		ck_assert_msg(opensandbox_properties_hold(buffer_front(&text), buffer_size(&text)),
			      "round %d", round);
	}
}
END_TEST

START_TEST(zeros_after_a_brace_end_no_record)
{
	static const char log[] = "{\nA=1\n}\0\0\n";
	AUTO(json_decref) json_t *state = session_log_read(log, sizeof(log) - 1);

	ck_assert_uint_eq(json_object_size(state), 0);
}
END_TEST

static void count_whole_characters(void *data, const char *line, size_t size)
{
	ck_assert(size <= LINE_SIZE_MAX && jsonx_is_utf8(line, size));
	*(size_t *)data += size;
}

START_TEST(a_long_line_is_cut_between_characters)
{
	struct line_cutter cutter = { 0 };
	size_t total = 0;

	for (size_t i = 0; i < LINE_SIZE_MAX; i++)
		line_cutter_feed(&cutter, "€", 3, count_whole_characters, &total);
	line_cutter_flush(&cutter, count_whole_characters, &total);
	ck_assert_uint_eq(total, 3 * LINE_SIZE_MAX);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_test(tests, zeros_after_a_brace_end_no_record);
	tcase_add_test(tests, any_text_is_cut_and_quoted_alike);
	tcase_add_test(tests, a_long_line_is_cut_between_characters);
}
