#include <stdio.h>
#include <string.h>

#include "sched/files/replace.h"
#include "tests/unit/unit.h"

static const struct {
	const char *file, *old, *new;
	const char *result, *refusal, *reason;
} cases[] = {
	{ "a\r\nb\r\n", "a\nb", "A\nB", "A\r\nB\r\n", NULL, "CRLF stays" },
	{ "a\r\nb", "b", "b\nc", "a\r\nb\r\nc", NULL, "in a last line without an end" },
	{ "a\r\nb\r\n", "\nb", "", "a\r\n", NULL, "a line end goes whole" },
	{ "x\nx\r\nx\n", "x", "1\n2", "1\n2\n1\r\n2\r\n1\n2\n", NULL, "each place has its own" },
	{ "\nx\r\n", "\nx", "\ny", "\ny\r\n", NULL, "a line feed comes first" },
	{ "a\r\n", "a", "a\r\nb", "a\r\nb\r\n", NULL, "CRLF in the new text is not doubled" },
	{ "a\r\nb\r\n", "\r\n", "\n", "a\nb\n", NULL, "with a carriage return it is exact" },
	{ "a\nb\n", "a\r\nb", "", NULL, "only the line ends differ", "and so it may not match" },
	{ "\xfc a", "a", "b", "\xfc b", NULL, "ASCII in Latin-1" },
	{ "\xfc a", "a", "\xe4", "\xfc \xe4", NULL, "Latin-1 in Latin-1" },
	{ "a", "a", "\xe4", "\xe4", NULL, "a file of ASCII takes anything" },
	{ "\xfc a", "\xfc", "ü", "ü a", NULL, "the only stray byte is mended" },
	{ "a\n\xfc", "a", "ä", NULL, "the file is not, as line 2", "UTF-8 in Latin-1" },
	{ "ü a", "a", "\xe4", NULL, "the new text is not", "Latin-1 in UTF-8" },
	{ "\xfc", "ü", "u", NULL, "not UTF-8, as line 1", "the old text has another encoding" },
	{ "\xff\xfex", "x", "yz", NULL, "UTF-16", "half of a character" },
};

static struct bytes bytes_of(const char *text)
{
	return (struct bytes){ text, strlen(text) };
}

static int edit(const char *file, const char *old, const char *new, struct buffer *result,
		struct fault *fault)
{
	int r = replace_text(bytes_of(file), bytes_of(old), bytes_of(new), true, result, fault);

	ck_assert_int_eq(buffer_append(result, "", 1), 0);
	return r;
}

START_TEST(replaces)
{
	AUTO(buffer_clear) struct buffer result = { 0 };
	struct fault fault = { 0 };
	int r = edit(cases[_i].file, cases[_i].old, cases[_i].new, &result, &fault);

	ck_assert_msg(cases[_i].refusal ? r < 0 && strstr(FAULT_MESSAGE(&fault), cases[_i].refusal)
					: r > 0 && strcmp(buffer_front(&result), cases[_i].result) == 0,
		      "%s: got \"%s\" %s", cases[_i].reason, buffer_front(&result), FAULT_MESSAGE(&fault));
}
END_TEST

static const char *with_crlf(const char *text, char *copy)
{
	char *end = copy;

	for (*end = 0; *text; text++)
		end += sprintf(end, "%s%c", *text == '\n' ? "\r" : "", *text);
	return copy;
}

START_TEST(line_ends_make_no_difference)
{
	uint64_t seed = 1;

	for (int round = 0; round < 3000; round++) {
		AUTO(buffer_clear) struct buffer plain = { 0 };
		AUTO(buffer_clear) struct buffer crlf = { 0 };
		char file[12] = "", old[3] = "", new[4] = "", copy[128];
		struct fault fault;
		int count;

		for (size_t i = 0; i < sizeof(file) - 1; i++)
			file[i] = "ab\n"[i == 5 ? 2 : unit_random(&seed, 3)];
		for (size_t i = 0; i < sizeof(old) - 1; i++)
			old[i] = "ab\n"[unit_random(&seed, i ? 4 : 3)];
		for (size_t i = 0; i < sizeof(new) - 1; i++)
			new[i] = "ab\n"[unit_random(&seed, 4)];
		count = edit(file, old, new, &plain, &fault);
		ck_assert_int_eq(edit(with_crlf(file, copy), old, new, &crlf, &fault), count);
		ck_assert_str_eq(buffer_front(&crlf), with_crlf(buffer_front(&plain), copy));
	}
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, replaces, 0, COUNT_OF(cases));
	tcase_add_test(tests, line_ends_make_no_difference);
}
