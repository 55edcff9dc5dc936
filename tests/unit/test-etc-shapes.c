#include <stdio.h>

#include "tests/unit/etc-shapes-properties.h"
#include "tests/unit/unit.h"

static void add_line(struct buffer *text, const char *line)
{
	ck_assert_int_eq(buffer_append(text, line, strlen(line)) ?: buffer_append(text, "\n", 1), 0);
}

static const char *terminate(struct buffer *text)
{
	ck_assert_int_eq(buffer_append(text, "", 1), 0);
	return buffer_front(text);
}

static void extract(const char *path, const char *text, struct buffer *parts)
{
	const struct etc_shape *shape = etc_shape_find(path);

	ck_assert_ptr_nonnull(shape);
	ck_assert_int_eq(etc_shape_extract(shape, text, strlen(text), parts), 0);
}

START_TEST(any_mix_leaves_just_the_known_parts)
{
	const struct shape_sample *sample = &shape_samples[_i];
	const char *const lines[] = { sample->kept, sample->dropped, "", " \t", "# SECRET", "site = SECRET" };
	AUTO(buffer_clear) struct buffer text = { 0 }, expected = { 0 }, parts = { 0 };
	uint64_t seed = 23 + _i;

	for (int count = 0; count < 300; count++) {
		const char *line = lines[unit_random(&seed, COUNT_OF(lines))];

		add_line(&text, line);
		if (line == sample->kept)
			add_line(&expected, line);
	}
	extract(sample->path, terminate(&text), &parts);
	ck_assert_str_eq(terminate(&parts), terminate(&expected));
}

START_TEST(nothing_is_made_up_from_torn_lines)
{
	const struct shape_sample *sample = &shape_samples[_i];
	uint64_t seed = 29 + _i;

	for (int round = 0; round < 10; round++) {
		AUTO(buffer_clear) struct buffer text = { 0 }, parts = { 0 };

		for (int count = 0; count < 40; count++) {
			const char *line = unit_random(&seed, 2) ? sample->kept : sample->dropped;

			ck_assert_int_eq(buffer_append(&text, line, unit_random(&seed, strlen(line) + 1)), 0);
			if (unit_random(&seed, 2))
				add_line(&text, "");
		}
		extract(sample->path, terminate(&text), &parts);
		ck_assert(parts_come_from(&parts, buffer_front(&text)));
	}
}

START_TEST(what_is_enclosed_stays_out)
{
	const struct enclosure *enclosure = &enclosures[_i];
	const char *kept = sample_find(enclosure->path)->kept;
	AUTO(buffer_clear) struct buffer parts = { 0 }, expected = { 0 };
	char text[1024];

	snprintf(text, sizeof(text), "%s\n%s%s%s\n", kept, enclosure->before, kept, enclosure->after);
	extract(enclosure->path, text, &parts);
	add_line(&expected, kept);
	ck_assert_str_eq(terminate(&parts), terminate(&expected));
}

static const struct {
	const char *reason, *path, *text, *parts;
} files[] = {
	{ "a comment after a value", "php.ini", "extension=a ; SECRET\n", "extension=a ;\n" },
	{ "no last newline", "php.ini", " extension=a", " extension=a\n" },
	{ "a comment that never ends", "fonts/a.conf", "<fontconfig><!-- <dir>/a</dir>", "<fontconfig>\n" },
	{ "an alias with a condition", "fonts/a.conf",
	  "<alias><test/><family>a</family></alias><alias><family>b</family></alias>",
	  "<alias><family>b</family></alias>\n" },
	{ "a comment's mark in a string", "php.ini", "include_path=\".;/a\" ; b",
	  "include_path=\".;/a\" ;\n" },
	{ "a continued value", "R/Makeconf", "CC = a \\\n b\nAR = c@\\\n d\nNM = e",
	  "CC = a \\\n b\nNM = e\n" },
	{ "an unknown rule's recipe", "R/Makeconf", ".c.o:\nsite:\n\t$(CC) a", ".c.o:\n" },
	{ "another keymap", "inputrc", "set keymap vi-command", "set keymap vi-command\n" },
	{ "a policy goes on after comments", "java/java.policy", "/*\ngrant {\n*/\ngrant { // /*\n}; /* a */",
	  "grant {\n};\n" },
	{ "Java continues no comment", "java/net.properties", "# a\\\nhandlers=b", "handlers=b\n" },
	{ "a certificate that is commented out", "ssl/cert.pem", "#" CERTIFICATE, "" },
	{ "one after a byte order mark", "ssl/cert.pem", "\xef\xbb\xbf" CERTIFICATE, CERTIFICATE "\n" },
	{ "two with no line end between them", "ssl/cert.pem", CERTIFICATE CERTIFICATE,
	  CERTIFICATE "\n" CERTIFICATE "\n" },
	{ "one that is torn, before a key", "ssl/cert.pem",
	  "-----BEGIN CERTIFICATE-----\nMIIB\n-----BEGIN PRIVATE KEY-----\nSECRET\n" CERTIFICATE,
	  CERTIFICATE "\n" },
	{ "a keystore", "pki/java/cacerts", "\xfe\xed\xfe\xed", "\xfe\xed\xfe\xed" },
	{ "one with a key", "pki/java/cacerts", "\xfe\xed\xfe\xed\x2b\x06\x01\x04\x01\x2a\x02\x11\x01\x01",
	  "" },
	{ "no keystore", "pki/java/cacerts", "SECRET", "" },
};

START_TEST(file_is_read)
{
	AUTO(buffer_clear) struct buffer parts = { 0 };

	extract(files[_i].path, files[_i].text, &parts);
	ck_assert_str_eq(terminate(&parts), files[_i].parts);
}

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, any_mix_leaves_just_the_known_parts, 0, COUNT_OF(shape_samples));
	tcase_add_loop_test(tests, nothing_is_made_up_from_torn_lines, 0, COUNT_OF(shape_samples));
	tcase_add_loop_test(tests, what_is_enclosed_stays_out, 0, COUNT_OF(enclosures));
	tcase_add_loop_test(tests, file_is_read, 0, COUNT_OF(files));
}
