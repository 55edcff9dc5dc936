#include "sched/system/package-records.h"

#include <string.h>

#include "base/path.h"

#define BLANKS " \t\r\n"
#define ETC "/etc/"

static bool starts_with_md5(const char *text)
{
	return strspn(text, "0123456789abcdef") == MD5_DIGITS &&
	       (text[MD5_DIGITS] == ' ' || !text[MD5_DIGITS]);
}

bool conffile_parse(char *line, struct package_record *ret)
{
	char *path = NULL, *md5 = NULL;

	line[strcspn(line, "\n")] = 0;
	if (starts_with_md5(line)) {
		md5 = line;
		for (path = line + MD5_DIGITS; *path == ' ';)
			path++;
	} else if (!strncmp(line, " " ETC, strlen(" " ETC))) {
		/* The path may have spaces, and flags such as "obsolete" may follow the sum. */
		path = line + 1;
		for (char *space = path; (space = strchr(space, ' ')); space++)
			md5 = starts_with_md5(space + 1) ? space + 1 : md5;
		if (md5)
			md5[-1] = 0;
	}
	if (!md5 || strncmp(path, ETC, strlen(ETC)) != 0 || !path[strlen(ETC)])
		return false;
	md5[MD5_DIGITS] = 0;
	*ret = (struct package_record){ .name = path + strlen(ETC), .md5 = md5 };
	return true;
}

static bool name_parse(char *text, const char *start, const char *md5, struct package_record *ret)
{
	if (strncmp(text, start, strlen(start)) != 0)
		return false;
	text += strlen(start);
	text[strcspn(text, "\n")] = 0;
	if (text[0])
		*ret = (struct package_record){ .name = text, .md5 = md5 };
	return text[0];
}

bool var_file_parse(char *line, struct package_record *ret)
{
	if (!starts_with_md5(line) || !line[MD5_DIGITS])
		return false;
	line[MD5_DIGITS] = 0;
	return name_parse(line + MD5_DIGITS + 1, " var/", line, ret);
}

bool package_name_parse(char *line, struct package_record *ret)
{
	return name_parse(line, "Package: ", "", ret);
}

char *tmpfiles_parse_service(char *line)
{
	enum {
		TYPE,
		PATH,
		MODE,
		USER,
		FIELD_COUNT
	};
	char *fields[FIELD_COUNT], *rest = NULL, *name;

	for (int i = 0; i < FIELD_COUNT; i++) {
		fields[i] = strtok_r(i == 0 ? line : NULL, BLANKS, &rest);
		if (!fields[i])
			return NULL;
	}
	if (!strchr("dD", fields[TYPE][0]) || !strcmp(fields[USER], "root") || !strcmp(fields[USER], "0") ||
	    !strcmp(fields[USER], "-"))
		return NULL;
	name = (char *)(path_beneath(fields[PATH], "/run") ?: path_beneath(fields[PATH], "/var/run"));
	if (!name || !name[0] || name[0] == '.' || name[0] == '/')
		return NULL;
	if (name[strlen(name) - 1] == '/')
		name[strlen(name) - 1] = 0;
	return strpbrk(name, "/%\\") ? NULL : name;
}
