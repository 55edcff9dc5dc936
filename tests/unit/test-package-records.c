#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "sched/system/package-records.h"
#include "tests/unit/unit.h"

#define SUM "0123456789abcdef0123456789abcdef"

static const struct {
	const char *reason, *line, *path;
} conffiles[] = {
	{ "dpkg's", " /etc/a/b.conf " SUM "\n", "a/b.conf" },
	{ "with a flag", " /etc/a " SUM " obsolete\n", "a" },
	{ "with a space", " /etc/a b " SUM, "a b" },
	{ "ucf's", SUM "  /etc/a b\n", "a b" },
	{ "not yet configured", " /etc/a newconffile\n", NULL },
	{ "outside /etc", " /usr/a " SUM "\n", NULL },
	{ "a description", " /etc/a is the file\n", NULL },
	{ "a longer sum", SUM "0  /etc/a\n", NULL },
	{ "no name", SUM "  /etc/\n", NULL },
	{ "nothing", "", NULL },
};

START_TEST(conffile_is_read)
{
	AUTO(free) char *line = strdup(conffiles[_i].line);
	struct package_record file = { 0 };

	ck_assert(conffile_parse(line, &file) == (conffiles[_i].path != NULL));
	ck_assert_pstr_eq(file.name, conffiles[_i].path);
	ck_assert_pstr_eq(file.md5, conffiles[_i].path ? SUM : NULL);
}

static const struct {
	const char *reason;
	bool (*parse)(char *, struct package_record *);
	const char *line, *name, *md5;
} records[] = {
	{ "a file in /var", var_file_parse, SUM "  var/lib/a b\n", "lib/a b", SUM },
	{ "one elsewhere", var_file_parse, SUM "  usr/var/a\n", NULL, NULL },
	{ "a sum alone", var_file_parse, SUM, NULL, NULL },
	{ "a package", package_name_parse, "Package: g++\n", "g++", "" },
	{ "a description", package_name_parse, " Package: a\n", NULL, NULL },
	{ "no name", package_name_parse, "Package: \n", NULL, NULL },
};

START_TEST(record_is_read)
{
	AUTO(free) char *line = strdup(records[_i].line);
	struct package_record record = { 0 };

	ck_assert(records[_i].parse(line, &record) == (records[_i].name != NULL));
	ck_assert_pstr_eq(record.name, records[_i].name);
	ck_assert_pstr_eq(record.md5, records[_i].md5);
}

static const struct {
	const char *reason, *line, *name;
} services[] = {
	{ "the usual", "d /run/postgresql 2775 postgres postgres - -\n", "postgresql" },
	{ "the old place, tabs and a slash", "D!\t/var/run/db/\t0755\tdb\r\n", "db" },
	{ "root's", "d /run/a 0755 root root\n", NULL },
	{ "root's by default", "d /run/a 0755 - -\n", NULL },
	{ "no user", "d /run/a\n", NULL },
	{ "deeper", "d /run/a/b 0755 a a\n", NULL },
	{ "upwards", "d /run/.. 0755 a a\n", NULL },
	{ "with a specifier", "d /run/%u 0755 a a\n", NULL },
	{ "a file", "f /run/a 0644 a a\n", NULL },
	{ "a comment", "#d /run/a 0755 a a\n", NULL },
};

START_TEST(service_is_read)
{
	AUTO(free) char *line = strdup(services[_i].line);

	ck_assert_pstr_eq(tmpfiles_parse_service(line), services[_i].name);
}

START_TEST(any_path_comes_back)
{
	static const char *const pieces[] = { "a", " ", "/", ".", "é", "obsolete", (" " SUM " x") };
	uint64_t seed = 19;

	for (int round = 0; round < 2000; round++) {
		char path[512] = "x", line[600];
		struct package_record file;

		for (unsigned count = unit_random(&seed, 8); count > 0; count--)
			snprintf(path + strlen(path), sizeof(path) - strlen(path), "%s",
				 pieces[unit_random(&seed, COUNT_OF(pieces))]);
		if (round % 2)
			snprintf(line, sizeof(line), SUM "  /etc/%s\n", path);
		else
			snprintf(line, sizeof(line), " /etc/%s " SUM "%s\n", path,
				 round % 4 ? "" : " obsolete");
		ck_assert(conffile_parse(line, &file));
		ck_assert_str_eq(file.name, path);
		ck_assert_str_eq(file.md5, SUM);
		snprintf(line, sizeof(line), SUM "  var/%s\n", path);
		ck_assert(var_file_parse(line, &file));
		ck_assert_str_eq(file.name, path);
	}
}

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, conffile_is_read, 0, COUNT_OF(conffiles));
	tcase_add_loop_test(tests, record_is_read, 0, COUNT_OF(records));
	tcase_add_loop_test(tests, service_is_read, 0, COUNT_OF(services));
	tcase_add_test(tests, any_path_comes_back);
}
